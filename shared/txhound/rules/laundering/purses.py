"""Keeps the purses of addresses, and tells which moves are steps of a chain or of a fan."""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records, concatenate_records
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind
from txhound.rules.laundering.kernel import EVENT, PURSE, STEP, RelayWindows, follow_blocks
from txhound.state.table import Addresses, RecordTable
from txhound.state.table_store import EVENTS_PER_CALL, TableStore

_MAX_NONCE = 5
_MAX_PREALLOCATED = 1_000_000


class RelayTracker(TableStore[RecordTable, Records]):
    _STORED_AS = "purses"
    _EVICTIONS_KEPT = 0

    def __init__(self, capacity: int, undo_blocks: int, windows: RelayWindows) -> None:
        super().__init__(capacity, undo_blocks)
        self._windows = windows

    def process(self, batch: DecodedBatch, rows: NDArray[np.int64]) -> Records:
        """The steps among these rows of the moves."""
        flows, events = batch.flows.take(rows), np.zeros(len(rows), EVENT)
        for name in ("block", "time", "sender", "recipient"):
            events[name] = flows[name]
        events["row"], events["hash"] = rows, flows["hash"][:, 0]
        events["dollars"] = np.minimum(batch.dollars[rows], np.finfo("f4").max)
        signers = flows["signer"][:, 0]
        is_signer = (signers == flows["sender"][:, 0]) | (signers == 0)
        is_code = (flows["kind"] == FlowKind.INTERNAL) | (flows["kind"] == FlowKind.CREATION)
        events["may_relay"] = is_signer & ~is_code & (flows["nonce"] <= _MAX_NONCE)
        advanced = self._process(batch, events)
        return concatenate_records((steps for steps, _ in advanced), STEP)

    def _empty_table(self) -> RecordTable:
        return RecordTable(min(self._capacity, _MAX_PREALLOCATED) + 4 * EVENTS_PER_CALL, PURSE)

    def _touched_by(self, events: Records) -> Addresses:
        return np.concatenate([events["sender"], events["recipient"]])

    def _run_kernel(self, events: Records) -> tuple[int, Records]:
        table, steps = self._table, np.empty(len(events), STEP)
        table.reserve(2 * len(events))
        done, found = follow_blocks(
            events, table.storage, table.index, table.salt, self._capacity, self._windows, steps
        )
        return done, steps[:found]
