"""Rug pulls: a token's creator funds its pool, waits for buyers, and takes the pool back.

Some creators do it again and again, and each reaches much the same audience every time.
"""

from txhound.simulator.actors import exchanges
from txhound.simulator.actors.market import Market, new_creator
from txhound.simulator.roles import ActorRole
from txhound.simulator.world import HOUR_SECONDS, MINUTE_SECONDS, Script, User, World

_MAX_PER_CREATOR = 3
_AUDIENCE = 20
_TYPICAL_TRADES = 22
_FEWEST_TRADES = 12
_TYPICAL_LIFE_SECONDS = 5 * HOUR_SECONDS
_SELLING = 0.12
_THROUGH_ROUTER = 0.6


def populate(world: World) -> None:
    left = world.scenario.rugs
    while left:
        # The first creator is always a serial one, so that two rugs are enough for a link.
        is_first = left == world.scenario.rugs
        rugs = min(left, world.rng.randint(2 if is_first else 1, _MAX_PER_CREATOR))
        world.start(_run_series(world, rugs), world.moment(0.05, 0.5))
        left -= rugs


def _run_series(world: World, rugs: int) -> Script:
    creator = new_creator(world, ActorRole.RUG_PULLER)
    audience = world.rng.sample(world.users, min(_AUDIENCE, len(world.users)))
    for _ in range(rugs):
        yield from _pull_rug(world, creator, audience)
        yield world.moment(0.01, 0.04)
    exchanges.deposit(world, creator, world.exchanges[0], world.ledger.spendable_wei(creator))


def _pull_rug(world: World, creator: bytes, audience: list[User]) -> Script:
    rng = world.rng
    market = Market(world, creator, ActorRole.RUG_TOKEN)
    yield world.pause(10 * MINUTE_SECONDS)
    market.add_liquidity(rng.uniform(0.8, 0.99))
    life_seconds = min(_TYPICAL_LIFE_SECONDS * rng.lognormvariate(0, 0.9), world.moment(0.03, 0.06))
    trades = max(_FEWEST_TRADES, round(_TYPICAL_TRADES * rng.lognormvariate(0, 0.5)))
    for _ in range(trades):
        # Buyers rush in at the launch, and thin out.
        world.start(
            market.trade(audience, _SELLING), world.pause(1) + life_seconds * rng.random() ** 2
        )
    yield life_seconds + world.pause(10 * MINUTE_SECONDS)
    market.remove_liquidity(100, through_router=rng.random() < _THROUGH_ROUTER)
