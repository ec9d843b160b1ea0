"""Keeps the purses of addresses, and tells which moves are steps of a chain or of a fan."""

import numpy as np
from numpy.typing import NDArray

from txhound.features.keeper import EVENTS_PER_CALL, RecordKeeper
from txhound.features.layout import Records, joined
from txhound.features.table import Addresses, RecordTable
from txhound.rules.blocks import Blocks
from txhound.rules.laundering.kernel import EVENT, PURSE, STEP, Windows, follow_blocks
from txhound.rules.moves import Way

_MOST_NONCE = 5
_MOST_PREALLOCATED = 1_000_000


class Purses(RecordKeeper[RecordTable, Records]):
    _STORED_AS = "purses"
    _EVICTIONS_KEPT = 0

    def __init__(self, capacity: int, undo_blocks: int, windows: Windows) -> None:
        super().__init__(capacity, undo_blocks)
        self._windows = windows

    def process(self, blocks: Blocks, rows: NDArray[np.int64]) -> Records:
        """The steps among these rows of the moves."""
        moves, events = blocks.moves.take(rows), np.zeros(len(rows), EVENT)
        for name in ("block", "time", "sender", "recipient"):
            events[name] = moves[name]
        events["row"], events["hash"] = rows, moves["hash"][:, 0]
        events["dollars"] = np.minimum(blocks.dollars[rows], np.finfo("f4").max)
        signers = moves["signer"][:, 0]
        is_signer = (signers == moves["sender"][:, 0]) | (signers == 0)
        is_code = (moves["way"] == Way.INTERNAL) | (moves["way"] == Way.CREATION)
        events["may_relay"] = is_signer & ~is_code & (moves["nonce"] <= _MOST_NONCE)
        advanced = self._advance(blocks.batch, events, final=blocks.final)
        return joined((steps for steps, _ in advanced), STEP)

    def _empty_table(self) -> RecordTable:
        return RecordTable(min(self._capacity, _MOST_PREALLOCATED) + 4 * EVENTS_PER_CALL, PURSE)

    def _touched_by(self, events: Records) -> Addresses:
        return np.concatenate([events["sender"], events["recipient"]])

    def _fold(self, events: Records) -> tuple[int, Records]:
        table, steps = self._table, np.empty(len(events), STEP)
        table.reserve(2 * len(events))
        done, found = follow_blocks(
            events, table.storage, table.index, table.salt, self._capacity, self._windows, steps
        )
        return done, steps[:found]
