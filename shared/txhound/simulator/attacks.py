"""The attacks that a simulation plants: phishing, address poisoning and rug pulls."""

from collections.abc import Generator

from txhound.chain.clock import DAY_SECONDS, HOUR_SECONDS
from txhound.chain.networks import WEI_PER_COIN
from txhound.simulator.actors import deposit, new_funded_address, pay
from txhound.simulator.launches import Market, new_creator
from txhound.simulator.ledger import MINUTE_SECONDS, SimulatedCall
from txhound.simulator.world import ActorRole, Script, TokenPayment, User, World

# Reported phishing wallets typically take about half a coin a victim, over about two days.
_TYPICAL_LOSS_WEI = 0.6 * WEI_PER_COIN
_MIN_LOSS_WEI = WEI_PER_COIN // 20
_MAX_LOSS_WEI = 10 * WEI_PER_COIN
_TYPICAL_VICTIMS = 18
_MIN_VICTIMS = 6
_TYPICAL_CAMPAIGN_SECONDS = 36 * HOUR_SECONDS

_TRANSFER_FROM = SimulatedCall(bytes.fromhex("23b872dd"), gas=70_000, gas_used=36_000)
_AIRDROP = SimulatedCall(bytes.fromhex("67243482"), gas=60_000, gas_used=31_000)
_BAITS = 120
_DUST_WEI = 10**12
_GAS_MONEY_WEI = 2 * 10**15
# Wallets shorten an address to its first and last four hex digits.
_MATCHING_BYTES = 2

_MAX_RUGS_PER_CREATOR = 3
_AUDIENCE_SIZE = 20
_TYPICAL_TRADES = 22
_MIN_TRADES = 12
_TYPICAL_LIFE_SECONDS = 5 * HOUR_SECONDS
_SELL_CHANCE = 0.12
_ROUTER_CHANCE = 0.6


def add_phishing(world: World) -> None:
    """Add fresh wallets that take one payment each from many victims, and are then emptied."""
    for _ in range(world.scenario.frauds):
        world.start(_run_campaign(world), world.random_time(0.08, 0.75))


def _run_campaign(world: World) -> Script:
    rng = world.rng
    collector = world.new_address(ActorRole.PHISHING_COLLECTOR)
    mules: list[bytes] = []
    count = max(_MIN_VICTIMS, round(_TYPICAL_VICTIMS * rng.lognormvariate(0, 0.6)))
    victims = rng.sample(world.users, min(count, len(world.users)))
    length_seconds = min(
        _TYPICAL_CAMPAIGN_SECONDS * rng.lognormvariate(0, 0.9), world.random_time(0.05, 0.12)
    )
    # A lure works best when it is new, so victims thin out.
    arrivals = sorted(length_seconds * rng.random() ** 2 for _ in victims)
    for victim, arrival_seconds in zip(victims, arrivals, strict=True):
        loss_wei = world.amount_wei(_TYPICAL_LOSS_WEI)
        loss_wei = min(max(loss_wei, _MIN_LOSS_WEI), _MAX_LOSS_WEI)
        world.start(pay(world, victim, collector, loss_wei), arrival_seconds)
    sweeps = rng.randint(1, 3)
    for _ in range(sweeps - 1):
        yield length_seconds / sweeps
        _sweep_to_mule(world, collector, mules)
    yield length_seconds / sweeps + world.random_time(0.01, 0.02)
    _sweep_to_mule(world, collector, mules)


def _sweep_to_mule(world: World, collector: bytes, mules: list[bytes]) -> None:
    loot_wei = world.ledger.spendable_wei(collector)
    if loot_wei < _MIN_LOSS_WEI // 2:
        return
    if not mules or (len(mules) == 1 and world.rng.random() < 0.4):
        mules.append(world.new_address(ActorRole.MULE))
    world.ledger.send(collector, mules[-1], loot_wei)
    world.start(_cash_out(world, mules[-1]))


def _cash_out(world: World, mule: bytes) -> Script:
    yield world.random_wait(8 * HOUR_SECONDS)
    deposit(world, mule, world.exchanges[0], world.ledger.spendable_wei(mule))


def add_poisoning(world: World) -> None:
    """Add poisoners, who plant a look-alike of a recent payee in the payer's history."""
    for _ in range(world.scenario.poisoners):
        world.start(_poison(world), world.random_time(0.02, 0.2))


def _poison(world: World) -> Script:
    poisoner = new_funded_address(world, ActorRole.POISONER, WEI_PER_COIN)
    counterfeit = world.new_address(ActorRole.COUNTERFEIT_TOKEN)
    world.ledger.create(poisoner, counterfeit)
    mistakes = world.scenario.mistakes
    while True:
        yield world.random_wait(world.scenario.duration_seconds / _BAITS)
        if not world.recent_token_payments:
            continue
        payment = world.recent_token_payments.pop()
        roll = world.rng.random()
        if roll < 0.3:
            look_alike = yield from _send_dust(world, poisoner, payment)
            if mistakes and world.ledger.spendable_wei(payment.sender) > WEI_PER_COIN // 10:
                mistakes -= 1
                world.start(
                    _pay_look_alike(world, payment.sender, look_alike),
                    world.random_wait(DAY_SECONDS),
                )
        elif roll < 0.6:
            _spoof(world, poisoner, _TRANSFER_FROM, payment, token=payment.token, units=0)
        else:
            _spoof(world, poisoner, _AIRDROP, payment, token=counterfeit, units=payment.units)


def _send_dust(
    world: World, poisoner: bytes, payment: TokenPayment
) -> Generator[float, None, bytes]:
    look_alike = _imitate(world, payment.recipient)
    world.ledger.send(poisoner, look_alike, _GAS_MONEY_WEI)
    yield world.random_wait(1)
    world.ledger.send(look_alike, payment.sender, _DUST_WEI)
    return look_alike


def _pay_look_alike(world: World, victim: bytes, look_alike: bytes) -> Script:
    """Have the victim pay the look-alike, and pass the loot on twice."""
    ledger, holder = world.ledger, look_alike
    ledger.send(victim, look_alike, max(ledger.spendable_wei(victim), 0) // 2)
    for _ in range(2):
        yield world.random_wait(10 * MINUTE_SECONDS)
        mule = world.new_address(ActorRole.MULE)
        ledger.send(holder, mule, max(ledger.spendable_wei(holder), 0))
        holder = mule


def _spoof(
    world: World,
    poisoner: bytes,
    call: SimulatedCall,
    payment: TokenPayment,
    token: bytes,
    units: int,
) -> None:
    """Make `token` log a transfer from the victim, who signed nothing."""
    if world.ledger.send(poisoner, token, 0, call):
        look_alike = _imitate(world, payment.recipient)
        world.ledger.recorder.token_transfer(token, payment.sender, look_alike, units)


def _imitate(world: World, address: bytes) -> bytes:
    middle = world.rng.randbytes(len(address) - 2 * _MATCHING_BYTES)
    look_alike = address[:_MATCHING_BYTES] + middle + address[-_MATCHING_BYTES:]
    world.roles[look_alike] = ActorRole.LOOK_ALIKE
    return look_alike


def add_rug_pulls(world: World) -> None:
    """Add creators who fund a token's pool, wait for buyers, and take the pool back.

    Some do it again and again, and each reaches much the same audience every time.
    """
    left = world.scenario.rugs
    while left:
        # The first creator is always a serial one, so that two rugs are enough for a link.
        is_first = left == world.scenario.rugs
        rugs = min(left, world.rng.randint(2 if is_first else 1, _MAX_RUGS_PER_CREATOR))
        world.start(_run_series(world, rugs), world.random_time(0.05, 0.5))
        left -= rugs


def _run_series(world: World, rugs: int) -> Script:
    creator = new_creator(world, ActorRole.RUG_PULLER)
    audience = world.rng.sample(world.users, min(_AUDIENCE_SIZE, len(world.users)))
    for _ in range(rugs):
        yield from _pull_rug(world, creator, audience)
        yield world.random_time(0.01, 0.04)
    deposit(world, creator, world.exchanges[0], world.ledger.spendable_wei(creator))


def _pull_rug(world: World, creator: bytes, audience: list[User]) -> Script:
    rng = world.rng
    market = Market(world, creator, ActorRole.RUG_TOKEN)
    yield world.random_wait(10 * MINUTE_SECONDS)
    market.add_liquidity(rng.uniform(0.8, 0.99))
    life_seconds = min(
        _TYPICAL_LIFE_SECONDS * rng.lognormvariate(0, 0.9), world.random_time(0.03, 0.06)
    )
    trades = max(_MIN_TRADES, round(_TYPICAL_TRADES * rng.lognormvariate(0, 0.5)))
    for _ in range(trades):
        # Buyers rush in at the launch, and thin out.
        world.start(
            market.trade(audience, _SELL_CHANCE),
            world.random_wait(1) + life_seconds * rng.random() ** 2,
        )
    yield life_seconds + world.random_wait(10 * MINUTE_SECONDS)
    market.remove_liquidity(100, through_router=rng.random() < _ROUTER_CHANCE)
