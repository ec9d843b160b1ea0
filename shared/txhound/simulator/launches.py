"""Token launches: the market that honest projects and rug pulls share, and the honest projects."""

from collections.abc import Sequence

from txhound.chain.clock import HOUR_SECONDS
from txhound.chain.networks import WEI_PER_COIN
from txhound.simulator.actors import BUY, SELL, TRANSFER, new_funded_address
from txhound.simulator.ledger import CREATION, MINUTE_SECONDS, ZERO_ADDRESS, SimulatedCall
from txhound.simulator.world import ActorRole, Script, User, World

_ADD_LIQUIDITY = SimulatedCall(bytes.fromhex("f305d719"), gas=260_000, gas_used=190_000)
_REMOVE_LIQUIDITY = SimulatedCall(bytes.fromhex("02751cec"), gas=280_000, gas_used=205_000)

_TYPICAL_LIQUIDITY_WEI = 3 * WEI_PER_COIN
_FEE_RESERVE_WEI = WEI_PER_COIN // 2
_DECIMALS = (9, 18, 18)

_COMMUNITY_SIZE = 40
_TYPICAL_TRADES = 60
_MIN_TRADES = 25
_SELL_CHANCE = 0.4
_MIGRATES_ONE_IN = 3


def new_creator(world: World, role: ActorRole) -> bytes:
    return new_funded_address(world, role, _FEE_RESERVE_WEI)


class Market:
    """A newly launched token and its constant-product pool."""

    def __init__(self, world: World, creator: bytes, role: ActorRole) -> None:
        """Deploy the token, and mint its whole supply to `creator`."""
        self._world, self._ledger, self._creator = world, world.ledger, creator
        self._top_up(creator, 0, CREATION)
        self.token = world.new_address(role)
        self._ledger.create(creator, self.token)
        supply = 10 ** (world.rng.randint(6, 12) + world.rng.choice(_DECIMALS))
        self._ledger.move_tokens(self.token, ZERO_ADDRESS, creator, supply)
        self._pool = world.new_address(ActorRole.POOL)
        self._buyers: list[bytes] = []

    @property
    def is_open(self) -> bool:
        return self._held(self._pool) > 0 and self._ledger.balances_wei[self._pool] > 0

    def add_liquidity(self, share: float) -> None:
        """Put this share of the creator's tokens into the pool, with coins to match the price."""
        units = int(self._held(self._creator) * share)
        if self.is_open:
            value_wei = self._ledger.balances_wei[self._pool] * units // self._held(self._pool)
        else:
            value_wei = self._world.amount_wei(_TYPICAL_LIQUIDITY_WEI, 0.7)
        self._top_up(self._creator, value_wei, _ADD_LIQUIDITY)
        self._ledger.send(self._creator, self._pool, value_wei, _ADD_LIQUIDITY)
        self._ledger.move_tokens(self.token, self._creator, self._pool, units)

    def remove_liquidity(self, percent: int, *, through_router: bool) -> None:
        units = self._held(self._pool) * percent // 100
        value_wei = self._ledger.balances_wei[self._pool] * percent // 100
        hops = [self._world.rng.choice(self._world.routers)] if through_router else []
        self._top_up(self._creator, 0, _REMOVE_LIQUIDITY)
        self._ledger.send(self._creator, (hops or [self._pool])[0], 0, _REMOVE_LIQUIDITY)
        for sender, recipient in zip([self._pool, *hops], [*hops, self._creator], strict=True):
            self._ledger.move_tokens(self.token, sender, recipient, units)
            self._ledger.pay_out(sender, recipient, value_wei)

    def migrate(self) -> None:
        """Move all the liquidity to a new pool, in one transaction."""
        old, self._pool = self._pool, self._world.new_address(ActorRole.POOL)
        self._top_up(self._creator, 0, _REMOVE_LIQUIDITY)
        self._ledger.send(self._creator, old, 0, _REMOVE_LIQUIDITY)
        self._ledger.move_tokens(self.token, old, self._pool, self._held(old))
        self._ledger.pay_out(old, self._pool, self._ledger.balances_wei[old])

    def grant(self, recipient: bytes, share: float) -> None:
        """Give away this share of the creator's tokens."""
        self._top_up(self._creator, 0, TRANSFER)
        self._ledger.send(self._creator, self.token, 0, TRANSFER)
        units = int(self._held(self._creator) * share)
        self._ledger.move_tokens(self.token, self._creator, recipient, units)

    def trade(self, audience: Sequence[User], sell_chance: float) -> Script:
        """Have one of the audience buy or, with that chance, an earlier buyer sell."""
        rng = self._world.rng
        if self._buyers and rng.random() < sell_chance:
            self._sell(rng.choice(self._buyers))
            return
        buyer = rng.choice(audience)
        value_wei = self._world.amount_wei(buyer.typical_wei, 0.5)
        if self._ledger.spendable_wei(buyer.address, BUY) < value_wei:
            self._ledger.send(buyer.exchange, buyer.address, 2 * (value_wei + BUY.max_fee_wei))
            yield self._world.random_wait(MINUTE_SECONDS)
        self._buy(buyer.address, value_wei)

    def _buy(self, buyer: bytes, value_wei: int) -> None:
        if self._ledger.send(buyer, self._pool, value_wei, BUY, reverts=not self.is_open):
            units = self._held(self._pool) * value_wei // self._ledger.balances_wei[self._pool]
            self._ledger.move_tokens(self.token, self._pool, buyer, units)
            self._buyers.append(buyer)

    def _sell(self, seller: bytes) -> None:
        units = int(self._held(seller) * self._world.rng.uniform(0.3, 0.95))
        if units and self._ledger.send(seller, self._pool, 0, SELL, reverts=not self.is_open):
            self._ledger.move_tokens(self.token, seller, self._pool, units)
            value_wei = self._ledger.balances_wei[self._pool] * units // self._held(self._pool)
            self._ledger.pay_out(self._pool, seller, value_wei)

    def _top_up(self, sender: bytes, value_wei: int, call: SimulatedCall) -> None:
        if self._ledger.spendable_wei(sender, call) < value_wei:
            exchange = self._world.rng.choice(self._world.exchanges)
            self._ledger.send(exchange, sender, value_wei + _FEE_RESERVE_WEI)

    def _held(self, owner: bytes) -> int:
        return self._ledger.holdings[self.token, owner]


def add_honest_launches(world: World) -> None:
    """Add honest token launches, the innocent look-alike of a rug pull.

    Their creators take liquidity out too, but only a part, or into a new pool, and trading goes on.
    """
    for number in range(world.scenario.honest_tokens):
        world.start(
            _launch(world, migrates=number % _MIGRATES_ONE_IN == 0), world.random_time(0, 0.5)
        )


def _launch(world: World, *, migrates: bool) -> Script:
    rng = world.rng
    community = rng.sample(world.users, min(_COMMUNITY_SIZE, len(world.users)))
    market = Market(world, new_creator(world, ActorRole.DEPLOYER), ActorRole.HONEST_TOKEN)
    for member in community[: rng.randint(0, 3)]:
        yield world.random_wait(HOUR_SECONDS)
        market.grant(member.address, rng.uniform(0.01, 0.05))
    yield world.random_wait(HOUR_SECONDS)
    market.add_liquidity(rng.uniform(0.4, 0.9))
    _schedule_trades(world, market, community)
    yield world.random_time(0.03, 0.08)
    market.add_liquidity(rng.uniform(0.1, 0.4))
    yield world.random_time(0.03, 0.08)
    market.remove_liquidity(rng.randint(5, 25), through_router=rng.random() < 0.5)
    if migrates:
        yield world.random_time(0.03, 0.08)
        market.migrate()


def _schedule_trades(world: World, market: Market, community: list[User]) -> None:
    left_seconds = world.scenario.duration_seconds - world.ledger.now_seconds
    trades = max(_MIN_TRADES, round(_TYPICAL_TRADES * world.rng.lognormvariate(0, 0.5)))
    for _ in range(trades):
        world.start(market.trade(community, _SELL_CHANCE), world.rng.uniform(0, left_seconds))
