"""Honest token launches, the innocent look-alike of a rug pull.

Their creators take liquidity out too, but a part of it, or into a new pool, and trading goes on.
"""

from txhound.simulator.actors.market import Market, new_creator
from txhound.simulator.roles import ActorRole
from txhound.simulator.world import HOUR_SECONDS, Script, User, World

_COMMUNITY = 40
_TYPICAL_TRADES = 60
_FEWEST_TRADES = 25
_SELLING = 0.4
_MIGRATES_ONE_IN = 3


def populate(world: World) -> None:
    for number in range(world.scenario.honest_tokens):
        world.start(_launch(world, migrates=number % _MIGRATES_ONE_IN == 0), world.moment(0, 0.5))


def _launch(world: World, *, migrates: bool) -> Script:
    rng = world.rng
    community = rng.sample(world.users, min(_COMMUNITY, len(world.users)))
    market = Market(world, new_creator(world, ActorRole.DEPLOYER), ActorRole.HONEST_TOKEN)
    for member in community[: rng.randint(0, 3)]:
        yield world.pause(HOUR_SECONDS)
        market.grant(member.address, rng.uniform(0.01, 0.05))
    yield world.pause(HOUR_SECONDS)
    market.add_liquidity(rng.uniform(0.4, 0.9))
    _schedule_trades(world, market, community)
    yield world.moment(0.03, 0.08)
    market.add_liquidity(rng.uniform(0.1, 0.4))
    yield world.moment(0.03, 0.08)
    market.remove_liquidity(rng.randint(5, 25), through_router=rng.random() < 0.5)
    if migrates:
        yield world.moment(0.03, 0.08)
        market.migrate()


def _schedule_trades(world: World, market: Market, community: list[User]) -> None:
    left_seconds = world.scenario.duration_seconds - world.ledger.now_seconds
    trades = max(_FEWEST_TRADES, round(_TYPICAL_TRADES * world.rng.lognormvariate(0, 0.5)))
    for _ in range(trades):
        world.start(market.trade(community, _SELLING), world.rng.uniform(0, left_seconds))
