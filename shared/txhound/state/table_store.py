"""A store of one fixed-size record per address, with eviction and an undo journal."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np

from txhound.chain.columns import ADDRESS, Records, address_words, concatenate_records
from txhound.chain.decoded import DecodedBatch
from txhound.state.store import (
    BEFORE_GENESIS,
    OWN,
    RollbackLimit,
    State,
    Store,
    Usage,
    prefixed,
    unprefixed,
)
from txhound.state.table import Addresses, RecordTable

EVENTS_PER_CALL = 32_768
"""Bounds the scratch space of one kernel call, whatever the size of the batch."""

# Making room for many records at once spreads the cost of searching the table.
_SPARE_SHARE = 64
_EVICTION = np.dtype([("address", ADDRESS), ("block", "i8")])

_Table = TypeVar("_Table", bound=RecordTable)
_Output = TypeVar("_Output")


@dataclass(frozen=True)
class _Undo:
    """How to take one block back."""

    block: int
    overwritten: Records
    """Records as they were before the block changed or evicted them. The last copy counts."""
    added: Addresses


class TableStore(Store, Generic[_Table, _Output]):
    """Keeps at most `capacity` records between blocks, and can undo `undo_blocks` blocks.

    A record has an `address` and a `last_block`, and those that were idle longest are evicted. A
    subclass turns a batch into events, passes them to `_process`, and applies them with a kernel.
    """

    _STORED_AS: ClassVar[str]
    """The key of the records in a checkpoint."""
    _EVICTIONS_KEPT: ClassVar[int] = 4
    """How many evictions `evicted_at` remembers, as a multiple of the capacity."""

    def __init__(self, capacity: int, undo_blocks: int) -> None:
        self._capacity = capacity
        self._table = self._empty_table()
        self._journal: deque[_Undo] = deque()
        self._evictions = _EvictionLog(capacity=self._EVICTIONS_KEPT * capacity)
        self._limit = RollbackLimit(undo_blocks)
        self._evicted_in_all = 0
        self.last_block = BEFORE_GENESIS

    @property
    def tracked(self) -> int:
        """The number of records."""
        return len(self._table)

    def lookup(self, address: bytes) -> Records:
        """Return a copy of the address's record, or an empty array if it is not tracked."""
        rows = self._table.rows_of(address_words([address]))
        return self._table.take(rows[rows >= 0])

    def evicted_at(self, address: bytes) -> int | None:
        """Return the block that last evicted the address, if that is still remembered."""
        return self._evictions.block_of(address)

    def usage(self) -> Mapping[str, Usage]:
        return {OWN: Usage(len(self._table), self._capacity, self._evicted_in_all)}

    def checkpoint(self) -> State:
        journal, dtype = self._journal, self._table.storage.dtype
        sizes = [(undo.block, len(undo.overwritten), len(undo.added)) for undo in journal]
        return {
            self._STORED_AS: self._table.copy_all(),
            "last_block": np.array(self.last_block),
            **prefixed(RollbackLimit.STORED_AS, self._limit.checkpoint()),
            "evictions": self._evictions.entries(),
            "undo_sizes": np.array(sizes, np.int64).reshape(-1, 3),
            "undo_overwritten": concatenate_records((undo.overwritten for undo in journal), dtype),
            "undo_added": np.concatenate([np.empty(0, ADDRESS), *(undo.added for undo in journal)]),
        }

    def restore(self, state: State) -> None:
        self._table = self._empty_table()
        self._table.put(state[self._STORED_AS])
        self.last_block = int(state["last_block"])
        self._limit.restore(unprefixed(RollbackLimit.STORED_AS, state))
        self._evictions.replace_with(state["evictions"])
        blocks, overwritten_sizes, added_sizes = state["undo_sizes"].T
        overwritten = np.split(state["undo_overwritten"].copy(), overwritten_sizes.cumsum())
        added = np.split(state["undo_added"].copy(), added_sizes.cumsum())
        self._journal = deque(map(_Undo, blocks.tolist(), overwritten, added))

    def rollback(self, block: int) -> None:
        self._limit.rollback(block)
        while self._journal and self._journal[-1].block > block:
            undo = self._journal.pop()
            self._table.put(undo.overwritten)
            self._table.remove(undo.added)
        self._evictions.forget_after(block)
        self.last_block = min(self.last_block, block)

    @abstractmethod
    def _empty_table(self) -> _Table:
        """Return a new table for this store's records."""

    @abstractmethod
    def _touched_by(self, events: Records) -> Addresses:
        """Return every address whose record these events may add or change."""

    @abstractmethod
    def _run_kernel(self, events: Records) -> tuple[int, _Output]:
        """Apply whole blocks until the table is over capacity.

        Returns how many events were applied, and whatever the kernel put out.
        """

    def _process(self, batch: DecodedBatch, events: Records) -> Iterator[tuple[_Output, Records]]:
        """Apply the batch's events, which are in the order of their `block`.

        Yields the output of each kernel call, with the records that were evicted after it.
        """
        if batch.first_block is None or batch.last_block is None:
            return
        if batch.first_block <= self.last_block:
            raise ValueError(f"block {batch.first_block} does not follow block {self.last_block}")
        self.last_block = batch.last_block
        self._limit.advance(batch.last_block, final=batch.final)
        while self._journal and self._journal[0].block <= self._limit.block:
            self._journal.popleft()
        blocks = np.ascontiguousarray(events["block"])
        settled = int(np.searchsorted(blocks, self._limit.block, side="right"))
        start = 0
        while start < len(events):
            # A block that may be undone is applied by itself, and the others many at a time.
            undoable = start >= settled
            through = start if undoable else min(start + EVENTS_PER_CALL, settled) - 1
            chunk = events[start : np.searchsorted(blocks, blocks[through], side="right")]
            done, output, evicted = (self._apply_undoably if undoable else self._apply)(chunk)
            start += done
            yield output, evicted

    def _apply_undoably(self, block_events: Records) -> tuple[int, _Output, Records]:
        addresses = self._touched_by(block_events)
        rows = self._table.rows_of(addresses)
        before = self._table.take(np.unique(rows[rows >= 0]))
        done, output, evicted = self._apply(block_events)
        overwritten = concatenate_records([evicted, before], before.dtype)
        self._journal.append(_Undo(int(block_events[0]["block"]), overwritten, addresses[rows < 0]))
        return done, output, evicted

    def _apply(self, events: Records) -> tuple[int, _Output, Records]:
        done, output = self._run_kernel(events)
        evicted = self._idlest()
        if len(evicted):
            self._table.remove(evicted["address"])
            self._evictions.add(evicted, int(events[done - 1]["block"]))
            self._evicted_in_all += len(evicted)
        return done, output, evicted

    def _idlest(self) -> Records:
        """Return copies of the records that have been idle longest, if there are too many."""
        table, capacity = self._table, self._capacity
        if len(table) <= capacity:
            return np.empty(0, table.storage.dtype)
        surplus, rows = len(table) - capacity + capacity // _SPARE_SHARE, table.rows
        last_blocks = table.storage["last_block"][rows]
        cutoff = np.partition(last_blocks, surplus - 1)[surplus - 1]
        rows, last_blocks = rows[last_blocks <= cutoff], last_blocks[last_blocks <= cutoff]
        # Ties go by address, since the order of rows differs after a restore or a rollback.
        order = np.lexsort((*table.storage["address"][rows].T, last_blocks))
        return table.take(rows[order[:surplus]])


class _EvictionLog:
    """The latest evictions, so that `explain` can tell "forgotten" from "never seen"."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._rounds: deque[Records] = deque()
        self._size = 0

    def add(self, records: Records, block: int) -> None:
        entries = np.empty(len(records), _EVICTION)
        entries["address"], entries["block"] = records["address"], block
        self._rounds.append(entries)
        self._size += len(entries)
        while self._size > self._capacity and len(self._rounds) > 1:
            self._size -= len(self._rounds.popleft())

    def block_of(self, address: bytes) -> int | None:
        words = address_words([address])
        for entries in reversed(self._rounds):
            if (entries["address"] == words).all(axis=1).any():
                return int(entries[0]["block"])
        return None

    def forget_after(self, block: int) -> None:
        while self._rounds and self._rounds[-1][0]["block"] > block:
            self._size -= len(self._rounds.pop())

    def entries(self) -> Records:
        return np.concatenate([np.empty(0, _EVICTION), *self._rounds])

    def replace_with(self, entries: Records) -> None:
        rounds = np.split(entries.copy(), np.flatnonzero(np.diff(entries["block"])) + 1)
        self._rounds = deque(filter(len, rounds))
        self._size = len(entries)
