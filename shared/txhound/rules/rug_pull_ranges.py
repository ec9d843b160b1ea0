"""Works out the reserves of Uniswap v3 and v4 pools and their copies, for the rule `rug-pull`.

Such a pool logs no reserves. They follow from its price and from the liquidity in each range of
prices, so only a pool whose creation was seen can be followed.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from txhound.chain.events import (
    BURN,
    MINT,
    PAIR_CREATED,
    SWAP,
    V3_BURN,
    V3_INITIALIZE,
    V3_MINT,
    V4_INITIALIZE,
    V4_MODIFY_LIQUIDITY,
    V4_SWAP,
    WORD_BYTES,
)
from txhound.chain.logs import Log
from txhound.rules.rug_pull_pools import (
    RANGED_SWAPS,
    BlockActivity,
    PoolTransaction,
    ReserveChange,
    pool_key,
)
from txhound.rules.rule import Rule

_PRICE_ONE = 2**96
_TICK_BASE, _MAX_TICK = 1.0001, 887_272
_MAX_RANGES = 16
"""Only the ranges with the most in them are kept, so that dust cannot crowd out the launch's."""
_EVENTS = {*RANGED_SWAPS, V3_MINT, V3_BURN, V4_MODIFY_LIQUIDITY}


class Range(Struct, frozen=True, array_like=True):
    """All providers' liquidity between two ticks."""

    lower: int
    upper: int
    liquidity: int

    def amounts(self, root_price: float) -> tuple[float, float]:
        """Return how much of each token it holds, given the square root of the price."""
        low, high = (_TICK_BASE ** (tick / 2) for tick in (self.lower, self.upper))
        root = min(max(root_price, low), high)
        return self.liquidity * (1 / root - 1 / high), self.liquidity * (root - low)


class RangedPool(Struct, frozen=True):
    """A pool's price and liquidity."""

    root_price: float = 1
    ranges: tuple[Range, ...] = ()

    @property
    def reserves(self) -> tuple[int, int]:
        amounts = [each.amounts(self.root_price) for each in self.ranges]
        return int(sum(first for first, _ in amounts)), int(sum(second for _, second in amounts))

    def with_liquidity(self, added: Range) -> "RangedPool":
        """Return the pool with liquidity added to a range, or taken out if that is negative."""
        totals = Counter[tuple[int, int]]()
        for each in (*self.ranges, added):
            totals[each.lower, each.upper] += each.liquidity
        ranges = [Range(*ticks, liquidity) for ticks, liquidity in totals.items() if liquidity > 0]

        def worth(each: Range) -> float:
            first, second = each.amounts(self.root_price)
            return first * self.root_price**2 + second

        return replace(self, ranges=tuple(sorted(ranges, key=worth, reverse=True)[:_MAX_RANGES]))


class RangedPools:
    """Follows each such pool that was opened for a token which is not trusted."""

    def __init__(self, rule: Rule[Any]) -> None:
        self._trusted = rule.trusted
        self._pools = rule.add_map("ranged-pools", bytes, RangedPool)

    def fetch(self, activities: Iterable[BlockActivity]) -> None:
        """Read from disk, in one go, the pools that these blocks swapped in."""
        transactions = (each for activity in activities for each in activity.transactions.values())
        self._pools.fetch(pool for each in transactions for pool in each.ranged_swaps or ())

    def follows(self, pool: bytes) -> bool:
        return pool in self._pools

    def record_opening(self, log: Log, opened: tuple[bytes, tuple[bytes, bytes]] | None) -> None:
        """Apply a log that creates a pool or gives its first price. `opened` is a new pool."""
        if opened and log.event is not PAIR_CREATED and not self._trusted >= set(opened[1]):
            self._pools.put(opened[0], RangedPool(), log.block)
        if log.event in (V3_INITIALIZE, V4_INITIALIZE):
            pool = self._pools.get(pool_key(log))
            if pool and not pool.ranges:
                self._pools.put(pool_key(log), _at_price(pool, log), log.block)

    def apply(
        self, transaction: PoolTransaction
    ) -> tuple[list[ReserveChange], list[tuple[bytes, int]]]:
        """Apply a transaction. Return its change to each pool, and each pool and side it bought."""
        changes: dict[bytes, ReserveChange] = {}
        purchases = []
        for log in transaction.logs:
            if log.event not in _EVENTS or len(log.data) < WORD_BYTES * log.event.word_count:
                continue
            if not (before := self._pools.get(key := pool_key(log))):
                continue
            if log.event in RANGED_SWAPS:
                sign = -1 if log.event is V4_SWAP else 1
                gained = sign * log.arguments.amount0, sign * log.arguments.amount1
                pool, kind = _at_price(before, log), SWAP
                purchases.append((key, int(gained[1] < gained[0])))
            elif added := _range_added(log):
                pool, kind = before.with_liquidity(added), MINT if added.liquidity > 0 else BURN
                gained = _amounts_added(log, added, before)
            else:
                continue
            self._pools.put(key, pool, log.block)
            change = changes.setdefault(key, ReserveChange(log, was_empty=not before.ranges))
            change.after = pool.reserves
            change.events.add(kind)
            change.gained = [held + more for held, more in zip(change.gained, gained, strict=True)]
        return list(changes.values()), purchases


def _at_price(pool: RangedPool, log: Log) -> RangedPool:
    root_price = log.arguments.sqrt_price_x96 % 2**160 / _PRICE_ONE
    return replace(pool, root_price=root_price) if root_price else pool


def _range_added(log: Log) -> Range | None:
    """Return the liquidity that a log added, or None if it added none or is no pool's."""
    logged = log.arguments
    if log.event is V4_MODIFY_LIQUIDITY:
        liquidity = logged.liquidity_delta
    else:
        liquidity = logged.amount if log.event is V3_MINT else -logged.amount
    is_range = -_MAX_TICK <= logged.tick_lower < logged.tick_upper <= _MAX_TICK
    is_valid = is_range and 0 < abs(liquidity) < 2**128
    return Range(logged.tick_lower, logged.tick_upper, liquidity) if is_valid else None


def _amounts_added(log: Log, added: Range, pool: RangedPool) -> tuple[int, int]:
    if log.event is V4_MODIFY_LIQUIDITY:
        first, second = added.amounts(pool.root_price)
        return int(first), int(second)
    sign = 1 if log.event is V3_MINT else -1
    return sign * log.arguments.amount0, sign * log.arguments.amount1
