"""What the stages that keep one record per address have in common: bounds, undo and snapshots."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Generic, TypeVar

import numpy as np

from txhound.chain.records import ChainBatch
from txhound.features.evictions import EvictionLog, idlest
from txhound.features.journal import Journal, Undo
from txhound.features.layout import Records, address_words, joined
from txhound.features.table import Addresses, RecordTable
from txhound.stages import BEFORE_GENESIS, State, UndoFloor, Usage

EVENTS_PER_CALL = 32_768
"""Bounds the scratch space of one kernel call, whatever the size of the batch."""

_Table = TypeVar("_Table", bound=RecordTable)
_Captured = TypeVar("_Captured")


class RecordKeeper(ABC, Generic[_Table, _Captured]):
    """Keeps at most `capacity` records between blocks, and can undo `undo_blocks` blocks."""

    _STORED_AS: ClassVar[str]
    _EVICTIONS_KEPT: ClassVar[int] = 4
    """For `evicted_at`, as a multiple of the capacity."""

    def __init__(self, capacity: int, undo_blocks: int) -> None:
        self._capacity = capacity
        self._table = self._empty_table()
        self._journal = Journal()
        self._evictions = EvictionLog(capacity=self._EVICTIONS_KEPT * capacity)
        self._floor = UndoFloor(undo_blocks)
        self._evicted_in_all = 0
        self.last_block = BEFORE_GENESIS

    def usage(self) -> Usage:
        return Usage(len(self._table), self._capacity, self._evicted_in_all)

    @property
    def tracked(self) -> int:
        return len(self._table)

    def lookup(self, address: bytes) -> Records:
        """A copy of the address's record, or an empty array when it is not tracked."""
        rows = self._table.rows_of(address_words([address]))
        return self._table.take(rows[rows >= 0])

    def evicted_at(self, address: bytes) -> int | None:
        """The block that last evicted the address, if that is still remembered."""
        return self._evictions.block_of(address)

    def rollback(self, block: int) -> None:
        self._floor.check(block)
        self._journal.undo_after(block, self._table)
        self._evictions.forget_after(block)
        self.last_block = min(self.last_block, block)

    def snapshot(self) -> State:
        dtype = self._table.storage.dtype
        return {
            self._STORED_AS: self._table.copy_all(),
            "last_block": np.array(self.last_block),
            **self._floor.snapshot(),
            **self._evictions.snapshot(),
            **self._journal.snapshot(dtype),
        }

    def restore(self, state: State) -> None:
        self._table = self._empty_table()
        self._table.put(state[self._STORED_AS])
        self.last_block = int(state["last_block"])
        self._floor.restore(state)
        self._evictions.restore(state)
        self._journal = Journal.restored(state)

    @abstractmethod
    def _empty_table(self) -> _Table: ...

    @abstractmethod
    def _touched_by(self, events: Records) -> Addresses:
        """Every address whose record they may add or change."""

    @abstractmethod
    def _fold(self, events: Records) -> tuple[int, _Captured]:
        """Applies whole blocks until the table is over capacity, and says how many events."""

    def _advance(
        self, batch: ChainBatch, events: Records, *, final: bool
    ) -> Iterator[tuple[_Captured, Records]]:
        """What each kernel call captured, and the records that were evicted after it.

        `events` are those of the batch, in the order of their `block`.
        """
        first_block, last_block = batch.first_block, batch.last_block
        if first_block is None or last_block is None:
            return
        if first_block <= self.last_block:
            raise ValueError(f"block {first_block} does not follow block {self.last_block}")
        self.last_block = last_block
        self._floor.advance(last_block, final=final)
        self._journal.forget_through(self._floor.block)
        blocks = np.ascontiguousarray(events["block"])
        settled = int(np.searchsorted(blocks, self._floor.block, side="right"))
        start = 0
        while start < len(events):
            undoable = start >= settled
            through = start if undoable else min(start + EVENTS_PER_CALL, settled) - 1
            chunk = events[start : np.searchsorted(blocks, blocks[through], side="right")]
            done, captured, evicted = (self._apply_undoably if undoable else self._apply)(chunk)
            start += done
            yield captured, evicted

    def _apply_undoably(self, block_events: Records) -> tuple[int, _Captured, Records]:
        addresses = self._touched_by(block_events)
        rows = self._table.rows_of(addresses)
        before = self._table.take(np.unique(rows[rows >= 0]))
        done, captured, evicted = self._apply(block_events)
        overwritten = joined([evicted, before], before.dtype)
        self._journal.add(Undo(int(block_events[0]["block"]), overwritten, addresses[rows < 0]))
        return done, captured, evicted

    def _apply(self, events: Records) -> tuple[int, _Captured, Records]:
        done, captured = self._fold(events)
        evicted = idlest(self._table, self._capacity)
        if len(evicted):
            self._table.remove(evicted["address"])
            self._evictions.add(evicted, int(events[done - 1]["block"]))
            self._evicted_in_all += len(evicted)
        return done, captured, evicted
