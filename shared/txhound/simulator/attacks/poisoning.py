"""Address poisoning: a look-alike of a recent payee is planted in the payer's history."""

from collections.abc import Generator

from txhound.chain.networks import WEI_PER_COIN
from txhound.simulator.actors.exchanges import new_funded_address
from txhound.simulator.ledger import DAY_SECONDS, SimulatedCall
from txhound.simulator.roles import ActorRole
from txhound.simulator.world import MINUTE_SECONDS, Script, TokenPayment, World

_TRANSFER_FROM = SimulatedCall(bytes.fromhex("23b872dd"), 70_000, 36_000)
_AIRDROP = SimulatedCall(bytes.fromhex("67243482"), 60_000, 31_000)
_BAITS = 120
_DUST_WEI = 10**12
_GAS_MONEY_WEI = 2 * 10**15
# Wallets shorten an address to its first and last four hex digits.
_MATCHING_BYTES = 2


def populate(world: World) -> None:
    for _ in range(world.scenario.poisoners):
        world.start(_poison(world), world.moment(0.02, 0.2))


def _poison(world: World) -> Script:
    poisoner = new_funded_address(world, ActorRole.POISONER, WEI_PER_COIN)
    counterfeit = world.new_address(ActorRole.COUNTERFEIT_TOKEN)
    world.ledger.create(poisoner, counterfeit)
    mistakes = world.scenario.mistakes
    while True:
        yield world.pause(world.scenario.duration_seconds / _BAITS)
        if not world.recent_token_payments:
            continue
        payment = world.recent_token_payments.pop()
        whim = world.rng.random()
        if whim < 0.3:
            look_alike = yield from _send_dust(world, poisoner, payment)
            if mistakes and world.ledger.spendable_wei(payment.sender) > WEI_PER_COIN // 10:
                mistakes -= 1
                world.start(_fall_for(world, payment.sender, look_alike), world.pause(DAY_SECONDS))
        elif whim < 0.6:
            _spoof(world, poisoner, _TRANSFER_FROM, payment, payment.token, 0)
        else:
            _spoof(world, poisoner, _AIRDROP, payment, counterfeit, payment.units)


def _send_dust(
    world: World, poisoner: bytes, payment: TokenPayment
) -> Generator[float, None, bytes]:
    look_alike = _imitate(world, payment.recipient)
    world.ledger.send(poisoner, look_alike, _GAS_MONEY_WEI)
    yield world.pause(1)
    world.ledger.send(look_alike, payment.sender, _DUST_WEI)
    return look_alike


def _fall_for(world: World, victim: bytes, look_alike: bytes) -> Script:
    """The victim pays, and the loot is passed on twice."""
    ledger, holder = world.ledger, look_alike
    ledger.send(victim, look_alike, max(ledger.spendable_wei(victim), 0) // 2)
    for _ in range(2):
        yield world.pause(10 * MINUTE_SECONDS)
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
