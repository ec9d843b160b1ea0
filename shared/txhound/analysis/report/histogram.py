"""Counts over time, in calendar bins that suit any span from one block to many years."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_BINS = 100


@dataclass(frozen=True)
class BinSize:
    """The width of a bin, as a number of one of NumPy's datetime units."""

    size: int
    unit: str
    name: str

    def bin_number(self, timestamp: int) -> int:
        """Bins are numbered from 1970, so they start on round times."""
        units = np.datetime64(timestamp, "s").astype(f"datetime64[{self.unit}]").astype(np.int64)
        return int(units) // self.size

    def starts(self, first_bin: int, bins: int) -> NDArray[np.datetime64]:
        units = np.arange(first_bin, first_bin + bins) * self.size
        return units.astype(f"datetime64[{self.unit}]")


# Bins under a minute hold one Ethereum block each. Other widths would make a steady chain ripple.
_STEPS = (
    BinSize(12, "s", "12 seconds"),
    BinSize(1, "m", "minute"),
    BinSize(5, "m", "5 minutes"),
    BinSize(15, "m", "15 minutes"),
    BinSize(60, "m", "hour"),
    BinSize(180, "m", "3 hours"),
    BinSize(720, "m", "12 hours"),
    BinSize(1, "D", "day"),
    BinSize(7, "D", "week"),
    BinSize(1, "M", "month"),
    BinSize(3, "M", "quarter"),
    BinSize(1, "Y", "year"),
)


@dataclass(frozen=True)
class TimeBins:
    step: BinSize
    first_bin: int
    bins: int

    @classmethod
    def covering(cls, first_timestamp: int, last_timestamp: int) -> Self:
        for step in _STEPS:
            first_bin = step.bin_number(first_timestamp)
            bins = step.bin_number(last_timestamp) - first_bin + 1
            if bins <= _MAX_BINS:
                break
        return cls(step, first_bin, bins)

    def labels(self) -> list[str]:
        """When each bin starts in UTC, no more precisely than its width calls for."""
        return [str(start).replace("T", " ") for start in self._starts()]

    def count(self, timestamps: ArrayLike) -> tuple[int, ...]:
        """A time outside the bins is counted in the nearest, so none is lost."""
        boundaries = self._starts()[1:].astype("datetime64[s]").astype(np.int64)
        places = np.searchsorted(boundaries, timestamps, side="right")
        return tuple(np.bincount(places, minlength=self.bins).tolist())

    def _starts(self) -> NDArray[np.datetime64]:
        return self.step.starts(self.first_bin, self.bins)
