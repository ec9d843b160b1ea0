"""Keeps each asset's dollar price, as of any block of the present batch.

A block is valued by the trades of earlier blocks, so no transaction sets its own price. Each pool
quotes the median of its last three blocks, and the pools are weighed by their depth.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, groupby
from math import inf
from operator import attrgetter
from typing import Protocol, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from txhound.chain.assets import NATIVE, Assets
from txhound.chain.clock import DAY_SECONDS, HOUR_SECONDS
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind
from txhound.chain.networks import NETWORKS, WEI_PER_COIN, Chain
from txhound.prices.trades import Trade, trades_in
from txhound.state.map import UndoableMap
from txhound.state.storage import Storage
from txhound.state.store import RollbackLimit

PRICE_SECONDS = 3 * DAY_SECONDS
"""How long a price holds after the last trade that showed it."""
_QUOTE_SECONDS = 6 * HOUR_SECONDS
_POOLS_KEPT, _BLOCKS_KEPT = 8, 3
# A pool can claim any reserves, so it is believed only as far as real money has passed through it.
_DEPTH_PER_DOLLAR_TRADED = 20
_MIN_TRADE_DOLLARS = 1
_MIN_DEPTH_FOR_TRUSTED = 20_000
"""Thinner pools leave a trusted asset at its last price, since its worth has no cap."""


class Moment(Protocol):
    """A flow, a log, or anything else that happened in a block."""

    @property
    def block(self) -> int: ...
    @property
    def time(self) -> int: ...


class Quote(Struct, frozen=True):
    """What one pool has paid for an asset."""

    pool: bytes
    prices: tuple[float, ...]
    """Dollars for one base unit, in each of its last blocks with a trade. The oldest is first."""
    traded: float
    """The dollars that have passed through it, which fade with time."""
    depth: float
    time: int

    @property
    def price(self) -> float:
        return sorted(self.prices)[1] if len(self.prices) == _BLOCKS_KEPT else self.prices[0]


class Market(Struct, frozen=True):
    """An asset's price for one base unit, and the pools that it is from."""

    price: float
    depth: float
    """The dollars in those pools. No amount of an untrusted token is worth more."""
    time: int
    quotes: tuple[Quote, ...]


class PriceBook:
    """Values amounts in dollars. Give it each batch before asking about that batch's blocks."""

    def __init__(
        self, chain: Chain, assets: Assets, storage: Storage, capacity: int, limit: RollbackLimit
    ) -> None:
        self.assets, self._wrapped = assets, NETWORKS[chain].wrapped_coin
        self.markets = UndoableMap(
            storage,
            "prices",
            bytes,
            Market,
            capacity=capacity,
            limit=limit,
            keep_seconds=PRICE_SECONDS,
        )
        self._learns_any = True
        self._earlier: dict[bytes, tuple[list[int], list[Market | None]]] = {}
        """The blocks of this batch that changed each market, and the market before each."""

    @classmethod
    def in_memory(cls, chain: Chain) -> Self:
        """Make a book of the well-known assets, for a replay that is never saved or undone."""
        return cls(chain, Assets(chain), Storage(), capacity=1, limit=RollbackLimit(0))

    @classmethod
    def of_trusted(cls, chain: Chain, assets: Assets) -> Self:
        """Make a book that learns only the trusted assets' prices, and so never grows."""
        book = cls(chain, assets, Storage(), capacity=1, limit=RollbackLimit(0))
        book._learns_any = False
        return book

    def process(self, batch: DecodedBatch) -> None:
        """Learn from the batch's trades, and fill in its `dollars` and `coins`."""
        self._earlier = {}
        trades = sorted(trades_in(batch), key=attrgetter("block"))
        if not self._learns_any:
            trades = [trade for trade in trades if self.assets.trusted.issuperset(trade.units)]
        self.markets.fetch(asset for trade in trades for asset in trade.units)
        for _, of_block in groupby(trades, attrgetter("block")):
            self._learn(list(of_block))
        flows = batch.flows
        first_words = np.ascontiguousarray(flows["asset"][:, 0])
        for asset in self.assets.trusted:
            words = np.frombuffer(asset, "<u4")
            if len(rows := np.flatnonzero(first_words == words[0])):
                rows = rows[(flows["asset"][rows] == words).all(axis=1)]
                rows = rows[flows["kind"][rows] <= FlowKind.TOKEN]
                prices = self.trusted_prices(asset, flows["block"][rows], flows["time"][rows])
                batch.dollars[rows] = prices * flows["amount"][rows]
        if len(rows := np.flatnonzero((flows["kind"] == FlowKind.TOKEN) & (batch.dollars > 0))):
            prices = self.trusted_prices(NATIVE, flows["block"][rows], flows["time"][rows])
            batch.coins[rows] = batch.dollars[rows] / (prices * WEI_PER_COIN)

    def dollars(self, asset: bytes, units: float, at: Moment) -> float | None:
        """Return what an amount is worth, or None if nothing has shown the asset's price."""
        return self._worth(asset, units, self._market_before(self._key(asset), at.block), at.time)

    def trusted_dollars(self, asset: bytes, units: float, at: Moment) -> float | None:
        """Do as `dollars`, but return None for a token that could have staged its own price."""
        return self.dollars(asset, units, at) if asset in self.assets.trusted else None

    def depth_elsewhere(self, asset: bytes, pool: bytes, at: Moment) -> float:
        """Return the dollars that the asset lately traded against, in pools other than this."""
        market = self._market_before(self._key(asset), at.block)
        quotes = market.quotes if market and at.time <= market.time + PRICE_SECONDS else ()
        return sum(quote.depth for quote in quotes if quote.pool != pool)

    def trusted_prices(
        self, asset: bytes, blocks: NDArray[np.integer], times: NDArray[np.integer]
    ) -> NDArray[np.float64]:
        """Return the price of one base unit of a trusted asset in each of these blocks."""
        key, default = self._key(asset), self._worth(asset, 1, None, 0)
        changed_at, before = self._earlier.get(key, ([], []))
        markets = [*before, None if self._is_fixed(key) else self.markets.get(key)]
        rows = np.searchsorted(changed_at, blocks)
        ends = np.array([market.time + PRICE_SECONDS if market else -1 for market in markets])
        prices = np.array([market.price if market else 0 for market in markets])[rows]
        return np.where((times <= ends[rows]) & (prices > 0), prices, default or 0)

    def _key(self, asset: bytes) -> bytes:
        return NATIVE if asset == self._wrapped else asset

    def _is_fixed(self, asset: bytes) -> bool:
        return asset in self.assets.named and self.assets.named[asset].is_fixed

    def _market_before(self, key: bytes, block: int) -> Market | None:
        changed_at, before = self._earlier.get(key, ([], []))
        row = bisect_left(changed_at, block)
        return before[row] if row < len(before) else self.markets.get(key)

    def _worth(self, asset: bytes, units: float, market: Market | None, time: int) -> float | None:
        key = self._key(asset)
        is_current = market and market.price and time <= market.time + PRICE_SECONDS
        market = market if is_current and not self._is_fixed(key) else None
        if key not in self.assets.trusted:
            return min(units * market.price, market.depth) if market else None
        named = self.assets.named[key]
        return units * (market.price if market else (named.dollars or 0) / 10**named.decimals)

    def _rank(self, asset: bytes) -> int:
        """Rank an asset as a quote currency. A trade prices its lower asset in its higher one."""
        return (asset in self.assets.trusted) + (asset == NATIVE) + 3 * self._is_fixed(asset)

    def _learn(self, trades: list[Trade]) -> None:
        """Apply one block's trades, pricing the coin first, as most tokens trade against it."""
        by_asset: defaultdict[bytes, list[tuple[Trade, bytes]]] = defaultdict(list)
        for trade in trades:
            asset, money = sorted(trade.units, key=self._rank)
            if self._rank(money) > self._rank(asset) and not self._is_fixed(asset):
                by_asset[asset].append((trade, money))
        for asset in sorted(by_asset, key=self._rank, reverse=True):
            before, (first, _) = self.markets.get(asset), by_asset[asset][0]
            if market := self._updated(asset, before, by_asset[asset]):
                changed_at, earlier = self._earlier.setdefault(asset, ([], []))
                changed_at.append(first.block)
                earlier.append(before)
                self.markets.put(asset, market, first.block)

    def _updated(
        self, asset: bytes, market: Market | None, trades: list[tuple[Trade, bytes]]
    ) -> Market | None:
        now = trades[0][0].time
        totals: dict[bytes, tuple[float, float, float]] = {}
        for trade, money in trades:
            price = self._worth(money, 1, self.markets.get(money), now) or 0
            if (paid := price * trade.units[money]) >= _MIN_TRADE_DOLLARS:
                dollars, units, _ = totals.get(trade.pool, (0, 0, inf))
                claimed = price * trade.reserves[money]
                totals[trade.pool] = dollars + paid, units + trade.units[asset], claimed
        if not totals:
            return None
        market = market if market and now <= market.time + PRICE_SECONDS else None
        held = market.quotes if market else ()
        quotes = {quote.pool: quote for quote in held if now <= quote.time + _QUOTE_SECONDS}
        for pool, (dollars, units, claimed) in totals.items():
            prices: tuple[float, ...] = (dollars / units,)
            traded = dollars
            if old := quotes.get(pool):
                prices = (*old.prices, *prices)[-_BLOCKS_KEPT:]
                traded += old.traded * 0.5 ** (abs(now - old.time) / _QUOTE_SECONDS)
            depth = min(claimed, _DEPTH_PER_DOLLAR_TRADED * traded)
            quotes[pool] = Quote(pool, prices, traded=traded, depth=depth, time=now)
        deepest = sorted(quotes.values(), key=attrgetter("depth"), reverse=True)[:_POOLS_KEPT]
        depth = sum(quote.depth for quote in deepest)
        if asset in self.assets.trusted and depth < _MIN_DEPTH_FOR_TRUSTED:
            return Market(market.price if market else 0, depth, now, tuple(deepest))
        return Market(_median_by_depth(deepest), depth, now, tuple(deepest))


def _median_by_depth(quotes: Iterable[Quote]) -> float:
    ordered = sorted(quotes, key=attrgetter("price"))
    depths = list(accumulate(quote.depth for quote in ordered))
    return ordered[bisect_left(depths, depths[-1] / 2)].price
