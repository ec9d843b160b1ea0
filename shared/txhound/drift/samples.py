"""Some scores with their features: made into a reference, or held against one."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from txhound.bundles.manifest import ContractModel, Histogram, Manifest, Reference
from txhound.chain.networks import Chain
from txhound.contracts.catalog import token_values
from txhound.contracts.roles import Roles
from txhound.drift.stability import SCORE_EDGES, binned, psi
from txhound.features.catalog import feature_matrix
from txhound.features.layout import Records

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


def models_of(manifest: Manifest) -> dict[ModelKind, Manifest | ContractModel]:
    contracts = {ModelKind.CONTRACT: manifest.contracts} if manifest.contracts else {}
    return {ModelKind.WALLET: manifest, **contracts}


@dataclass(frozen=True)
class Shift:
    """Each figure is a PSI."""

    scores: float
    features: dict[str, float]


@dataclass(frozen=True)
class Sample:
    names: Sequence[str]
    features: NDArray[np.float32]
    """[scores, names]"""
    scores: NDArray[np.float64]

    def as_reference(self, chain: Chain) -> Reference:
        features = {name: _histogram(v, _edges(v)) for name, v in self._columns().items()}
        return Reference(chain, _histogram(self.scores, SCORE_EDGES), features)

    def shift_from(self, reference: Reference) -> Shift:
        features = {
            name: _psi(reference.features[name], values)
            for name, values in self._columns().items()
            if name in reference.features
        }
        return Shift(_psi(reference.scores, self.scores), features)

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
