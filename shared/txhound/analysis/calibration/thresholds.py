"""From the highest score of each address to the thresholds that spend a budget of findings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from txhound.models.drift import ModelKind


@dataclass(frozen=True)
class Peaks:
    """Each address's highest score in the warm-up, and in the whole replay."""

    in_warm_up: NDArray[np.float64]
    overall: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.overall)

    def findings(self, threshold: float) -> int:
        """An address that passed the threshold in the warm-up is no news after it."""
        return int(self._findings(threshold))

    def threshold_for(self, most: int, floor: float) -> float:
        """The lowest from which on up there are at most so many findings. 1 if there is none.

        A tie is never split, so it can leave some of the budget unspent.
        """
        levels = np.unique(np.r_[self.in_warm_up, self.overall, floor, 1])
        levels = levels[levels >= floor]
        (too_many,) = np.nonzero(self._findings(levels) > most)
        if not len(too_many):
            return floor
        # Halfway, so that a device that rounds otherwise flags the same addresses.
        between = levels[too_many[-1] :][:2]
        return min(max(float(between.mean()), math.nextafter(between[0], 2)), 1)

    def _findings(self, thresholds: ArrayLike) -> NDArray[np.intp]:
        levels = np.asarray(thresholds)
        quiet_before = np.searchsorted(np.sort(self.in_warm_up), levels)
        return np.asarray(quiet_before - np.searchsorted(np.sort(self.overall), levels))


def spend(
    findings: int,
    contract_share: float,
    peaks: Mapping[ModelKind, Peaks],
    floors: Mapping[ModelKind, float],
) -> dict[ModelKind, float]:
    """The threshold of each kind in `peaks`. What one kind leaves unspent goes to the other."""
    spent = dict.fromkeys(ModelKind, 0)
    spent[ModelKind.WALLET] = findings - math.floor(findings * contract_share)
    if ModelKind.WALLET not in peaks:
        spent[ModelKind.WALLET] = 0
    thresholds = {}
    for kind in (ModelKind.CONTRACT, ModelKind.WALLET, ModelKind.CONTRACT):
        if kind in peaks:
            left = findings - sum(count for other, count in spent.items() if other is not kind)
            thresholds[kind] = peaks[kind].threshold_for(left, floors[kind])
            spent[kind] = peaks[kind].findings(thresholds[kind])
    return {kind: thresholds[kind] for kind in peaks}
