"""The block time that a replay covers. A gap in its blocks is no time in which nothing happened."""

import numpy as np
from numpy.typing import NDArray

_MIN_GAP_SECONDS = 600
# A sparse history has long pauses that are no gaps, so a gap must also stand out from the rest.
_GAP_OVER_MEDIAN = 50


class Coverage:
    """Of at least one block."""

    def __init__(self, blocks: NDArray[np.int64], times: NDArray[np.int64]) -> None:
        self.blocks, self.times = blocks, times
        pauses, steps = np.diff(times).clip(0), np.diff(blocks)
        usual = float(np.median(pauses)) if len(pauses) else 0
        is_gap = (steps > 1) & (pauses > max(_MIN_GAP_SECONDS, _GAP_OVER_MEDIAN * usual))
        self.gaps, self.gap_seconds = int(is_gap.sum()), int(pauses[is_gap].sum())
        self.share_of_blocks = len(blocks) / (1 + int(np.where(is_gap, 1, steps).sum()))
        """Outside the gaps, those that have any record."""
        self._elapsed = np.r_[0, np.where(is_gap, 0, pauses).cumsum()]

    @property
    def seconds(self) -> int:
        return int(self._elapsed[-1])

    def block_at(self, seconds: float) -> int:
        """The first that is so far into the covered time, which must reach that far."""
        return int(self.blocks[np.searchsorted(self._elapsed, seconds)])
