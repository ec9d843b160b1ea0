"""ERC-20 tokens, the routers that trade them at fixed prices, and NFT collections."""

from txhound.chain.networks import WEI_PER_COIN
from txhound.simulator.actors.exchanges import new_funded_address
from txhound.simulator.ledger import ZERO_ADDRESS, SimulatedCall
from txhound.simulator.roles import ActorRole
from txhound.simulator.world import Token, TokenPayment, World

TRANSFER = SimulatedCall(bytes.fromhex("a9059cbb"), 90_000, 51_600)
BUY = SimulatedCall(bytes.fromhex("7ff36ab5"), 210_000, 138_000)
SELL = SimulatedCall(bytes.fromhex("18cbafe5"), 230_000, 152_000)
_MINT = SimulatedCall(bytes.fromhex("1249c58b"), 160_000, 104_000)

# Two dollar coins of 6 decimals, and three tokens of 18 whose amounts overflow 64 bits.
_UNITS_PER_WEI = (2.3e-9, 2.3e-9, 150.0, 4e4, 2e8)
_ROUTERS = 2
_NFT_COLLECTIONS = 2
_LIQUIDITY_WEI = 10**9 * WEI_PER_COIN
_MINT_PRICE_WEI = WEI_PER_COIN // 25
_SLIPPAGE_FAILURES = 0.06


def populate(world: World) -> None:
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


def buy(world: World, buyer: bytes, token: Token, value_wei: int) -> None:
    router = world.rng.choice(world.routers)
    reverts = world.rng.random() < _SLIPPAGE_FAILURES
    if world.ledger.send(buyer, router, value_wei, BUY, reverts=reverts):
        world.ledger.move_tokens(token.address, router, buyer, int(value_wei * token.units_per_wei))


def sell(world: World, seller: bytes, token: Token, units: int) -> None:
    router = world.rng.choice(world.routers)
    value_wei = int(units / token.units_per_wei)
    reverts = not 0 < value_wei <= world.ledger.balances_wei[router]
    if world.ledger.send(seller, router, 0, SELL, reverts=reverts):
        world.ledger.move_tokens(token.address, seller, router, units)
        world.ledger.pay_out(router, seller, value_wei)


def transfer(world: World, payment: TokenPayment) -> None:
    if world.ledger.send(payment.sender, payment.token, 0, TRANSFER):
        world.ledger.move_tokens(payment.token, payment.sender, payment.recipient, payment.units)
        world.recent_token_payments.append(payment)


def mint_nft(world: World, minter: bytes) -> None:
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
