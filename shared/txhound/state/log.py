"""A log of fixed-size records that is only appended to, and is bounded by rows and by age."""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Mapping

import numpy as np

from txhound.chain.columns import Records, concatenate_records
from txhound.state.store import OWN, RollbackLimit, State, Store, Usage, prefixed, unprefixed

_MIN_SPARE_ROWS = 1024


class RecordLog(Store):
    """Remembers the latest `capacity` records that are at most `seconds` older than the newest.

    Records have a `block` and a `time`, and neither ever falls. The rows from `_start` to `_end` of
    `_rows` are remembered; earlier ones stay for as long as a rollback could need them. A subclass
    appends with a kernel of its own, and keeps whatever index it needs over the rows.
    """

    def __init__(
        self,
        stored_as: str,
        dtype: np.dtype[np.void],
        capacity: int,
        seconds: int,
        undo_blocks: int,
    ) -> None:
        self._stored_as, self._capacity, self._seconds = stored_as, capacity, seconds
        self._limit = RollbackLimit(undo_blocks)
        self._evictions = 0
        self._rebuild(np.zeros(0, dtype), room=0)

    def usage(self) -> Mapping[str, Usage]:
        return {OWN: Usage(self._end - self._start, self._capacity, self._evictions)}

    def checkpoint(self) -> State:
        rows = concatenate_records([self._needed()], self._rows.dtype)
        return {
            self._stored_as: rows,
            **prefixed(RollbackLimit.STORED_AS, self._limit.checkpoint()),
        }

    def restore(self, state: State) -> None:
        self._limit.restore(unprefixed(RollbackLimit.STORED_AS, state))
        self._rebuild(state[self._stored_as], room=0)

    def rollback(self, block: int) -> None:
        self._limit.rollback(block)
        end = self._end_of(block)
        start = self._start_for(end)
        self._rewind_index(start, end)
        self._start, self._end = start, end

    @abstractmethod
    def _build_index(self) -> None:
        """Index the rows afresh, after they have been moved or restored."""

    @abstractmethod
    def _rewind_index(self, start: int, end: int) -> None:
        """Make the index that of an earlier span. `_start` and `_end` are still the present one."""

    def _reserve(self, room: int) -> None:
        """Make room to append that many rows. It may move the rows, and so renumber them."""
        if self._end + room >= len(self._rows):
            self._rebuild(self._needed(), room)

    def _appended(self, start: int, end: int) -> None:
        """Take the span that a kernel has moved on to."""
        self._evictions += start - self._start
        self._start, self._end = start, end

    def _needed(self) -> Records:
        """Return what is remembered now, or would be after the deepest rollback."""
        return self._rows[self._start_for(self._end_of(self._limit.block)) : self._end]

    def _end_of(self, block: int) -> int:
        return bisect_right(self._rows["block"], block, 0, self._end)

    def _start_for(self, end: int) -> int:
        times = self._rows["time"]
        since = max(int(times[end - 1]) - self._seconds, 0) if end else 0
        return bisect_left(times, since, max(end - self._capacity, 0), end)

    def _rebuild(self, records: Records, room: int) -> None:
        self._end = len(records)
        # Spare rows spread the cost of building the index anew.
        spare = min(self._end, self._capacity // 4) + 2 * room + _MIN_SPARE_ROWS
        self._rows: Records = np.zeros(self._end + spare, records.dtype)
        self._rows.view(np.uint8)[: records.nbytes] = records.view(np.uint8)
        self._start = self._start_for(self._end)
        self._build_index()
