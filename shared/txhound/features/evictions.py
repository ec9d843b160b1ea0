"""Which records to forget when the table is full, and a short memory of having done so."""

from collections import deque

import numpy as np

from txhound.features.layout import ADDRESS, Records, address_words
from txhound.features.table import RecordTable
from txhound.stages import State

# Making room for many records at once spreads the cost of searching the table.
_SPARE_SHARE = 64

_ENTRY = np.dtype([("address", ADDRESS), ("block", "i8")])


def idlest(table: RecordTable, capacity: int) -> Records:
    """Copies of the records that have been idle longest, if there are too many in all."""
    if len(table) <= capacity:
        return np.empty(0, table.storage.dtype)
    surplus, rows = len(table) - capacity + capacity // _SPARE_SHARE, table.rows
    last_blocks = table.storage["last_block"][rows]
    cutoff = np.partition(last_blocks, surplus - 1)[surplus - 1]
    rows, last_blocks = rows[last_blocks <= cutoff], last_blocks[last_blocks <= cutoff]
    # Ties go by address, since the order of rows differs after a restore or a rollback.
    order = np.lexsort((*table.storage["address"][rows].T, last_blocks))
    return table.take(rows[order[:surplus]])


class EvictionLog:
    """The latest evictions, so that `explain` can tell "forgotten" from "never seen"."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._rounds: deque[Records] = deque()
        self._size = 0

    def add(self, records: Records, block: int) -> None:
        entries = np.empty(len(records), _ENTRY)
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

    def snapshot(self) -> State:
        return {"evictions": np.concatenate([np.empty(0, _ENTRY), *self._rounds])}

    def restore(self, state: State) -> None:
        entries = state["evictions"].copy()
        rounds = np.split(entries, np.flatnonzero(np.diff(entries["block"])) + 1)
        self._rounds = deque(entries for entries in rounds if len(entries))
        self._size = len(entries)
