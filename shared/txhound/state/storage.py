"""Makes memory a cache: moves a stage's state to disk, and forgets it by block time.

A cache's size changes only speed. What is on disk is forgotten in two ways. A store may say how
long it needs its entries, and older ones are dropped quietly. And at the disk limit the oldest
entries of all stores are dropped, which can change alerts, and so is reported.
"""

import logging
import weakref
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from txhound.chain.clock import DAY_SECONDS, format_span
from txhound.settings import Settings
from txhound.state.clock import BlockClock
from txhound.state.database import Database
from txhound.state.keyspace import Keyspace, KeyspaceFacts, prefix_of
from txhound.state.store import (
    BEFORE_GENESIS,
    OWN,
    State,
    Store,
    Usage,
    pack,
    prefixed,
    unpack,
    unprefixed,
)

EXPECTED_REACH_SECONDS = 90 * DAY_SECONDS
"""A store with no retention of its own is cut short if the disk limit leaves it less than this."""
SPARE_SHARE = 32
"""A full cache frees one part in this many, which spreads the cost of finding the oldest."""

# This many changed entries may wait to be written. With more, one block in several would be slow.
_MAX_UNWRITTEN = 2000
_MIN_SWEEP_STEP, _SWEPT_PER_WRITE = 2000, 2
# A sweep reads a whole keyspace, so it waits until this share of it has expired.
_EXPIRED_SHARE = 1 / 8
# Sweeping a smaller database would slow a backfill of sparse history, for no room that matters.
_MIN_SWEPT_BYTES = 10**9
_MIN_CUT_SHARE, _SHARE_AFTER_CUT = 0.05, 0.85


class _Catalog(Struct):
    keyspaces: dict[str, KeyspaceFacts]
    cut_before: int
    needs_compaction: bool


class Storage(Store):
    """The database and the clock that one stage's caches share.

    Put it before them in their group, and call `tidy` after each batch. Until then they only grow.
    """

    def __init__(
        self,
        *,
        undo_blocks: int = 0,
        limit_gigabytes: float = np.inf,
        cache_megabytes: int = 64,
        temp_dir: Path | None = None,
    ) -> None:
        self.database, self.clock = Database(cache_megabytes, temp_dir), BlockClock(undo_blocks)
        self.undo_blocks, self.limit_bytes = undo_blocks, limit_gigabytes * 10**9
        self.cut_before = BEFORE_GENESIS
        """The disk limit has dropped what last changed before this block."""
        self._needs_compaction = False
        self._keyspaces: dict[bytes, tuple[Keyspace, Cache | None]] = {}

    @classmethod
    def of(cls, settings: Settings, *, undo_blocks: int) -> Self:
        return cls(
            undo_blocks=undo_blocks,
            limit_gigabytes=settings.state_gigabytes,
            cache_megabytes=settings.state_cache_megabytes,
            temp_dir=settings.temp_dir,
        )

    def keyspace(
        self, name: str, keep_seconds: float | None = None, cache: "Cache | None" = None
    ) -> Keyspace:
        """Add a keyspace. Its name finds its entries on disk, and so must never change."""
        if prefix_of(name) in self._keyspaces:
            raise ValueError(f"the keyspace {name} needs another name")
        keyspace = Keyspace(self.database, name, keep_seconds)
        # A cycle would keep a dropped pipeline's tables until Python's next full collection.
        owner: Cache | None = None if cache is None else weakref.proxy(cache)
        self._keyspaces[prefix_of(name)] = keyspace, owner
        return keyspace

    def tidy(self) -> None:
        """Bring each cache back to its size, and drop a share of what has expired."""
        if self.database.is_frozen:
            return
        caches = [cache for _, cache in self._keyspaces.values() if cache is not None]
        unwritten = sum(cache.unwritten for cache in caches)
        for cache in caches:
            if self.database.is_checkpointed and unwritten > _MAX_UNWRITTEN:
                cache.write_back()
            cache.evict()
        if self.database.is_open and self._is_worth_sweeping:
            steps = [self._sweep(*owner) for owner in self._keyspaces.values()]
            if not any(steps):
                self._keep_within_limit()

    def reach(self, keyspace: Keyspace) -> tuple[float, bool]:
        """Return how many seconds back a keyspace reaches, and whether the limit cut it short."""
        seconds = self.clock.seconds_since(self.cut_before)
        wanted = keyspace.keep_seconds or EXPECTED_REACH_SECONDS
        is_cut_short = self.cut_before != BEFORE_GENESIS and seconds < wanted
        return min(seconds, keyspace.keep_seconds or seconds), is_cut_short

    def checkpoint(self) -> State:
        facts = {}
        for keyspace, cache in self._keyspaces.values():
            entries = keyspace.facts.entries
            if cache is not None and (self.database.is_open or self.database.is_checkpointed):
                cache.write_back()
                entries = cache.stored
            facts[keyspace.name] = replace(keyspace.facts, entries=entries)
        catalog = _Catalog(facts, self.cut_before, self._needs_compaction)
        return {"catalog": pack(catalog), **prefixed("clock", self.clock.checkpoint())}

    def restore(self, state: State) -> None:
        self.clock.restore(unprefixed("clock", state))
        catalog = unpack(state["catalog"], _Catalog)
        self.cut_before, self._needs_compaction = catalog.cut_before, catalog.needs_compaction
        for name, facts in catalog.keyspaces.items():
            if owner := self._keyspaces.get(prefix_of(name)):
                owner[0].facts = facts
            else:
                # Its rule was switched off. If that comes back, it must not find a stale memory.
                self.database.delete_prefix(prefix_of(name))

    def rollback(self, block: int) -> None:
        self.clock.rollback(block)

    @property
    def _is_worth_sweeping(self) -> bool:
        is_large = self.database.size_bytes >= min(_MIN_SWEPT_BYTES, self.limit_bytes / 4)
        return is_large or self._needs_compaction

    def _sweep(self, keyspace: Keyspace, cache: "Cache | None") -> bool:
        """Drop some of a keyspace's old entries. Return True if the limit waits on it."""
        facts, written, keyspace.written = keyspace.facts, keyspace.written, 0
        if facts.sweep_from is None:
            due = cutoff = self.cut_before
            if keep := keyspace.keep_seconds:
                # The extra day covers blocks whose times are a little out of order.
                cutoff = max(cutoff, self.clock.block_before(keep + DAY_SECONDS))
                due = max(due, self.clock.block_before(keep * (1 + _EXPIRED_SHARE) + DAY_SECONDS))
            if due <= facts.swept_before:
                return False
            facts.swept_before, facts.sweep_from = cutoff, b""
        step = _MIN_SWEEP_STEP + _SWEPT_PER_WRITE * written
        old, go_on_from = keyspace.older_than(facts.swept_before, facts.sweep_from, step)
        old = old if cache is None else cache.not_cached(old)
        keyspace.delete(old)
        facts.entries -= len(old) if cache is not None else 0
        facts.sweep_from = go_on_from
        return facts.sweep_from is not None and facts.swept_before <= self.cut_before

    def _keep_within_limit(self) -> None:
        """Cut the oldest history if the database is too large, then compact it, then look again."""
        database, clock = self.database, self.clock
        if database.is_compacting:
            return
        if self._needs_compaction:
            if all(
                own.facts.swept_before >= self.cut_before for own, _ in self._keyspaces.values()
            ):
                self._needs_compaction = False
                database.compact()
            return
        first, size = max(self.cut_before, clock.first_block), database.size_bytes
        if size <= self.limit_bytes or first >= clock.limit.block:
            return
        share = max(1 - _SHARE_AFTER_CUT * self.limit_bytes / size, _MIN_CUT_SHARE)
        self.cut_before = first + int(np.ceil(share * (clock.limit.block - first)))
        self._needs_compaction = True
        logging.getLogger(__name__).warning(
            "the state has reached its disk limit of %g GB, and now reaches back only %s. "
            "Attacks that build on older blocks will be missed: raise state_gigabytes",
            self.limit_bytes / 10**9,
            format_span(clock.seconds_since(self.cut_before)),
        )


class Cache(Store):
    """A store that holds about `capacity` entries in memory, and the rest in a keyspace.

    Its `checkpoint` holds only what the database lacks, which is everything until that is opened.
    """

    def __init__(
        self, storage: Storage, name: str, capacity: int, keep_seconds: float | None = None
    ) -> None:
        self._storage, self._capacity = storage, capacity
        self._keyspace = storage.keyspace(name, keep_seconds, self)
        self._evictions = 0

    @property
    @abstractmethod
    def unwritten(self) -> int:
        """About how many entries `write_back` would write."""

    @property
    def stored(self) -> int:
        """How many keys the database has once everything is written back."""
        return self._keyspace.facts.entries + self._cached()[0]

    @abstractmethod
    def write_back(self) -> None:
        """Write what has changed to the database."""

    @abstractmethod
    def evict(self) -> None:
        """If there are too many entries in memory, leave the oldest to the database."""

    @abstractmethod
    def not_cached(self, keys: list[bytes]) -> list[bytes]:
        """Select the keys whose only copy is on disk. A sweep leaves the others alone."""

    @abstractmethod
    def _cached(self) -> tuple[int, int]:
        """Return how many entries are in memory, and about how many bytes they hold."""

    def usage(self) -> Mapping[str, Usage]:
        entries, size = self._cached()
        reach_seconds, is_cut_short = self._storage.reach(self._keyspace)
        usage = Usage(
            entries=entries,
            capacity=self._capacity,
            evictions=self._evictions,
            size_bytes=size,
            reach_seconds=reach_seconds,
            is_cut_short=is_cut_short,
        )
        return {OWN: usage}
