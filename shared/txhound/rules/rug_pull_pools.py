"""Follows the liquidity of pools and the listings of their tokens, for the rule `rug-pull`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from txhound.chain.addresses import ZERO_ADDRESS
from txhound.chain.decoded import DecodedBatch
from txhound.chain.events import (
    BURN,
    MINT,
    PAIR_CREATED,
    SWAP,
    SYNC,
    V3_BURN,
    V3_INITIALIZE,
    V3_MINT,
    V3_POOL_CREATED,
    V3_SWAPS,
    V4_INITIALIZE,
    V4_MODIFY_LIQUIDITY,
    V4_SWAP,
    WORD_BYTES,
    EventType,
)
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.logs import Log, LogTable, Rows
from txhound.rules.rule import Rule

Reserves: TypeAlias = tuple[float, float]
"""An amount of each of a pool's two tokens, in base units."""

_POOL_EVENTS = {SYNC, MINT, BURN, SWAP}
RANGED_SWAPS = *V3_SWAPS, V4_SWAP
_OPENINGS = PAIR_CREATED, V3_POOL_CREATED, V3_INITIALIZE, V4_INITIALIZE
_LIQUIDITY_EVENTS = MINT, BURN, V3_MINT, V3_BURN, V4_MODIFY_LIQUIDITY
_LARGE_SWAP = 0.05
"""A swap is large if it takes more than this share of a reserve."""
_MAX_BUYERS = 4
_MIN_GROWTH = 1e-30


def pool_key(log: Log) -> bytes:
    """Return the pool that a log is about. One v4 contract holds many, which its ids tell apart."""
    is_v4 = log.event in (V4_INITIALIZE, V4_MODIFY_LIQUIDITY, V4_SWAP)
    return log.address + b"".join(log.topics[1:2]) if is_v4 else log.address


@dataclass
class ReserveChange:
    """What one transaction did to the reserves of one pool."""

    log: Log
    """The pool's first log in the transaction."""
    after: tuple[int, int] | None = None
    gained: list[int] = field(default_factory=lambda: [0, 0])
    events: set[EventType] = field(default_factory=set)
    """Which of MINT, BURN and SWAP it had, whatever the pool's version calls them."""
    was_empty: bool = False

    @property
    def pool(self) -> bytes:
        return pool_key(self.log)

    @property
    def before(self) -> Reserves:
        after = self.after or (0, 0)
        return float(after[0] - self.gained[0]), float(after[1] - self.gained[1])

    @property
    def is_launch(self) -> bool:
        return MINT in self.events and (self.was_empty or max(self.before) <= 0)

    @property
    def kept(self) -> Reserves:
        """The reserves after, as shares of those before. A gain makes it over 1."""
        first, second = (
            max(1 + gained / before, 0) if before > 0 else 1.0
            for gained, before in zip(self.gained, self.before, strict=True)
        )
        return first, second


def reserve_changes(logs: Iterable[Log]) -> list[ReserveChange]:
    """Sum one transaction's logs by v2 pool, so that a trade that it undoes comes to nothing."""
    changes: dict[bytes, ReserveChange] = {}
    for log in logs:
        if log.event not in _POOL_EVENTS or len(log.data) != WORD_BYTES * log.event.word_count:
            continue
        change = changes.get(log.address) or changes.setdefault(log.address, ReserveChange(log))
        logged = log.arguments
        if log.event is SYNC:
            change.after = logged.reserve0, logged.reserve1
            continue
        change.events.add(log.event)
        if log.event is SWAP:
            change.gained[0] += logged.amount0_in - logged.amount0_out
            change.gained[1] += logged.amount1_in - logged.amount1_out
        else:
            sign = -1 if log.event is BURN else 1
            change.gained[0] += sign * logged.amount0
            change.gained[1] += sign * logged.amount1
    return [change for change in changes.values() if change.after and change.events]


class PoolTransaction:
    """What one actor did to pools in one transaction, known by one of its logs."""

    def __init__(self, log: Log, actor: bytes, batch: DecodedBatch) -> None:
        self.log, self.actor, self.batch = log, actor, batch
        self.ranged_swaps: list[bytes] | None = []
        """The v3 and v4 pools that it swapped in, or None if it did more than that."""

    @cached_property
    def logs(self) -> list[Log]:
        return [log for log in self.batch.transaction_logs(self.log) if log.actor == self.actor]

    @cached_property
    def transfers(self) -> defaultdict[bytes, list[Flow]]:
        """Its token transfers and inner payments, under each of their two parties."""
        by_party = defaultdict(list)
        for flow in self.batch.transaction_flows(self.log):
            is_transfer = flow.kind in (FlowKind.TOKEN, FlowKind.INTERNAL)
            for party in {flow.sender, flow.recipient} if is_transfer else ():
                by_party[party].append(flow)
        return by_party

    @cached_property
    def minted(self) -> set[bytes]:
        return {flow.asset for flow in self.transfers[ZERO_ADDRESS] if flow.sender == ZERO_ADDRESS}


class BlockActivity(NamedTuple):
    """The little of one block that the rule must look at. Most swaps only name a buyer."""

    mints: list[Flow]
    """The mints of a token that the transaction called."""
    openings: list[Log]
    purchases: list[tuple[bytes, int, bytes]]
    """Each is a pool, the side that was bought, and the buyer."""
    transactions: dict[tuple[bytes | None, bytes], PoolTransaction]
    """Those that changed a pool's liquidity or may have made a large swap, by hash and actor."""


def activity_by_block(batch: DecodedBatch) -> dict[int, BlockActivity]:
    activities = defaultdict[int, BlockActivity](lambda: BlockActivity([], [], [], {}))
    table = batch.logs
    for mint in _direct_mints(batch):
        activities[mint.block].mints.append(mint)
    notable = table.rows(*_OPENINGS, *_LIQUIDITY_EVENTS, *RANGED_SWAPS, min_words=1).tolist()
    if len(rows := table.rows(SWAP, min_words=SWAP.word_count)):
        swaps = table.amounts(SWAP, rows)
        bought0 = swaps.amount0_out - swaps.amount0_in
        bought1 = swaps.amount1_out - swaps.amount1_in
        sides = (bought1 > bought0).tolist()
        columns = (table.array[name][rows].tolist() for name in ("block", "address", "actor"))
        for block, pool, buyer, side in zip(*columns, sides, strict=True):
            if buyer != ZERO_ADDRESS:
                activities[block].purchases.append((pool, side, buyer))
        notable += rows[~_are_small(table, rows, swaps)].tolist()
    for log in table.at(sorted(notable)):
        activity = activities[log.block]
        if log.event in _OPENINGS:
            activity.openings.append(log)
        elif log.actor:
            if (key := (log.hash, log.actor)) not in activity.transactions:
                activity.transactions[key] = PoolTransaction(log, log.actor, batch)
            transaction = activity.transactions[key]
            if log.event not in RANGED_SWAPS:
                transaction.ranged_swaps = None
            elif transaction.ranged_swaps is not None:
                transaction.ranged_swaps.append(pool_key(log))
    return activities


def times_by_block(batch: DecodedBatch) -> dict[int, int]:
    firsts = np.flatnonzero(np.diff(batch.flows["block"], prepend=-1))
    numbers, times = (batch.flows[name][firsts].tolist() for name in ("block", "time"))
    return dict(zip(numbers, times, strict=True))


def _direct_mints(batch: DecodedBatch) -> list[Flow]:
    if not len(batch.records.token_transfers):
        return []
    flows = batch.flows
    rows = np.flatnonzero((flows["sender"][:, 0] == 0) & (flows["kind"] == FlowKind.TOKEN))
    if len(rows):
        rows = rows[(flows["asset"][rows] == flows["called"][rows]).all(axis=1)]
    return [flow for flow in batch.flows_at(rows) if flow.sender == ZERO_ADDRESS]


def _are_small(table: LogTable, rows: Rows, swaps: SimpleNamespace) -> NDArray[np.bool_]:
    """Compare each swap with the Sync just before it. Without one, a swap may be of any size."""
    if not len(sync_rows := table.rows(SYNC, min_words=SYNC.word_count)):
        return np.zeros(len(rows), np.bool_)
    own = sync_rows[np.maximum(sync_rows.searchsorted(rows) - 1, 0)]
    is_small, syncs = own == rows - 1, table.amounts(SYNC, own)
    for name in ("address", "block"):
        is_small &= table.array[name][own] == table.array[name][rows]
    is_small &= swaps.amount0_out <= _LARGE_SWAP * syncs.reserve0
    return np.asarray(is_small & (swaps.amount1_out <= _LARGE_SWAP * syncs.reserve1))


class PoolHistory(Struct, frozen=True):
    """Who launched a pool, and who bought from it."""

    tokens: tuple[bytes, ...] = ()
    """Its tokens as the log of its creation claimed, if one was seen."""
    opener: bytes | None = None
    """Who acted in that log."""
    opened_at: int | None = None
    launcher: bytes | None = None
    """Who added its first liquidity."""
    seed: Reserves = (0, 0)
    """Its first liquidity."""
    launch_share: float = 0
    """How much of the liquidity is the launcher's, whoever holds it now."""
    buyers: tuple[tuple[bytes, ...], tuple[bytes, ...]] = ((), ())
    """The first few buyers of each token."""


class Listing(Struct, frozen=True):
    """The first pool that one account opened for a token."""

    opener: bytes | None
    time: int


class PoolOpening(Struct, frozen=True):
    """The latest pool that an account opened for a token."""

    pool: bytes
    time: int


class PoolDrain(Struct, frozen=True, rename={"was_reported": "was_told"}):
    """How far one account has lately emptied one pool."""

    since: int
    peak: Reserves
    kept: Reserves
    """The shares of the reserves that its own transactions left."""
    was_reported: bool = False


_UNKNOWN_POOL = PoolHistory()


class PoolTracker:
    """Remembers who launched each pool, who bought from it, and who is emptying it."""

    def __init__(self, rule: Rule[Any], window_seconds: float) -> None:
        self._pools = rule.add_map("pools", bytes, PoolHistory)
        self._openings = rule.add_map(
            "openings", bytes, PoolOpening, keep_seconds=window_seconds + 1
        )
        self._drains = rule.add_map("runs", bytes, PoolDrain, keep_seconds=window_seconds + 1)
        self._listings = rule.add_map("listings", bytes, tuple[Listing, ...])
        """For each token, the listings by its first two openers."""
        self._window_seconds = window_seconds

    def __getitem__(self, address: bytes) -> PoolHistory:
        return self._pools.get(address) or _UNKNOWN_POOL

    def fetch(self, addresses: Iterable[bytes]) -> None:
        """Read these pools from disk in one go."""
        self._pools.fetch(addresses)

    def record_opening(self, log: Log) -> tuple[bytes, tuple[bytes, bytes]] | None:
        """Record a pool's creation and return the pool and its tokens, unless it is known."""
        if log.extra_topics or log.event is V3_INITIALIZE:
            return None
        created, opener = log.arguments, log.actor
        if log.event is V4_INITIALIZE:
            pool, tokens = pool_key(log), (created.currency0, created.currency1)
        else:
            pool = created.pair if log.event is PAIR_CREATED else created.pool
            tokens = created.token0, created.token1
        if pool in self._pools:
            return None
        self._pools.put(pool, PoolHistory(tokens, opener=opener, opened_at=log.time), log.block)
        for token in tokens:
            if opener:
                self._openings.put(opener + token, PoolOpening(pool, log.time), log.block)
            listings = self._listings.get(token) or ()
            if len(listings) < 2 and all(opener != listing.opener for listing in listings):
                self._listings.put(token, (*listings, Listing(opener, log.time)), log.block)
        return pool, tokens

    def listed_since(self, token: bytes, *, not_by: bytes) -> int | None:
        """Return when anyone but this account first opened a pool for the token."""
        listings = self._listings.get(token) or ()
        return next((listing.time for listing in listings if listing.opener != not_by), None)

    def successor(self, log: Log, actor: bytes, token: bytes) -> PoolHistory | None:
        """Return another pool of the token that the actor has lately opened."""
        opening = self._openings.get(actor + token)
        if not opening or opening.pool == pool_key(log):
            return None
        return self[opening.pool] if log.time - opening.time <= self._window_seconds else None

    def add_buyer(self, address: bytes, side: int, buyer: bytes, block: int) -> None:
        pool = self._pools.get(address) or _UNKNOWN_POOL
        buyers = pool.buyers[side]
        if len(buyers) < _MAX_BUYERS and buyer not in buyers and buyer != pool.launcher:
            buyers = (*buyers, buyer)
            both = (pool.buyers[0], buyers) if side else (buyers, pool.buyers[1])
            self._pools.put(address, replace(pool, buyers=both), block)

    def update_launch_share(self, change: ReserveChange, actor: bytes) -> None:
        """Record a launch or a change of liquidity. Others remove their own share first."""
        log, (first, second) = change.log, change.kept
        pool = self[change.pool]
        if change.is_launch:
            seed = float(change.gained[0]), float(change.gained[1])
            pool = replace(pool, launcher=actor, seed=seed, launch_share=1)
        elif pool.launcher and not change.events.isdisjoint((MINT, BURN)):
            growth = max((first * second) ** 0.5, _MIN_GROWTH)
            own = pool.launch_share + (growth - 1 if actor == pool.launcher else 0)
            pool = replace(pool, launch_share=min(max(own / growth, 0), 1))
        else:
            return
        self._pools.put(change.pool, pool, log.block)

    def extend_drain(self, change: ReserveChange, actor: bytes) -> PoolDrain | None:
        """Add a change to the actor's drain, and return that if the change took something out."""
        log, kept, before = change.log, change.kept, change.before
        drain = self._drains.get(change.pool + actor)
        if drain is None or log.time - drain.since > self._window_seconds:
            if min(kept) >= 1:
                return None
            drain = PoolDrain(since=log.time, peak=before, kept=(1, 1))
        drain = replace(
            drain,
            peak=(max(drain.peak[0], before[0]), max(drain.peak[1], before[1])),
            kept=(min(drain.kept[0] * kept[0], 1), min(drain.kept[1] * kept[1], 1)),
            was_reported=drain.was_reported and MINT not in change.events,
        )
        self._drains.put(change.pool + actor, drain, log.block)
        return drain if min(kept) < 1 else None

    def mark_reported(self, log: Log, actor: bytes, drain: PoolDrain) -> None:
        self._drains.put(pool_key(log) + actor, replace(drain, was_reported=True), log.block)
