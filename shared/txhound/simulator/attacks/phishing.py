"""Phishing: a fresh wallet takes one payment each from many victims, and is then emptied."""

from txhound.chain.networks import WEI_PER_COIN
from txhound.simulator.actors import exchanges, users
from txhound.simulator.roles import ActorRole
from txhound.simulator.world import HOUR_SECONDS, Script, World

# Reported phishing wallets typically take about half a coin a victim, over about two days.
_TYPICAL_LOSS_WEI = 0.6 * WEI_PER_COIN
_SMALLEST_LOSS_WEI = WEI_PER_COIN // 20
_LARGEST_LOSS_WEI = 10 * WEI_PER_COIN
_TYPICAL_VICTIMS = 18
_FEWEST_VICTIMS = 6
_TYPICAL_CAMPAIGN_SECONDS = 36 * HOUR_SECONDS


def populate(world: World) -> None:
    for _ in range(world.scenario.frauds):
        world.start(_run_campaign(world), world.moment(0.08, 0.75))


def _run_campaign(world: World) -> Script:
    rng = world.rng
    collector = world.new_address(ActorRole.PHISHING_COLLECTOR)
    mules: list[bytes] = []
    count = max(_FEWEST_VICTIMS, round(_TYPICAL_VICTIMS * rng.lognormvariate(0, 0.6)))
    victims = rng.sample(world.users, min(count, len(world.users)))
    length_seconds = min(
        _TYPICAL_CAMPAIGN_SECONDS * rng.lognormvariate(0, 0.9), world.moment(0.05, 0.12)
    )
    # A lure works best when it is new, so victims thin out.
    arrivals = sorted(length_seconds * rng.random() ** 2 for _ in victims)
    for victim, arrival_seconds in zip(victims, arrivals, strict=True):
        loss_wei = world.amount_wei(_TYPICAL_LOSS_WEI)
        loss_wei = min(max(loss_wei, _SMALLEST_LOSS_WEI), _LARGEST_LOSS_WEI)
        world.start(users.pay(world, victim, collector, loss_wei), arrival_seconds)
    sweeps = rng.randint(1, 3)
    for _ in range(sweeps - 1):
        yield length_seconds / sweeps
        _sweep(world, collector, mules)
    yield length_seconds / sweeps + world.moment(0.01, 0.02)
    _sweep(world, collector, mules)


def _sweep(world: World, collector: bytes, mules: list[bytes]) -> None:
    loot_wei = world.ledger.spendable_wei(collector)
    if loot_wei < _SMALLEST_LOSS_WEI // 2:
        return
    if not mules or (len(mules) == 1 and world.rng.random() < 0.4):
        mules.append(world.new_address(ActorRole.MULE))
    world.ledger.send(collector, mules[-1], loot_wei)
    world.start(_cash_out(world, mules[-1]))


def _cash_out(world: World, mule: bytes) -> Script:
    yield world.pause(8 * HOUR_SECONDS)
    exchanges.deposit(world, mule, world.exchanges[0], world.ledger.spendable_wei(mule))
