"""Exchanges: a hot wallet pays withdrawals, and sweeps each customer's deposit address."""

from txhound.chain.networks import WEI_PER_COIN
from txhound.simulator.roles import ActorRole
from txhound.simulator.world import MINUTE_SECONDS, Script, World

_EXCHANGES = 3
# The only coins that come from before the first block. No run can exhaust them.
_RESERVES_WEI = 10**9 * WEI_PER_COIN


def populate(world: World) -> None:
    for _ in range(_EXCHANGES):
        hot_wallet = world.new_address(ActorRole.EXCHANGE)
        world.ledger.balances_wei[hot_wallet] = _RESERVES_WEI
        world.exchanges.append(hot_wallet)


def new_funded_address(world: World, role: ActorRole, value_wei: int) -> bytes:
    address = world.new_address(role)
    world.ledger.send(world.rng.choice(world.exchanges), address, value_wei)
    return address


def deposit(world: World, customer: bytes, exchange: bytes, value_wei: int) -> None:
    """Pay into the customer's deposit address, unless the customer cannot afford it."""
    if not 0 < value_wei <= world.ledger.spendable_wei(customer):
        return
    if customer not in world.deposit_addresses:
        world.deposit_addresses[customer] = world.new_address(ActorRole.DEPOSIT_ADDRESS)
    address = world.deposit_addresses[customer]
    world.ledger.send(customer, address, value_wei)
    world.start(_sweep(world, address, exchange))


def _sweep(world: World, deposit_address: bytes, exchange: bytes) -> Script:
    yield world.pause(20 * MINUTE_SECONDS)
    value_wei = world.ledger.spendable_wei(deposit_address)
    if value_wei > 0:
        world.ledger.send(deposit_address, exchange, value_wei)
