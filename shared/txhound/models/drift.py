"""Drift in a stream: each window of one model's scores on one chain, against a reference.

Some scores with their features: made into a reference, or held against one.

The population stability index (PSI) of two histograms with the same bins.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records, concatenate_records
from txhound.chain.networks import Chain
from txhound.models.manifest import Histogram, Manifest, Reference, TokenModel
from txhound.tokens.features import token_values
from txhound.tokens.roles import Roles
from txhound.wallets.features import feature_matrix

# Even in logit, since most scores crowd at 0 and the ones that matter at 1.
SCORE_EDGES: tuple[float, ...] = tuple((1 / (1 + np.exp(-np.arange(-6, 7, 1.5)))).tolist())


def binned(values: NDArray[np.floating], edges: Sequence[float]) -> NDArray[np.intp]:
    """How many are up to and including each edge, and above the last."""
    return np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)


def psi(then: Sequence[int], now: Sequence[int]) -> float:
    before, after = _shares(then), _shares(now)
    return float((after - before) @ np.log(after / before))


def _shares(counts: Sequence[int]) -> NDArray[np.float64]:
    """Half a count in each bin keeps an empty one from giving infinity."""
    smoothed = np.array(counts, np.float64) + 0.5
    return np.asarray(smoothed / smoothed.sum())


_DECILES = np.arange(1, 10) / 10


class ModelKind(StrEnum):
    WALLET = "wallet"
    CONTRACT = "contract"

    @property
    def detector(self) -> str:
        return f"{self}-model"

    def features(self, records: Records, names: Sequence[str]) -> NDArray[np.float32]:
        if self is ModelKind.WALLET:
            return feature_matrix(records, names)
        # A ratio of token amounts can pass single precision's range.
        most = np.finfo(np.float32).max
        return token_values(Roles(records), names).clip(-most, most).astype(np.float32)


def models_of(manifest: Manifest) -> dict[ModelKind, Manifest | TokenModel]:
    contracts = {ModelKind.CONTRACT: manifest.contracts} if manifest.contracts else {}
    return {ModelKind.WALLET: manifest, **contracts}


@dataclass(frozen=True)
class DriftMeasure:
    """Each figure is a PSI."""

    scores: float
    features: dict[str, float]


@dataclass(frozen=True)
class ScoreSample:
    names: Sequence[str]
    features: NDArray[np.float32]
    """[scores, names]"""
    scores: NDArray[np.float64]

    def as_reference(self, chain: Chain) -> Reference:
        features = {name: _histogram(v, _edges(v)) for name, v in self._columns().items()}
        return Reference(chain, _histogram(self.scores, SCORE_EDGES), features)

    def shift_from(self, reference: Reference) -> DriftMeasure:
        features = {
            name: _psi(reference.features[name], values)
            for name, values in self._columns().items()
            if name in reference.features
        }
        return DriftMeasure(_psi(reference.scores, self.scores), features)

    def _columns(self) -> dict[str, NDArray[np.float32]]:
        return dict(zip(self.names, self.features.T, strict=True))


def _edges(values: NDArray[np.float32]) -> tuple[float, ...]:
    known = values[np.isfinite(values)]
    if not len(known):
        return ()
    deciles = np.quantile(known, _DECILES, method="inverted_cdf").astype(np.float32)
    edges, repeats = np.unique(deciles, return_counts=True)
    # A common value gets a bin to itself, or a share that fell from 1 would never leave its bin.
    below = np.nextafter(edges[(repeats > 1) & (edges != 0)], np.float32(-np.inf))
    return tuple(np.union1d(edges, below).tolist())


def _histogram(values: NDArray[np.floating], edges: tuple[float, ...]) -> Histogram:
    undefined = np.isnan(values)
    return Histogram(edges, (*binned(values[~undefined], edges).tolist(), int(undefined.sum())))


def _psi(then: Histogram, values: NDArray[np.floating]) -> float:
    return psi(then.counts, _histogram(values, then.edges).counts)


# Enough that chance alone gives a PSI of about 0.01.
_SAMPLED = 2000


class DriftWindows:
    """Copies out a few records as they pass, and computes their features once a window."""

    def __init__(
        self, kind: ModelKind, model: Manifest | TokenModel, chain: Chain, window_scores: int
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
    ) -> DriftMeasure | None:
        """`scores` are of those `rows` of `records`. Gives a result when a window is full."""
        sampled = slice(-self._seen % self._stride, None, self._stride)
        self._seen += len(scores)
        if len(rows[sampled]):
            self._records.append(records.take(rows[sampled]))
            self._scores.append(scores[sampled].copy())
        if self._seen < self._window_scores:
            return None
        features = self._kind.features(
            concatenate_records(self._records, records.dtype), self._names
        )
        sample = ScoreSample(self._names, features, np.concatenate(self._scores))
        self._seen, self._records, self._scores = 0, [], []
        if self._reference:
            return sample.shift_from(self._reference)
        self._reference = sample.as_reference(self._chain)
        return None
