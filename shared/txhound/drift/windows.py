"""Drift in a stream: each window of one model's scores on one chain, against a reference."""

import numpy as np
from numpy.typing import NDArray

from txhound.bundles.manifest import ContractModel, Manifest
from txhound.chain.networks import Chain
from txhound.drift.samples import ModelKind, Sample, Shift
from txhound.features.layout import Records, joined

# Enough that chance alone gives a PSI of about 0.01.
_SAMPLED = 2000


class Windows:
    """Copies out a few records as they pass, and computes their features once a window."""

    def __init__(
        self, kind: ModelKind, model: Manifest | ContractModel, chain: Chain, window_scores: int
    ) -> None:
        self._kind, self._names, self._chain = kind, model.feature_names, chain
        stored = model.reference
        self._reference = stored if stored and stored.chain is chain else None
        self.has_stored_reference = self._reference is not None
        """Otherwise the first window becomes the reference."""
        self._window_scores = window_scores
        self._stride = max(1, window_scores // _SAMPLED)
        self._seen = 0
        self._records: list[Records] = []
        self._scores: list[NDArray[np.float64]] = []

    def add(
        self, records: Records, rows: NDArray[np.integer], scores: NDArray[np.float64]
    ) -> Shift | None:
        """`scores` are of those `rows` of `records`. Gives a result when a window is full."""
        sampled = slice(-self._seen % self._stride, None, self._stride)
        self._seen += len(scores)
        if len(rows[sampled]):
            self._records.append(records.take(rows[sampled]))
            self._scores.append(scores[sampled].copy())
        if self._seen < self._window_scores:
            return None
        features = self._kind.features(joined(self._records, records.dtype), self._names)
        sample = Sample(self._names, features, np.concatenate(self._scores))
        self._seen, self._records, self._scores = 0, [], []
        if self._reference:
            return sample.shift_from(self._reference)
        self._reference = sample.as_reference(self._chain)
        return None
