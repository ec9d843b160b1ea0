"""Measures drift: how far a model's scores and features on one chain are from a reference.

The measure is the population stability index (PSI) of two histograms with the same bins.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records, concatenate_records
from txhound.chain.networks import Chain
from txhound.models.manifest import Histogram, Manifest, Reference, TokenModel
from txhound.tokens.features import Roles, token_values
from txhound.wallets.features import feature_matrix

# Even in logit, since most scores crowd at 0 and the ones that matter at 1.
SCORE_EDGES: tuple[float, ...] = tuple((1 / (1 + np.exp(-np.arange(-6, 7, 1.5)))).tolist())
_DECILES = np.arange(1, 10) / 10
# Enough that chance alone gives a PSI of about 0.01.
_SAMPLES_PER_WINDOW = 2000


def binned(values: NDArray[np.floating], edges: Sequence[float]) -> NDArray[np.intp]:
    """Count the values up to and including each edge, and then those above the last."""
    return np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)


def psi(reference_counts: Sequence[int], counts: Sequence[int]) -> float:
    """Return the population stability index of two histograms with the same bins."""
    before, after = _shares(reference_counts), _shares(counts)
    return float((after - before) @ np.log(after / before))


def _shares(counts: Sequence[int]) -> NDArray[np.float64]:
    """Return each bin's share. Half a count is added, so that an empty bin gives no infinity."""
    smoothed = np.array(counts, np.float64) + 0.5
    return np.asarray(smoothed / smoothed.sum())


class ModelKind(StrEnum):
    """Whether a model scores wallets or tokens. Users know the token model as "contract"."""

    WALLET = "wallet"
    CONTRACT = "contract"

    @property
    def detector(self) -> str:
        return f"{self}-model"

    def features(self, records: Records, names: Sequence[str]) -> NDArray[np.float32]:
        """Compute the named features of wallet or token records, in their own units."""
        if self is ModelKind.WALLET:
            return feature_matrix(records, names)
        # A ratio of token amounts can pass single precision's range.
        limit = np.finfo(np.float32).max
        return token_values(Roles(records), names).clip(-limit, limit).astype(np.float32)


def models_of(manifest: Manifest) -> dict[ModelKind, Manifest | TokenModel]:
    """Return the description of each kind of model that the bundle has."""
    contracts = {ModelKind.CONTRACT: manifest.contracts} if manifest.contracts else {}
    return {ModelKind.WALLET: manifest, **contracts}


@dataclass(frozen=True)
class DriftMeasure:
    """The PSI of the scores, and that of each feature."""

    scores: float
    features: dict[str, float]


@dataclass(frozen=True)
class ScoreSample:
    """Scores with their features, which can become a reference or be compared with one."""

    names: Sequence[str]
    features: NDArray[np.float32]
    """[scores, names]"""
    scores: NDArray[np.float64]

    def as_reference(self, chain: Chain) -> Reference:
        features = {
            name: _histogram(values, _edges(values)) for name, values in self._columns().items()
        }
        return Reference(chain, _histogram(self.scores, SCORE_EDGES), features)

    def shift_from(self, reference: Reference) -> DriftMeasure:
        features = {
            name: _psi_from(reference.features[name], values)
            for name, values in self._columns().items()
            if name in reference.features
        }
        return DriftMeasure(_psi_from(reference.scores, self.scores), features)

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


def _psi_from(reference: Histogram, values: NDArray[np.floating]) -> float:
    return psi(reference.counts, _histogram(values, reference.edges).counts)


class DriftWindows:
    """Measures the drift of each consecutive window of one model's scores on one chain."""

    def __init__(
        self, kind: ModelKind, model: Manifest | TokenModel, chain: Chain, window_scores: int
    ) -> None:
        self._kind, self._names, self._chain = kind, model.feature_names, chain
        stored = model.reference
        self._reference = stored if stored and stored.chain == chain else None
        self.has_stored_reference = self._reference is not None
        """If False, the first window becomes the reference."""
        self._window_scores = window_scores
        self._stride = max(1, window_scores // _SAMPLES_PER_WINDOW)
        self._seen = 0
        self._records: list[Records] = []
        self._scores: list[NDArray[np.float64]] = []

    def add(
        self, records: Records, rows: NDArray[np.integer], scores: NDArray[np.float64]
    ) -> DriftMeasure | None:
        """Add the scores of these rows of `records`, and return the drift if a window is full."""
        # Only a sample is copied, and its features are computed once a window.
        sampled = slice(-self._seen % self._stride, None, self._stride)
        self._seen += len(scores)
        if len(rows[sampled]):
            self._records.append(records.take(rows[sampled]))
            self._scores.append(scores[sampled].copy())
        if self._seen < self._window_scores:
            return None
        window = concatenate_records(self._records, records.dtype)
        features = self._kind.features(window, self._names)
        sample = ScoreSample(self._names, features, np.concatenate(self._scores))
        self._seen, self._records, self._scores = 0, [], []
        if self._reference:
            return sample.shift_from(self._reference)
        self._reference = sample.as_reference(self._chain)
        return None
