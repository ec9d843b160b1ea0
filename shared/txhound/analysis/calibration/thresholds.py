"""Keeps each address's highest scores, and finds the thresholds that spend a budget of findings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from txhound.chain.columns import Records
from txhound.models.drift import ModelKind, ScoreSample

_MAX_SAMPLED = 50_000


@dataclass(frozen=True)
class PeakScores:
    """Each address's highest score in the warm-up, and in the whole replay."""

    in_warm_up: NDArray[np.float64]
    overall: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.overall)

    def findings(self, threshold: float) -> int:
        """Count the addresses that first reach the threshold after the warm-up."""
        return int(self._findings(threshold))

    def threshold_for(self, max_findings: int, floor: float) -> float:
        """Return the lowest threshold that keeps within `max_findings`, as all higher ones do.

        It is 1 if there is none. A tie is never split, so some of the budget can be left unspent.
        """
        levels = np.unique(np.r_[self.in_warm_up, self.overall, floor, 1])
        levels = levels[levels >= floor]
        (too_many,) = np.nonzero(self._findings(levels) > max_findings)
        if not len(too_many):
            return floor
        # Halfway to the next score, so that a device that rounds otherwise flags the same addresses.
        between = levels[too_many[-1] :][:2]
        return min(max(float(between.mean()), math.nextafter(between[0], 2)), 1)

    def _findings(self, thresholds: ArrayLike) -> NDArray[np.intp]:
        levels = np.asarray(thresholds)
        below_in_warm_up = np.searchsorted(np.sort(self.in_warm_up), levels)
        return np.asarray(below_in_warm_up - np.searchsorted(np.sort(self.overall), levels))


class ScoreRecorder:
    """Records one model's scores in a replay. It grows only with the addresses that could alert."""

    def __init__(self, kind: ModelKind, feature_names: Sequence[str]) -> None:
        self._kind, self._names = kind, feature_names
        self._highs: dict[bytes, list[tuple[int, float]]] = {}
        """The block and score of each new high of an address."""
        features = ("features", "f4", (len(feature_names),))
        self._sampled = np.empty(0, [("block", "i8"), ("score", "f8"), features])
        self._seen, self._stride = 0, 1

    def add_eligible(self, address: bytes, block: int, score: float) -> None:
        """Record the score of an address that only the threshold could keep from alerting."""
        highs = self._highs.setdefault(address, [])
        if score > (highs[-1][1] if highs else 0):
            highs.append((block, score))

    def add_to_sample(self, records: Records, scores: NDArray[np.float64]) -> None:
        """Keep every nth of all that a stream's scorer would see, and double n when full."""
        rows = slice(-self._seen % self._stride, None, self._stride)
        self._seen += len(records)
        if len(kept := records[rows]):
            added = np.empty(len(kept), self._sampled.dtype)
            added["block"], added["score"] = kept["last_block"], scores[rows]
            added["features"] = self._kind.features(kept, self._names)
            self._sampled = np.concatenate([self._sampled, added])
        while len(self._sampled) > _MAX_SAMPLED:
            self._sampled, self._stride = self._sampled[::2], 2 * self._stride

    def peaks(self, first_block: int) -> PeakScores:
        """Return the highest scores, for a warm-up that ends before `first_block`."""
        in_warm_up, overall = [], []
        for highs in filter(None, self._highs.values()):
            earlier = (score for block, score in highs if block < first_block)
            in_warm_up.append(max(earlier, default=0))
            overall.append(highs[-1][1])
        return PeakScores(np.array(in_warm_up, np.float64), np.array(overall))

    def sample(self, first_block: int) -> ScoreSample:
        """Return the sampled features and scores from `first_block` on."""
        kept = self._sampled[self._sampled["block"] >= first_block]
        return ScoreSample(self._names, kept["features"], kept["score"])


def choose_thresholds(
    findings: int,
    contract_share: float,
    peaks: Mapping[ModelKind, PeakScores],
    floors: Mapping[ModelKind, float],
) -> dict[ModelKind, float]:
    """Share `findings` among the models in `peaks`. What one leaves unspent goes to the other."""
    spent = dict.fromkeys(ModelKind, 0)
    if ModelKind.WALLET in peaks:
        spent[ModelKind.WALLET] = findings - math.floor(findings * contract_share)
    thresholds = {}
    for kind in (ModelKind.CONTRACT, ModelKind.WALLET, ModelKind.CONTRACT):
        if kind in peaks:
            left = findings - sum(count for other, count in spent.items() if other is not kind)
            thresholds[kind] = peaks[kind].threshold_for(left, floors[kind])
            spent[kind] = peaks[kind].findings(thresholds[kind])
    return {kind: thresholds[kind] for kind in peaks}
