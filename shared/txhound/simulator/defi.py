"""A lending market in a stablecoin, the honest bots that work it, and exploits of its vaults."""

from dataclasses import dataclass

from txhound.chain.clock import HOUR_SECONDS
from txhound.chain.events import SWAP
from txhound.chain.networks import ETHEREUM, NETWORKS, WEI_PER_COIN
from txhound.simulator.actors import TRANSFER, new_funded_address
from txhound.simulator.ledger import MINUTE_SECONDS, ZERO_ADDRESS, SimulatedCall
from txhound.simulator.world import ActorRole, Script, World

_USDC = next(key for key, asset in NETWORKS[ETHEREUM].assets.items() if asset.symbol == "USDC")
_DOLLAR, _TOKEN = 10**6, 10**18
_DEEP_DOLLARS = 10**9
_RUN = SimulatedCall(bytes.fromhex("c0406226"), gas=900_000, gas_used=640_000)
_TRADES_PER_BOT = 25
_LIQUIDATION_BONUS = 1.08
_TYPICAL_LOOT_DOLLARS = 250_000


@dataclass(frozen=True)
class _Market:
    """A token that two pools trade for a dollar each, and two contracts that lend."""

    world: World
    token: bytes
    pools: tuple[bytes, bytes]
    lender: bytes
    pawnshop: bytes

    def move(self, asset: bytes, sender: bytes, recipient: bytes, whole: float) -> None:
        units = round(whole) * (_DOLLAR if asset == _USDC else _TOKEN)
        self.world.ledger.move_tokens(asset, sender, recipient, units)

    def swap(
        self, trader: bytes, pool: bytes, *, dollars: float, tokens: float, buys: bool
    ) -> None:
        money, goods = round(dollars) * _DOLLAR, round(tokens) * _TOKEN
        ends = (trader, pool) if buys else (pool, trader)
        self.move(_USDC, *ends, dollars)
        self.move(self.token, *ends[::-1], tokens)
        amounts = (money, 0, 0, goods) if buys else (0, goods, money, 0)
        self.world.ledger.recorder.log(pool, SWAP, (trader, trader), amounts)

    def new_operator(self, role: ActorRole) -> tuple[bytes, bytes]:
        """Return a new account, and the contract that it deploys."""
        operator = new_funded_address(self.world, role, 5 * WEI_PER_COIN)
        contract = self.world.new_address(ActorRole.PRIVATE_CONTRACT)
        self.world.ledger.create(operator, contract)
        return operator, contract


def add_defi(world: World) -> None:
    """Add the market, if the scenario has any bots or exploits."""
    scenario = world.scenario
    if not (scenario.bots or scenario.exploits):
        return
    token, cheap, dear, lender, pawnshop = (world.new_address(ActorRole.PROTOCOL) for _ in range(5))
    world.roles[_USDC] = ActorRole.PROTOCOL
    market = _Market(world, token, (cheap, dear), lender, pawnshop)
    for contract in (token, cheap, dear, lender, pawnshop):
        _open(market, contract, _DEEP_DOLLARS)
        market.move(token, ZERO_ADDRESS, contract, _DEEP_DOLLARS)
    for number in range(scenario.bots):
        world.start(_run_bot(market, liquidates=number % 2 == 1), world.random_time(0.02, 0.3))
    for number in range(scenario.exploits):
        world.start(_attack_a_vault(market, is_copied=number == 0), world.random_time(0.3, 0.8))


def _open(market: _Market, contract: bytes, dollars: float) -> None:
    deployer = new_funded_address(market.world, ActorRole.DEPLOYER, WEI_PER_COIN)
    market.world.ledger.create(deployer, contract)
    market.move(_USDC, ZERO_ADDRESS, contract, dollars)


def _run_bot(market: _Market, *, liquidates: bool) -> Script:
    """Borrow, then either trade between the pools or repay a debt for its collateral."""
    world = market.world
    operator, bot = market.new_operator(ActorRole.SEARCHER)
    for _ in range(_TRADES_PER_BOT):
        yield world.random_wait(12 * HOUR_SECONDS)
        if not world.ledger.send(operator, bot, 0, _RUN):
            return
        loan = round(100_000 * world.rng.lognormvariate(0, 1))
        market.move(_USDC, market.lender, bot, loan)
        if liquidates:
            tokens = round(loan * _LIQUIDATION_BONUS)
            market.move(_USDC, bot, market.pawnshop, loan)
            market.move(market.token, market.pawnshop, bot, tokens)
        else:
            tokens = round(loan * world.rng.uniform(1.002, 1.05))
            market.swap(bot, market.pools[0], dollars=loan, tokens=tokens, buys=True)
        market.swap(bot, market.pools[1], dollars=tokens, tokens=tokens, buys=False)
        market.move(_USDC, bot, market.lender, loan)
        market.move(_USDC, bot, operator, tokens - loan)


def _attack_a_vault(market: _Market, *, is_copied: bool) -> Script:
    world = market.world
    loot = round(_TYPICAL_LOOT_DOLLARS * world.rng.lognormvariate(0, 0.7))
    vault = world.new_address(ActorRole.PROTOCOL)
    _open(market, vault, 2 * loot)
    yield from _exploit(market, vault, loot)
    if is_copied:
        world.start(_exploit(market, vault, loot // 3))


def _exploit(market: _Market, vault: bytes, loot: int) -> Script:
    """Deposit a loan, withdraw more than that, and later pass the difference on."""
    world = market.world
    attacker, tool = market.new_operator(ActorRole.EXPLOITER)
    yield world.random_wait(4 * MINUTE_SECONDS)
    world.ledger.send(attacker, tool, 0, _RUN)
    loan = 20 * loot
    for sender, recipient, dollars in (
        (market.lender, tool, loan),
        (tool, vault, loan),
        (vault, tool, loan + loot),
        (tool, market.lender, loan),
        (tool, attacker, loot),
    ):
        market.move(_USDC, sender, recipient, dollars)
    world.start(_pass_on(market, attacker, loot), world.random_wait(HOUR_SECONDS))


def _pass_on(market: _Market, attacker: bytes, loot: int) -> Script:
    market.world.ledger.send(attacker, _USDC, 0, TRANSFER)
    market.move(_USDC, attacker, market.world.new_address(ActorRole.MULE), loot)
    yield from ()
