"""A store of one fixed-size record per address, with an undo journal."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import (
    ADDRESS,
    Records,
    address_words,
    addresses_of,
    as_bytes,
    concatenate_records,
)
from txhound.chain.decoded import DecodedBatch
from txhound.state.keyspace import RecordCodec, block_header, block_of
from txhound.state.storage import SPARE_SHARE, Cache, Storage
from txhound.state.store import BEFORE_GENESIS, RollbackLimit, State, prefixed, unprefixed
from txhound.state.table import Addresses, RecordTable

EVENTS_PER_CALL = 32_768
"""Bounds the scratch space of one kernel call, whatever the size of the batch."""

_RECORDS_PER_WRITE = 8192
_EVICTION = np.dtype([("address", ADDRESS), ("block", "i8")])

_Table = TypeVar("_Table", bound=RecordTable)
_Output = TypeVar("_Output")


@dataclass(frozen=True)
class _Undo:
    """How to take one block back."""

    block: int
    overwritten: Records
    """Records as they were before the block changed them. The last copy counts."""
    added: Addresses


class TableStore(Cache, Generic[_Table, _Output]):
    """Keeps the `capacity` most recently active records in a table, and the others on disk.

    A record has an `address` and a `last_block`. A subclass turns a batch into events, passes them
    to `_process`, and applies them with a kernel, which finds in the table every record it needs.
    """

    _STORED_AS: ClassVar[str]
    """The name of the records, in a checkpoint and on disk."""

    def __init__(self, storage: Storage, capacity: int, keep_seconds: float | None = None) -> None:
        super().__init__(storage, self._STORED_AS, capacity, keep_seconds)
        self._table = self._empty_table()
        self._codec = RecordCodec(self._keyspace, self._table.storage.dtype)
        self._forgotten = storage.keyspace(f"{self._STORED_AS}.forgotten")
        self._unwritten: list[Addresses] | None = None
        """The addresses that have changed since the database last got them. None means all."""
        self._unwritten_count = 0
        self._journal: deque[_Undo] = deque()
        self._limit = RollbackLimit(storage.undo_blocks)
        self.last_block = BEFORE_GENESIS

    @property
    def tracked(self) -> int:
        """The number of records, in memory or on disk."""
        return len(self._table) + self._keyspace.facts.entries

    def lookup(self, address: bytes) -> Records:
        """Return a copy of the address's record, or an empty array if it is not tracked."""
        rows = self._fetch(address_words([address]))
        return self._table.take(rows[rows >= 0])

    def all_records(self) -> Iterator[Records]:
        """Yield a copy of every record, in parts of bounded size and in no order."""
        if not self._is_partly_on_disk:
            yield from self._copies(self._table.rows)
            return
        self.write_back()
        for page in self._keyspace.pages():
            yield self._codec.decode([value for _, value in page])

    def forgotten_at(self, address: bytes) -> int | None:
        """Return the block at which a txhound that kept no state on disk forgot the address."""
        (value,) = self._forgotten.get([address])
        return block_of(value) if value else None

    @property
    def unwritten(self) -> int:
        return len(self._table) if self._unwritten is None else self._unwritten_count

    def write_back(self) -> None:
        for records in self._copies(self._unwritten_rows()):
            self._write(records)
        self._unwritten, self._unwritten_count = [], 0

    def evict(self) -> None:
        table, capacity = self._table, self._capacity
        if len(table) <= capacity:
            return
        self.write_back()
        surplus, rows = len(table) - capacity + capacity // SPARE_SHARE, table.rows
        idlest = np.argpartition(table.storage["last_block"][rows], surplus - 1)[:surplus]
        table.remove(table.storage["address"][rows[idlest]])
        self._evictions += surplus
        self._keyspace.facts.entries += surplus

    def not_cached(self, keys: list[bytes]) -> list[bytes]:
        rows = self._table.rows_of(address_words(keys)).tolist()
        return [key for key, row in zip(keys, rows, strict=True) if row < 0]

    def checkpoint(self) -> State:
        journal, dtype = self._journal, self._table.storage.dtype
        sizes = [(undo.block, len(undo.overwritten), len(undo.added)) for undo in journal]
        return {
            self._STORED_AS: self._table.take(self._unwritten_rows()),
            "last_block": np.array(self.last_block),
            **prefixed(RollbackLimit.STORED_AS, self._limit.checkpoint()),
            # Only snapshots up to version 5 have any.
            "evictions": np.empty(0, _EVICTION),
            "undo_sizes": np.array(sizes, np.int64).reshape(-1, 3),
            "undo_overwritten": concatenate_records((undo.overwritten for undo in journal), dtype),
            "undo_added": np.concatenate([np.empty(0, ADDRESS), *(undo.added for undo in journal)]),
        }

    def restore(self, state: State) -> None:
        self._table, self._unwritten = self._empty_table(), None
        self._table.put(state[self._STORED_AS])
        self.last_block = int(state["last_block"])
        self._limit.restore(unprefixed(RollbackLimit.STORED_AS, state))
        evicted_at = list(map(block_header, state["evictions"]["block"].tolist()))
        self._forgotten.put(addresses_of(state["evictions"]), evicted_at)
        blocks, overwritten_sizes, added_sizes = state["undo_sizes"].T
        overwritten = np.split(state["undo_overwritten"].copy(), overwritten_sizes.cumsum())
        added = np.split(state["undo_added"].copy(), added_sizes.cumsum())
        self._journal = deque(map(_Undo, blocks.tolist(), overwritten, added))

    def rollback(self, block: int) -> None:
        self._limit.rollback(block)
        while self._journal and self._journal[-1].block > block:
            undo = self._journal.pop()
            self._fetch(np.concatenate([undo.overwritten["address"], undo.added]))
            self._table.put(undo.overwritten)
            self._table.remove(undo.added)
            self._delete(_distinct(undo.added))
            self._note_changes(undo.overwritten["address"])
        self.last_block = min(self.last_block, block)

    @abstractmethod
    def _empty_table(self) -> _Table:
        """Return a new table for this store's records."""

    @abstractmethod
    def _touched_by(self, events: Records) -> Addresses:
        """Return every address whose record these events may add or change."""

    @abstractmethod
    def _run_kernel(self, events: Records) -> _Output:
        """Apply the events of whole blocks, and return whatever the kernel put out."""

    def _process(self, batch: DecodedBatch, events: Records) -> Iterator[_Output]:
        """Apply the batch's events, in the order of their `block`, and yield each call's output."""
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
            end = int(np.searchsorted(blocks, blocks[through], side="right"))
            yield self._apply(events[start:end], undoable=undoable)
            start = end

    def _apply(self, events: Records, *, undoable: bool) -> _Output:
        table, addresses = self._table, self._touched_by(events)
        if undoable or self._is_partly_on_disk:
            rows = self._fetch(addresses)
        if undoable:
            overwritten = table.take(np.unique(rows[rows >= 0]))
            self._journal.append(_Undo(int(events[0]["block"]), overwritten, addresses[rows < 0]))
        output = self._run_kernel(events)
        self._note_changes(addresses)
        return output

    @property
    def _is_partly_on_disk(self) -> bool:
        return self._keyspace.facts.entries > 0

    def _fetch(self, addresses: Addresses) -> NDArray[np.int64]:
        """Read records into the table, and return their rows, or -1 for any that is not tracked."""
        rows = self._table.rows_of(addresses)
        if not self._is_partly_on_disk or not (rows < 0).any():
            return rows
        records = self._read(_distinct(addresses[rows < 0]))
        self._table.put(records)
        self._keyspace.facts.entries -= len(records)
        return self._table.rows_of(addresses)

    def _read(self, addresses: list[bytes]) -> Records:
        return self._codec.decode(list(filter(None, self._keyspace.get(addresses))))

    def _write(self, records: Records) -> None:
        self._keyspace.put(addresses_of(records), self._codec.encode(records))

    def _delete(self, addresses: list[bytes]) -> None:
        self._keyspace.delete(addresses)

    def _note_changes(self, addresses: Addresses) -> None:
        if self._unwritten is not None:
            self._unwritten.append(addresses)
            self._unwritten_count += len(addresses)
            # In a scan, a table that is not full may never be written again.
            if self._unwritten_count > 4 * max(self._capacity, EVENTS_PER_CALL):
                self._unwritten = None

    def _unwritten_rows(self) -> NDArray[np.int64]:
        if self._unwritten is None:
            return self._table.rows
        changed = np.concatenate([np.empty(0, ADDRESS), *self._unwritten])
        rows = np.sort(self._table.rows_of(changed))
        rows = rows[np.diff(rows, prepend=-1) > 0]
        # The database is quickest with keys in order, and their first bytes give nearly that.
        return np.asarray(rows[self._table.storage["address"][rows, 0].byteswap().argsort()])

    def _copies(self, rows: NDArray[np.int64]) -> Iterator[Records]:
        for start in range(0, len(rows), _RECORDS_PER_WRITE):
            yield self._table.take(rows[start : start + _RECORDS_PER_WRITE])

    def _cached(self) -> tuple[int, int]:
        return len(self._table), self._table.size_bytes


def _distinct(addresses: Addresses) -> list[bytes]:
    """Return each address once, in order, in which the database is quickest."""
    return sorted(set(as_bytes(addresses)))
