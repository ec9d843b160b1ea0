"""What calibration keeps of one model's scores as a replay passes."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from txhound.analysis.calibration.thresholds import Peaks
from txhound.chain.columns import Records
from txhound.models.drift import ModelKind, ScoreSample

_MAX_SAMPLED = 50_000


class Survey:
    """Its memory grows with the addresses that could alert, and with nothing else."""

    def __init__(self, kind: ModelKind, feature_names: Sequence[str]) -> None:
        self._kind, self._names = kind, feature_names
        self._highs: dict[bytes, list[tuple[int, float]]] = {}
        features = ("features", "f4", (len(feature_names),))
        self._sampled = np.empty(0, [("block", "i8"), ("score", "f8"), features])
        self._seen, self._stride = 0, 1

    def add_eligible(self, scored: Iterable[tuple[bytes, int, float]]) -> None:
        """The address, block and score of each that only the threshold keeps from alerting."""
        for address, block, score in scored:
            highs = self._highs.setdefault(address, [])
            if score > (highs[-1][1] if highs else 0):
                highs.append((block, score))

    def add_scored(self, records: Records, scores: NDArray[np.float64]) -> None:
        """All that a stream's scorer would see. It keeps every nth, and doubles n when full."""
        rows = slice(-self._seen % self._stride, None, self._stride)
        self._seen += len(records)
        if len(kept := records[rows]):
            added = np.empty(len(kept), self._sampled.dtype)
            added["block"], added["score"] = kept["last_block"], scores[rows]
            added["features"] = self._kind.features(kept, self._names)
            self._sampled = np.concatenate([self._sampled, added])
        while len(self._sampled) > _MAX_SAMPLED:
            self._sampled, self._stride = self._sampled[::2], 2 * self._stride

    def peaks(self, first_block: int) -> Peaks:
        every = [highs for highs in self._highs.values() if highs]
        earlier = [max((s for block, s in h if block < first_block), default=0) for h in every]
        return Peaks(np.array(earlier, np.float64), np.array([highs[-1][1] for highs in every]))

    def sample(self, first_block: int) -> ScoreSample:
        kept = self._sampled[self._sampled["block"] >= first_block]
        return ScoreSample(self._names, kept["features"], kept["score"])
