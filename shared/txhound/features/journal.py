"""The undo journal: how to take back each recent block."""

from collections import deque
from dataclasses import dataclass
from typing import Self

import numpy as np

from txhound.features.layout import ADDRESS, Records, joined
from txhound.features.table import Addresses, RecordTable
from txhound.stages import State


@dataclass(frozen=True)
class Undo:
    block: int
    overwritten: Records
    """Records as they were before the block changed or evicted them. The last copy counts."""
    added: Addresses


class Journal:
    def __init__(self) -> None:
        self._undos: deque[Undo] = deque()

    def add(self, undo: Undo) -> None:
        self._undos.append(undo)

    def forget_through(self, block: int) -> None:
        while self._undos and self._undos[0].block <= block:
            self._undos.popleft()

    def undo_after(self, block: int, table: RecordTable) -> None:
        while self._undos and self._undos[-1].block > block:
            undo = self._undos.pop()
            table.put(undo.overwritten)
            table.remove(undo.added)

    def snapshot(self, dtype: np.dtype[np.void]) -> State:
        sizes = [(u.block, len(u.overwritten), len(u.added)) for u in self._undos]
        return {
            "undo_sizes": np.array(sizes, np.int64).reshape(-1, 3),
            "undo_overwritten": joined((undo.overwritten for undo in self._undos), dtype),
            "undo_added": np.concatenate([np.empty(0, ADDRESS), *(u.added for u in self._undos)]),
        }

    @classmethod
    def restored(cls, state: State) -> Self:
        blocks, overwritten_sizes, added_sizes = state["undo_sizes"].T
        overwritten = np.split(state["undo_overwritten"].copy(), overwritten_sizes.cumsum())
        added = np.split(state["undo_added"].copy(), added_sizes.cumsum())
        journal = cls()
        for i, block in enumerate(blocks.tolist()):
            journal.add(Undo(block, overwritten[i], added[i]))
        return journal
