"""A log of fixed-size records that is only appended to, and whose old rows are found by key."""

from abc import abstractmethod
from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import Records, concatenate_records
from txhound.state.keyspace import RecordCodec
from txhound.state.storage import SPARE_SHARE, Cache, Storage
from txhound.state.store import RollbackLimit, State, prefixed, unprefixed

_MIN_SPARE_ROWS = 1024
_ROWS_PER_WRITE = 32_768


class StoredRows(NamedTuple):
    """Rows read from disk. Those of key `n` are `starts[n]` to `ends[n]`, oldest first."""

    rows: Records
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]


class ListKeys(NamedTuple):
    """Keys on disk, each with the row of a record that belongs under it."""

    keys: NDArray[np.void]
    rows: NDArray[np.int64]
    is_first: NDArray[np.bool_]
    """The record is known to be the key's first, which saves reading what the key holds."""


class RecordLog(Cache):
    """Keeps the latest `capacity` records in an array, and older ones on disk for `keep_seconds`.

    Records have a `block`, and an `order` that counts them. The rows from `_start` to `_end` of
    `_rows` are in memory. A subclass appends with a kernel of its own, and keeps whatever index it
    needs over them. On disk, each key has a list of its latest `rows_per_key` rows. Only rows that
    are final are written, so a rollback never touches the disk.
    """

    _first_order: int
    """The `order` of row 0."""
    _start: int
    _written: int
    """The rows before this one are on disk."""
    _end: int

    def __init__(
        self,
        storage: Storage,
        name: str,
        dtype: np.dtype[np.void],
        *,
        capacity: int,
        keep_seconds: int,
        rows_per_key: int,
    ) -> None:
        super().__init__(storage, name, capacity, keep_seconds)
        self._keep_seconds, self._rows_per_key = keep_seconds, rows_per_key
        self._codec, self._limit = (
            RecordCodec(self._keyspace, dtype),
            RollbackLimit(storage.undo_blocks),
        )
        self._fetched: dict[bytes, bytes | None] = {}
        """The values that were read since the last write or sweep. Most are soon appended to."""
        self._rows: Records = np.zeros(0, dtype)
        self._load(self._rows, first_order=0)

    @property
    def unwritten(self) -> int:
        return self._end_of(self._limit.block) - self._written

    @property
    def stored(self) -> int:
        return self._keyspace.facts.entries

    def write_back(self) -> None:
        self._write_until(self._end_of(self._limit.block))

    def evict(self) -> None:
        self._fetched = {}
        if self._end - self._start <= self._capacity:
            return
        wanted = self._end - self._capacity + self._capacity // SPARE_SHARE
        start = min(wanted, self._end_of(self._limit.block))
        self._write_until(start)
        self._evictions += start - self._start
        self._start = start

    def not_cached(self, keys: list[bytes]) -> list[bytes]:
        return keys

    def checkpoint(self) -> State:
        rows = concatenate_records([self._rows[self._written : self._end]], self._rows.dtype)
        return {
            self._keyspace.name: rows,
            "first_order": np.array(self._first_order + self._written),
            **prefixed(RollbackLimit.STORED_AS, self._limit.checkpoint()),
        }

    def restore(self, state: State) -> None:
        self._limit.restore(unprefixed(RollbackLimit.STORED_AS, state))
        self._load(state[self._keyspace.name], int(state["first_order"]))

    def rollback(self, block: int) -> None:
        self._limit.rollback(block)
        end = self._end_of(block)
        self._rewind_index(end)
        self._end = end

    @abstractmethod
    def _build_index(self) -> None:
        """Index the rows afresh, after they have been moved or restored."""

    @abstractmethod
    def _rewind_index(self, end: int) -> None:
        """Take the rows from `end` to `_end` out of the index."""

    @abstractmethod
    def _keys_of(self, records: Records) -> ListKeys:
        """Return the keys under which these records are found on disk."""

    @property
    def _is_partly_on_disk(self) -> bool:
        return self._keyspace.facts.entries > 0 and self._first_order + self._start > 0

    def _fetch(self, keys: NDArray[np.void]) -> StoredRows:
        """Read the rows of these keys that are no longer in memory."""
        distinct, numbers = _numbered(keys)
        values = self._keyspace.get(distinct)
        self._fetched = dict(zip(distinct, values, strict=True))
        rows, owners = self._decoded(values)
        is_cold = rows["order"] < self._first_order + self._start
        counts = np.bincount(owners[is_cold], minlength=len(distinct))
        ends = counts.cumsum()
        return StoredRows(rows.compress(is_cold), (ends - counts)[numbers], ends[numbers])

    def _stored_under(self, prefix: bytes, max_keys: int) -> Records:
        """Read the rows that are no longer in memory, of the first keys that have a prefix."""
        page = next(self._keyspace.pages(prefix, max_keys), [])
        rows, _ = self._decoded([value for _, value in page])
        return rows.compress(rows["order"] < self._first_order + self._start)

    def _reserve(self, room: int) -> None:
        """Make room to append that many rows. It may move the rows, and so renumber them."""
        if self._end + room >= len(self._rows):
            written = self._written - self._start
            self._load(self._rows[self._start : self._end], self._first_order + self._start, room)
            self._written = written

    def _load(self, records: Records, first_order: int, room: int = 0) -> None:
        self._first_order, self._start, self._written, self._end = first_order, 0, 0, len(records)
        # Spare rows spread the cost of building the index anew.
        spare = min(self._end, self._capacity // 4) + 2 * room + _MIN_SPARE_ROWS
        if self._end + spare > len(self._rows):
            # The system commits zeroed pages only as they are written to.
            self._rows = np.zeros(self._end + spare + spare // 8, records.dtype)
        self._rows.view(np.uint8)[: records.nbytes] = records.view(np.uint8)
        self._rows["order"][: self._end] = first_order + np.arange(self._end)
        self._build_index()

    def _end_of(self, block: int) -> int:
        return bisect_right(self._rows["block"], block, self._written, self._end)

    def _decoded(self, values: list[bytes | None]) -> tuple[Records, NDArray[np.int64]]:
        """Return the rows in these values, and the number of each row's value."""
        found = [number for number, value in enumerate(values) if value]
        rows, lengths = self._codec.decode_lists(list(filter(None, values)))
        return rows, np.repeat(np.array(found, np.int64), lengths)

    def _write_until(self, end: int) -> None:
        expired_before = self._storage.clock.block_before(self._keep_seconds + DAY_SECONDS)
        for start in range(self._written, end, _ROWS_PER_WRITE):
            records = self._rows[start : min(start + _ROWS_PER_WRITE, end)]
            self._append_on_disk(
                records.compress(records["block"] >= expired_before), expired_before
            )
        self._written = max(self._written, end)

    def _append_on_disk(self, records: Records, expired_before: int) -> None:
        keys, sources, is_first = self._keys_of(records)
        if not len(keys):
            return
        distinct, numbers = _numbered(keys)
        known, self._fetched = self._fetched, {}
        may_exist = np.flatnonzero(np.bincount(numbers, weights=is_first) == 0)
        asked = [distinct[number] for number in may_exist.tolist()]
        unread = [key for key in asked if key not in known]
        known.update(zip(unread, self._keyspace.get(unread), strict=True))
        values = [known[key] for key in asked]
        old, old_numbers = self._decoded(values)
        is_kept = old["block"] >= expired_before
        rows = concatenate_records([old.compress(is_kept), records.take(sources)], records.dtype)
        numbers = np.concatenate([may_exist[old_numbers[is_kept]], numbers])
        order, counts = np.lexsort((rows["order"], numbers)), np.bincount(numbers)
        from_end = np.repeat(counts.cumsum(), counts) - np.arange(len(order))
        rows = rows.take(order[from_end <= self._rows_per_key])
        ends = np.minimum(counts, self._rows_per_key).cumsum()
        self._keyspace.put(distinct, self._codec.encode_lists(rows, ends))
        self._keyspace.facts.entries += len(distinct) - len(values) + values.count(None)

    def _cached(self) -> tuple[int, int]:
        entries = self._end - self._start
        return entries, entries * self._rows.itemsize


def _numbered(keys: NDArray[np.void]) -> tuple[list[bytes], NDArray[np.int64]]:
    """Return the distinct keys in order, and each key's place among them."""
    distinct, numbers = np.unique(keys.view(f"S{keys.itemsize}"), return_inverse=True)
    return distinct.view(keys.dtype).tolist(), numbers
