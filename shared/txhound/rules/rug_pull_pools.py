"""Follows the liquidity of Uniswap v2 pools and their copies, for the rule `rug-pull`."""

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
    V3_MINT,
    WORD_BYTES,
    EventType,
)
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.logs import Log, LogTable, Rows
from txhound.rules.rule import Rule

Reserves: TypeAlias = tuple[float, float]
"""An amount of each of a pool's two tokens, in base units."""

_POOL_EVENTS = {SYNC, MINT, BURN, SWAP}
_LARGE_SWAP = 0.05
"""A swap is large if it takes more than this share of a reserve."""
_MAX_BUYERS = 4
_MIN_GROWTH = 1e-30


@dataclass
class ReserveChange:
    """What one transaction did to the reserves of one pool."""

    log: Log
    """The pool's first log in the transaction."""
    after: tuple[int, int] | None = None
    gained: list[int] = field(default_factory=lambda: [0, 0])
    events: set[EventType] = field(default_factory=set)

    @property
    def before(self) -> Reserves:
        after = self.after or (0, 0)
        return float(after[0] - self.gained[0]), float(after[1] - self.gained[1])

    @property
    def is_launch(self) -> bool:
        return MINT in self.events and max(self.before) <= 0

    @property
    def kept(self) -> Reserves:
        """The reserves after, as shares of those before. A gain makes it over 1."""
        first, second = (
            max(1 + gained / before, 0) if before > 0 else 1.0
            for gained, before in zip(self.gained, self.before, strict=True)
        )
        return first, second


def reserve_changes(logs: Iterable[Log]) -> list[ReserveChange]:
    """Sum one transaction's logs by pool, so that a trade that it undoes comes to nothing."""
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
    """A transaction that acted on a pool, known by one of its logs."""

    def __init__(self, log: Log, signer: bytes, batch: DecodedBatch) -> None:
        self.log, self.signer, self.batch = log, signer, batch

    @cached_property
    def transfers(self) -> defaultdict[bytes, list[Flow]]:
        """Its token transfers, under each of their two parties."""
        by_party = defaultdict(list)
        for flow in self.batch.transaction_flows(self.log):
            for party in {flow.sender, flow.recipient} if flow.kind is FlowKind.TOKEN else ():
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
    """Each is a pool, the side that was bought, and the signer."""
    transactions: dict[bytes | None, PoolTransaction]
    """The transactions that changed a pool's liquidity, or made a large swap."""


def activity_by_block(batch: DecodedBatch) -> dict[int, BlockActivity]:
    activities = defaultdict[int, BlockActivity](lambda: BlockActivity([], [], [], {}))
    table = batch.logs
    for mint in _direct_mints(batch):
        activities[mint.block].mints.append(mint)
    notable = table.rows(PAIR_CREATED, MINT, BURN, V3_MINT, min_words=1).tolist()
    if len(rows := table.rows(SWAP, min_words=SWAP.word_count)):
        swaps = table.amounts(SWAP, rows)
        bought0 = swaps.amount0_out - swaps.amount0_in
        bought1 = swaps.amount1_out - swaps.amount1_in
        sides = (bought1 > bought0).tolist()
        columns = (table.array[name][rows].tolist() for name in ("block", "address", "signer"))
        for block, pool, signer, side in zip(*columns, sides, strict=True):
            if signer != ZERO_ADDRESS:
                activities[block].purchases.append((pool, side, signer))
        notable += rows[~_are_small(table, rows, swaps)].tolist()
    for log in table.at(sorted(notable)):
        if log.event is PAIR_CREATED:
            activities[log.block].openings.append(log)
        elif log.signer:
            activities[log.block].transactions[log.hash] = PoolTransaction(log, log.signer, batch)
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
    """Its tokens as a PairCreated log claimed, if one was seen."""
    opener: bytes | None = None
    """Who signed for that log."""
    launcher: bytes | None = None
    """Who signed for its first liquidity."""
    seed: Reserves = (0, 0)
    """Its first liquidity."""
    launch_share: float = 0
    """How much of the liquidity is the launcher's, whoever holds it now."""
    buyers: tuple[tuple[bytes, ...], tuple[bytes, ...]] = ((), ())
    """The first few buyers of each token."""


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
        self._window_seconds = window_seconds

    def __getitem__(self, address: bytes) -> PoolHistory:
        return self._pools.get(address) or _UNKNOWN_POOL

    def fetch(self, addresses: Iterable[bytes]) -> None:
        """Read these pools from disk in one go."""
        self._pools.fetch(addresses)

    def record_opening(self, log: Log) -> None:
        """Record a PairCreated log, unless its pool is already known."""
        created, signer = log.arguments, log.signer
        if signer and not log.extra_topics and (address := created.pair) not in self._pools:
            tokens = created.token0, created.token1
            self._pools.put(address, PoolHistory(tokens, opener=signer), log.block)
            for token in tokens:
                self._openings.put(signer + token, PoolOpening(address, log.time), log.block)

    def successor(self, log: Log, signer: bytes, token: bytes) -> PoolHistory | None:
        """Return another pool of the token that the signer has lately opened."""
        opening = self._openings.get(signer + token)
        if not opening or opening.pool == log.address:
            return None
        return self[opening.pool] if log.time - opening.time <= self._window_seconds else None

    def add_buyer(self, address: bytes, side: int, buyer: bytes, block: int) -> None:
        pool = self._pools.get(address) or _UNKNOWN_POOL
        buyers = pool.buyers[side]
        if len(buyers) < _MAX_BUYERS and buyer not in buyers and buyer != pool.launcher:
            buyers = (*buyers, buyer)
            both = (pool.buyers[0], buyers) if side else (buyers, pool.buyers[1])
            self._pools.put(address, replace(pool, buyers=both), block)

    def update_launch_share(self, change: ReserveChange, signer: bytes) -> None:
        """Record a launch or a change of liquidity. Others remove their own share first."""
        log, (first, second) = change.log, change.kept
        pool = self[log.address]
        if change.is_launch:
            seed = float(change.gained[0]), float(change.gained[1])
            pool = replace(pool, launcher=signer, seed=seed, launch_share=1)
        elif pool.launcher and not change.events.isdisjoint((MINT, BURN)):
            growth = max((first * second) ** 0.5, _MIN_GROWTH)
            own = pool.launch_share + (growth - 1 if signer == pool.launcher else 0)
            pool = replace(pool, launch_share=min(max(own / growth, 0), 1))
        else:
            return
        self._pools.put(log.address, pool, log.block)

    def extend_drain(self, change: ReserveChange, signer: bytes) -> PoolDrain | None:
        """Add a change to the signer's drain, and return that if the change took something out."""
        log, kept, before = change.log, change.kept, change.before
        drain = self._drains.get(log.address + signer)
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
        self._drains.put(log.address + signer, drain, log.block)
        return drain if min(kept) < 1 else None

    def mark_reported(self, log: Log, signer: bytes, drain: PoolDrain) -> None:
        self._drains.put(log.address + signer, replace(drain, was_reported=True), log.block)
