"""The innocent actors of a simulation: exchanges, established tokens, users and merchants."""

import math

from txhound.chain.networks import WEI_PER_COIN
from txhound.simulator.ledger import MINUTE_SECONDS, ZERO_ADDRESS, SimulatedCall
from txhound.simulator.world import ActorRole, Script, Token, TokenPayment, User, World

_EXCHANGES = 3
# The only coins that come from before the first block. No run can exhaust them.
_RESERVES_WEI = 10**9 * WEI_PER_COIN

TRANSFER = SimulatedCall(bytes.fromhex("a9059cbb"), gas=90_000, gas_used=51_600)
BUY = SimulatedCall(bytes.fromhex("7ff36ab5"), gas=210_000, gas_used=138_000)
SELL = SimulatedCall(bytes.fromhex("18cbafe5"), gas=230_000, gas_used=152_000)
_MINT = SimulatedCall(bytes.fromhex("1249c58b"), gas=160_000, gas_used=104_000)

# Two dollar coins of 6 decimals, and three tokens of 18 whose amounts overflow 64 bits.
_UNITS_PER_WEI = (2.3e-9, 2.3e-9, 150.0, 4e4, 2e8)
_ROUTERS = 2
_NFT_COLLECTIONS = 2
_LIQUIDITY_WEI = 10**9 * WEI_PER_COIN
_MINT_PRICE_WEI = WEI_PER_COIN // 25
_SLIPPAGE_FAILURES = 0.06

_TYPICAL_PAYMENT_WEI = 0.12 * WEI_PER_COIN
_FEE_RESERVE_WEI = WEI_PER_COIN // 100
# The sigma of a log-normal: most users act a few times, and a few act hundreds of times.
_ACTIVITY_SPREAD = 1.1
_SAME_SESSION_CHANCE = 0.35

_USERS_PER_MERCHANT = 500
_TYPICAL_PRICE_WEI = 0.02 * WEI_PER_COIN
_SALES_PER_CUSTOMER = 3
_SALES_PER_EXPENSE = 8


def add_exchanges(world: World) -> None:
    """Add exchanges, whose hot wallets pay withdrawals and sweep customers' deposit addresses."""
    for _ in range(_EXCHANGES):
        hot_wallet = world.new_address(ActorRole.EXCHANGE)
        world.ledger.balances_wei[hot_wallet] = _RESERVES_WEI
        world.exchanges.append(hot_wallet)


def new_funded_address(world: World, role: ActorRole, value_wei: int) -> bytes:
    """Create an address, and have an exchange pay it."""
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
    world.start(_sweep_deposit(world, address, exchange))


def _sweep_deposit(world: World, deposit_address: bytes, exchange: bytes) -> Script:
    yield world.random_wait(20 * MINUTE_SECONDS)
    value_wei = world.ledger.spendable_wei(deposit_address)
    if value_wei > 0:
        world.ledger.send(deposit_address, exchange, value_wei)


def add_tokens(world: World) -> None:
    """Deploy ERC-20 tokens, the routers that trade them at fixed prices, and NFT collections."""
    world.routers += [_deploy(world, ActorRole.ROUTER) for _ in range(_ROUTERS)]
    for units_per_wei in _UNITS_PER_WEI:
        token = Token(_deploy(world, ActorRole.TOKEN), units_per_wei)
        world.tokens.append(token)
        for router in world.routers:
            supply = int(_LIQUIDITY_WEI * units_per_wei)
            world.ledger.move_tokens(token.address, ZERO_ADDRESS, router, supply)
    world.nft_collections += [
        _deploy(world, ActorRole.NFT_COLLECTION) for _ in range(_NFT_COLLECTIONS)
    ]


def _buy(world: World, buyer: bytes, token: Token, value_wei: int) -> None:
    router = world.rng.choice(world.routers)
    reverts = world.rng.random() < _SLIPPAGE_FAILURES
    if world.ledger.send(buyer, router, value_wei, BUY, reverts=reverts):
        world.ledger.move_tokens(token.address, router, buyer, int(value_wei * token.units_per_wei))


def _sell(world: World, seller: bytes, token: Token, units: int) -> None:
    router = world.rng.choice(world.routers)
    value_wei = int(units / token.units_per_wei)
    reverts = not 0 < value_wei <= world.ledger.balances_wei[router]
    if world.ledger.send(seller, router, 0, SELL, reverts=reverts):
        world.ledger.move_tokens(token.address, seller, router, units)
        world.ledger.pay_out(router, seller, value_wei)


def _transfer(world: World, payment: TokenPayment) -> None:
    if world.ledger.send(payment.sender, payment.token, 0, TRANSFER):
        world.ledger.move_tokens(payment.token, payment.sender, payment.recipient, payment.units)
        world.recent_token_payments.append(payment)


def _mint_nft(world: World, minter: bytes) -> None:
    collection = world.rng.choice(world.nft_collections)
    if world.ledger.send(minter, collection, _MINT_PRICE_WEI, _MINT):
        token_id = world.ledger.balances_wei[collection] // _MINT_PRICE_WEI
        world.ledger.recorder.token_transfer(
            collection, ZERO_ADDRESS, minter, token_id, is_nft=True
        )


def _deploy(world: World, role: ActorRole) -> bytes:
    deployer = new_funded_address(world, ActorRole.DEPLOYER, world.amount_wei(WEI_PER_COIN, 0.3))
    contract = world.new_address(role)
    world.ledger.create(deployer, contract)
    return contract


def add_users(world: World) -> None:
    """Add ordinary users, who withdraw from an exchange, pay friends, trade tokens and cash out."""
    for _ in range(world.scenario.users):
        address = world.new_address(ActorRole.USER)
        typical_wei = _TYPICAL_PAYMENT_WEI * world.rng.lognormvariate(0, 1.2)
        world.users.append(User(address, world.rng.choice(world.exchanges), typical_wei))
    for user in world.users:
        joins_seconds = world.random_time(0, 0.8) * world.rng.random()
        world.start(_run_user(world, user), joins_seconds)


def pay(world: World, user: User, recipient: bytes, value_wei: int) -> Script:
    """Make a payment, after a withdrawal if the user is short of it."""
    while world.ledger.spendable_wei(user.address) < value_wei:
        _withdraw(world, user, at_least_wei=value_wei)
        yield world.random_wait(5 * MINUTE_SECONDS)
    world.ledger.send(user.address, recipient, value_wei)


def _run_user(world: World, user: User) -> Script:
    rng = world.rng
    friends = [friend.address for friend in rng.choices(world.users, k=rng.randint(1, 4))]
    friends = [friend for friend in friends if friend != user.address]
    favourites = rng.sample(world.tokens, 2)
    activity = math.exp(rng.gauss(-(_ACTIVITY_SPREAD**2) / 2, _ACTIVITY_SPREAD))
    sessions = world.scenario.actions_per_user * activity * (1 - _SAME_SESSION_CHANCE)
    sessions_per_second = sessions / (world.scenario.duration_seconds - world.ledger.now_seconds)
    _withdraw(world, user)
    while True:
        if rng.random() < _SAME_SESSION_CHANCE:
            yield world.random_wait(4 * MINUTE_SECONDS)
        else:
            yield rng.expovariate(sessions_per_second)
        _act(world, user, friends, favourites)


def _act(world: World, user: User, friends: list[bytes], favourites: list[Token]) -> None:
    value_wei = world.amount_wei(user.typical_wei, 0.8)
    roll = world.rng.random()
    if world.ledger.balances_wei[user.address] < value_wei + _FEE_RESERVE_WEI:
        _withdraw(world, user, at_least_wei=value_wei)
    elif roll < 0.25 and friends:
        world.ledger.send(user.address, world.rng.choice(friends), value_wei)
    elif roll < 0.35:
        deposit(world, user.address, user.exchange, value_wei)
    elif roll < 0.39:
        _mint_nft(world, user.address)
    else:
        _use_token(world, user, friends, world.rng.choice(favourites), value_wei)


def _use_token(
    world: World, user: User, friends: list[bytes], token: Token, value_wei: int
) -> None:
    units = int(world.ledger.holdings[token.address, user.address] * world.rng.uniform(0.2, 0.9))
    roll = world.rng.random()
    if units == 0 or roll < 0.3:
        _buy(world, user.address, token, value_wei)
    elif roll < 0.7 and friends:
        friend = world.rng.choice(friends)
        _transfer(world, TokenPayment(token.address, user.address, friend, units))
    else:
        _sell(world, user.address, token, units)


def _withdraw(world: World, user: User, at_least_wei: int = 0) -> None:
    value_wei = at_least_wei + _FEE_RESERVE_WEI + world.amount_wei(4 * user.typical_wei, 0.6)
    world.ledger.send(user.exchange, user.address, value_wei)


def add_merchants(world: World) -> None:
    """Add merchants, the innocent look-alike of a phishing collector.

    Many people pay them too, but small list prices, at a steady pace, and they come back.
    """
    for _ in range(math.ceil(len(world.users) / _USERS_PER_MERCHANT)):
        world.start(_run_shop(world), world.random_time(0, 0.02))


def _run_shop(world: World) -> Script:
    rng = world.rng
    shop = new_funded_address(world, ActorRole.MERCHANT, world.amount_wei(WEI_PER_COIN))
    exchange = rng.choice(world.exchanges)
    prices_wei = [world.amount_wei(_TYPICAL_PRICE_WEI, 0.6) for _ in range(4)]
    customers = rng.choices(world.users, k=rng.randint(20, 60))
    suppliers = rng.choices(world.users, k=5)
    sales_per_second = len(customers) * _SALES_PER_CUSTOMER / world.scenario.duration_seconds
    while True:
        for _ in range(_SALES_PER_EXPENSE):
            yield rng.expovariate(sales_per_second)
            world.start(pay(world, rng.choice(customers), shop, rng.choice(prices_wei)))
        expense_wei = world.amount_wei(4 * _TYPICAL_PRICE_WEI, 0.4)
        if rng.random() < 0.7:
            world.ledger.send(shop, rng.choice(suppliers).address, expense_wei)
        else:
            deposit(world, shop, exchange, expense_wei)
