"""Counts each address's credible flows, since one with many peers meets look-alikes by chance."""

import math
from typing import TypeAlias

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

_COUNT = np.dtype(
    [("last_block", "i8"), ("flows", "f8"), ("address", ADDRESS), ("time", "u4")], align=True
)
_EVENT = np.dtype(
    [("block", "i8"), ("address", ADDRESS), ("time", "u4"), ("added", "u1")], align=True
)

Parties: TypeAlias = tuple[NDArray[np.integer], NDArray[np.integer]]
"""Rows of a batch's flows, and for each a side: 0 for its sender, or 1 for its recipient."""


class PeerCounts(TableStore[RecordTable, NDArray[np.int64]]):
    """Keeps a count for each address that fades over `seconds`.

    At a steady pace it is the number of flows in that time, and it takes one record to keep.
    """

    _STORED_AS = "peer_counts"

    def __init__(self, storage: Storage, capacity: int, seconds: int) -> None:
        super().__init__(storage, capacity, keep_seconds=seconds)
        self._seconds = seconds

    def process(self, batch: DecodedBatch, counted: Parties, asked: Parties) -> list[int]:
        """Count a flow for some parties, and return the count of others just before their flow."""
        rows, sides = (np.concatenate(pair) for pair in zip(asked, counted, strict=True))
        order, flows = np.argsort(rows, kind="stable"), batch.flows
        rows, sides, events = rows[order], sides[order], np.zeros(len(order), _EVENT)
        events["block"], events["added"] = flows["block"][rows], order >= len(asked[0])
        events["time"] = times_at(self._storage.clock.ticks, events["block"])
        events["address"] = np.where(
            sides[:, None], flows["recipient"][rows], flows["sender"][rows]
        )
        counts = np.empty(len(order), np.int64)
        counts[order] = np.concatenate([np.empty(0, np.int64), *self._process(batch, events)])
        answers: list[int] = counts[: len(asked[0])].tolist()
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
