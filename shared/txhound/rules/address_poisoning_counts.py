"""Counts each address's credible flows, since one with many peers meets look-alikes by chance."""

import math

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import ADDRESS, Record, Records
from txhound.chain.decoded import DecodedBatch
from txhound.state.clock import times_at
from txhound.state.compiled import compiled
from txhound.state.storage import Storage
from txhound.state.store import BEFORE_GENESIS
from txhound.state.table import Addresses, Index, RecordTable, find_or_add
from txhound.state.table_store import EVENTS_PER_CALL, TableStore

_FILTER_BYTES = 48
_COUNT = np.dtype(
    [
        ("last_block", "i8"),
        ("flows", "f8"),
        ("address", ADDRESS),
        ("time", "u4"),
        ("ends", "u1", _FILTER_BYTES),  # a bit for the first and the last digits of each peer
    ],
    align=True,
)
_EVENT = np.dtype(
    [("block", "i8"), ("address", ADDRESS), ("time", "u4"), ("ends", "i4", 2), ("added", "u1")],
    align=True,
)
_NO_END = -1


class PeerCounts(TableStore[RecordTable, NDArray[np.int64]]):
    """Keeps a count for each address that fades over `seconds`.

    At a steady pace it is the number of flows in that time, and it takes one record to keep.
    The record also has a filter of its peers' digits, which saves most searches of the disk.
    """

    _STORED_AS = "peer_counts"

    def __init__(self, storage: Storage, capacity: int, seconds: int) -> None:
        super().__init__(storage, capacity, keep_seconds=seconds)
        self._seconds = seconds

    def may_have(self, owners: Addresses, ends: NDArray[np.uint32]) -> NDArray[np.bool_]:
        """Return False for each of an owner's two ends that none of its logged peers has."""
        rows, bits = self._fetch(owners)[:, None], _bits(ends)
        filters = self._table.storage["ends"][rows, bits // 8]
        return np.asarray((rows >= 0) & (filters >> bits % 8 & 1 > 0))

    def process(
        self,
        batch: DecodedBatch,
        logged: NDArray[np.int32],
        *,
        is_credible: NDArray[np.bool_],
        ends: NDArray[np.uint32],
        asked: tuple[NDArray[np.integer], NDArray[np.integer]],
    ) -> list[int]:
        """Count the `logged` rows of the flows, and return the counts that are `asked` for.

        `is_credible` and `ends` are by logged row and side: 0 for the sender, 1 for the recipient.
        `asked` holds rows and sides, and each gets that party's count from just before that flow.
        """
        questions, flows = len(asked[0]), batch.flows
        rows = np.concatenate([asked[0], logged.repeat(2)])
        sides = np.concatenate([asked[1], np.arange(2 * len(logged)) % 2])
        order = np.argsort(rows, kind="stable")
        rows, sides, events = rows[order], sides[order], np.zeros(len(order), _EVENT)
        bits = np.concatenate([np.full((questions, 2), _NO_END), _bits(ends).reshape(-1, 2)])
        events["added"] = np.concatenate([np.zeros(questions, bool), is_credible.ravel()])[order]
        events["block"], events["ends"] = flows["block"][rows], bits[order]
        events["time"] = times_at(self._storage.clock.ticks, events["block"])
        events["address"] = np.where(
            sides[:, None], flows["recipient"][rows], flows["sender"][rows]
        )
        counts = np.empty(len(order), np.int64)
        counts[order] = np.concatenate([np.empty(0, np.int64), *self._process(batch, events)])
        answers: list[int] = counts[:questions].tolist()
        return answers

    def _empty_table(self) -> RecordTable:
        return RecordTable(min(self._capacity, 2_000_000) + 2 * EVENTS_PER_CALL, _COUNT)

    def _touched_by(self, events: Records) -> Addresses:
        return np.ascontiguousarray(events["address"])

    def _run_kernel(self, events: Records) -> NDArray[np.int64]:
        table, counts = self._table, np.empty(len(events), np.int64)
        table.reserve(len(events))
        clock = self._storage.clock
        started = clock.now - clock.seconds_since(BEFORE_GENESIS)
        _count(events, table.storage, table.index, table.salt, self._seconds, started, counts)
        return counts


def _bits(ends: NDArray[np.uint32]) -> NDArray[np.int64]:
    # An odd divisor mixes all of the digits in.
    return ends.astype(np.int64) % (8 * _FILTER_BYTES - 1)


@compiled
def _count(
    events: Records,
    storage: Records,
    index: Index,
    salt: Addresses,
    seconds: int,
    started: int,
    counts: NDArray[np.int64],
) -> None:
    for row in range(len(events)):
        event: Record = events[row]
        count: Record = storage[find_or_add(storage, index, salt, event.address)]
        # The clock shows 0 until it has seen two blocks. What was counted by then ages from there.
        idle = max(float(event.time) - max(float(count.time), float(started)), 0.0)
        faded = count.flows * math.exp(-idle / max(seconds, 1)) if idle <= seconds else 0.0
        count.flows, counts[row] = faded + event.added, round(faded)
        count.last_block, count.time = event.block, max(count.time, event.time)
        for i in range(2):
            if event.ends[i] != _NO_END:
                count.ends[event.ends[i] // 8] |= 1 << event.ends[i] % 8
