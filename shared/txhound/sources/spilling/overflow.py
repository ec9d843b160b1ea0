"""Fragments that move to disk when they are too many, and the ranges of blocks that they make."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from txhound.sources.fragments import SCHEMAS, FragmentKind, Fragments
from txhound.sources.spilling.shelves import Shelves

# A run misjudges a range by one sample at most, so even a thousand runs keep it near its size.
_SAMPLES_PER_RANGE = 4096


@dataclass(frozen=True)
class BlockRanges:
    """Consecutive ranges of whole blocks, numbered from 0, that cover every block."""

    last_blocks: NDArray[np.int64]
    """Of all ranges but the last, which has no end."""

    @property
    def numbers(self) -> range:
        return range(len(self.last_blocks) + 1)

    def of(self, table: pa.Table) -> NDArray[np.int64]:
        blocks: NDArray[np.int64] = table["block_number"].to_numpy()
        return np.searchsorted(self.last_blocks, blocks)


class OverflowingFragments(Fragments):
    """Touches the disk only beyond `memory_rows`. From then on, `take` is not for callers."""

    def __init__(self, memory_rows: int, folder: Path | None) -> None:
        super().__init__()
        self.folder = folder
        self._memory_rows = memory_rows
        self._stride = max(memory_rows // _SAMPLES_PER_RANGE, 1)
        self._held: Counter[FragmentKind] = Counter()
        self._runs: dict[FragmentKind, Shelves] = {}
        self._samples: list[NDArray[np.int64]] = []
        """For each run, every `_stride`-th of its block numbers in order."""
        self._spilled_rows = 0

    @property
    def has_overflowed(self) -> bool:
        return bool(self._samples)

    @property
    def kinds(self) -> set[FragmentKind]:
        return super().kinds | self._runs.keys()

    @property
    def memory_loads(self) -> int:
        """How many times over the fragments would fill the memory."""
        return -(-(self._spilled_rows + self._held.total()) // self._memory_rows)

    def add(self, kind: FragmentKind, table: pa.Table) -> None:
        super().add(kind, table)
        self._held[kind] += len(table)
        # Most rows also tell of their block, which should not make them count twice.
        blocks = self._held[FragmentKind.BLOCKS]
        if max(blocks, self._held.total() - blocks) > self._memory_rows:
            self._spill()

    def finish(self) -> BlockRanges:
        """Spills the rest. Each range has about `memory_rows` fragments, or one larger block."""
        self._spill()
        step = self._memory_rows // self._stride
        return BlockRanges(np.unique(np.sort(np.concatenate(self._samples))[step - 1 : -1 : step]))

    def take_runs(self, kind: FragmentKind) -> Shelves:
        """Hands over all fragments of a kind, so that their file goes when the caller is done."""
        return self._runs.pop(kind, None) or Shelves(SCHEMAS[kind], self.folder)

    def _spill(self) -> None:
        blocks = [np.empty(0, np.int64)]
        for kind in super().kinds:
            table = self.take(kind)
            self._runs[kind] = self.take_runs(kind)
            self._runs[kind].put(len(self._samples), table)
            if "block_number" in table.column_names:
                blocks.append(table["block_number"].to_numpy())
        self._samples.append(np.sort(np.concatenate(blocks))[:: self._stride].copy())
        self._spilled_rows += self._held.total()
        self._held.clear()
