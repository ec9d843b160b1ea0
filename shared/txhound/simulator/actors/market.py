"""A newly launched token and its constant-product pool. Rug pulls and honest projects share it."""

from collections.abc import Sequence

from txhound.chain.networks import WEI_PER_COIN
from txhound.simulator.actors.exchanges import new_funded_address
from txhound.simulator.actors.tokens import BUY, SELL, TRANSFER
from txhound.simulator.ledger import CREATION, ZERO_ADDRESS, SimulatedCall
from txhound.simulator.roles import ActorRole
from txhound.simulator.world import MINUTE_SECONDS, Script, User, World

_ADD_LIQUIDITY = SimulatedCall(bytes.fromhex("f305d719"), 260_000, 190_000)
_REMOVE_LIQUIDITY = SimulatedCall(bytes.fromhex("02751cec"), 280_000, 205_000)

_TYPICAL_LIQUIDITY_WEI = 3 * WEI_PER_COIN
_FEE_RESERVE_WEI = WEI_PER_COIN // 2
_DECIMALS = (9, 18, 18)


def new_creator(world: World, role: ActorRole) -> bytes:
    return new_funded_address(world, role, _FEE_RESERVE_WEI)


class Market:
    def __init__(self, world: World, creator: bytes, role: ActorRole) -> None:
        """Deploys the token, and mints its whole supply to `creator`."""
        self._world, self._ledger, self._creator = world, world.ledger, creator
        self._afford(creator, 0, CREATION)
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
        """The creator puts in this share of its tokens, and coins to match the price."""
        units = int(self._held(self._creator) * share)
        if self.is_open:
            value_wei = self._ledger.balances_wei[self._pool] * units // self._held(self._pool)
        else:
            value_wei = self._world.amount_wei(_TYPICAL_LIQUIDITY_WEI, 0.7)
        self._afford(self._creator, value_wei, _ADD_LIQUIDITY)
        self._ledger.send(self._creator, self._pool, value_wei, _ADD_LIQUIDITY)
        self._ledger.move_tokens(self.token, self._creator, self._pool, units)

    def remove_liquidity(self, percent: int, *, through_router: bool) -> None:
        units = self._held(self._pool) * percent // 100
        value_wei = self._ledger.balances_wei[self._pool] * percent // 100
        hops = [self._world.rng.choice(self._world.routers)] if through_router else []
        self._afford(self._creator, 0, _REMOVE_LIQUIDITY)
        self._ledger.send(self._creator, (hops or [self._pool])[0], 0, _REMOVE_LIQUIDITY)
        for sender, recipient in zip([self._pool, *hops], [*hops, self._creator], strict=True):
            self._ledger.move_tokens(self.token, sender, recipient, units)
            self._ledger.pay_out(sender, recipient, value_wei)

    def migrate(self) -> None:
        """One transaction moves all the liquidity to a new pool."""
        old, self._pool = self._pool, self._world.new_address(ActorRole.POOL)
        self._afford(self._creator, 0, _REMOVE_LIQUIDITY)
        self._ledger.send(self._creator, old, 0, _REMOVE_LIQUIDITY)
        self._ledger.move_tokens(self.token, old, self._pool, self._held(old))
        self._ledger.pay_out(old, self._pool, self._ledger.balances_wei[old])

    def grant(self, recipient: bytes, share: float) -> None:
        """The creator gives away this share of its tokens."""
        self._afford(self._creator, 0, TRANSFER)
        self._ledger.send(self._creator, self.token, 0, TRANSFER)
        units = int(self._held(self._creator) * share)
        self._ledger.move_tokens(self.token, self._creator, recipient, units)

    def trade(self, audience: Sequence[User], selling: float) -> Script:
        """One of the audience buys or, with the chance `selling`, an earlier buyer sells."""
        rng = self._world.rng
        if self._buyers and rng.random() < selling:
            self._sell(rng.choice(self._buyers))
            return
        buyer = rng.choice(audience)
        value_wei = self._world.amount_wei(buyer.typical_wei, 0.5)
        if self._ledger.spendable_wei(buyer.address, BUY) < value_wei:
            self._ledger.send(buyer.exchange, buyer.address, 2 * (value_wei + BUY.max_fee_wei))
            yield self._world.pause(MINUTE_SECONDS)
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

    def _afford(self, sender: bytes, value_wei: int, call: SimulatedCall) -> None:
        if self._ledger.spendable_wei(sender, call) < value_wei:
            exchange = self._world.rng.choice(self._world.exchanges)
            self._ledger.send(exchange, sender, value_wei + _FEE_RESERVE_WEI)

    def _held(self, owner: bytes) -> int:
        return self._ledger.holdings[self.token, owner]
