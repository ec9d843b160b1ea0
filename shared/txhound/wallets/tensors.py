"""A wallet's features and two-hop neighbourhood, as the fixed-size tensors that the models read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.wallets.features import WALLET_FEATURES, Unit, feature_matrix
from txhound.wallets.layout import COIN_RESOLUTION, FANOUT, PROFILE


@dataclass(frozen=True)
class ModelInputs:
    """The wallet models' inputs, a row per wallet. The field names are the ONNX input names."""

    features: NDArray[np.float32]
    """[wallets, features], in natural units, NaN where undefined."""
    neighbour_weight: NDArray[np.float32]
    """[wallets, FANOUT]: each neighbour's share of the wallet's turnover; 0 for an empty slot."""
    neighbour_profile: NDArray[np.float32]
    """[wallets, FANOUT, PROFILE], on the logarithmic scale of `resolutions`."""
    second_hop_weight: NDArray[np.float32]
    """[wallets, FANOUT]: the share of the neighbour's turnover that its own list covers."""
    second_hop_profile: NDArray[np.float32]
    """[wallets, FANOUT, PROFILE]: the weighted mean profile of that list."""

    @classmethod
    def of(cls, wallets: Records, feature_names: Sequence[str], coin_dollars: float = 0) -> Self:
        """With `coin_dollars`, amounts are in coins of that price, whatever the wallets' chain."""
        neighbours = wallets["neighbours"]
        turnover = wallets["incoming"]["total"] + wallets["outgoing"]["total"]
        weight = np.zeros((len(wallets), FANOUT), np.float32)
        volume = neighbours["paid_in"] + neighbours["paid_out"]
        np.divide(volume, turnover[:, None], out=weight, where=volume > 0)
        inputs = cls(
            features=feature_matrix(wallets, feature_names),
            neighbour_weight=weight,
            neighbour_profile=neighbours["profile"].copy(),
            second_hop_weight=np.ascontiguousarray(neighbours["second_hop_weight"]),
            second_hop_profile=neighbours["second_hop"].copy(),
        )
        factors = coin_factors(wallets, coin_dollars).astype(np.float32)
        if len(rows := np.flatnonzero(factors != 1)):
            columns = np.flatnonzero(_are_in_coins(feature_names))
            inputs.features[np.ix_(rows, columns)] *= factors[rows, None]
            cells = np.ix_(rows, np.arange(FANOUT), np.flatnonzero(_are_in_coins(PROFILE)))
            for profiles in (inputs.neighbour_profile, inputs.second_hop_profile):
                profiles[cells] = np.log1p(np.expm1(profiles[cells]) * factors[rows, None, None])
        return inputs

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.arrays().values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.features)

    def arrays(self) -> dict[str, NDArray[np.float32]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        return type(self)(*(array[rows] for array in self.arrays().values()))


def resolutions(feature_names: Sequence[str]) -> NDArray[np.float32]:
    """Return each feature's resolution r. Its log scale is log1p(value / r), or 0 for NaN."""
    return np.where(_are_in_coins(feature_names), COIN_RESOLUTION, 1.0).astype(np.float32)


def coin_factors(wallets: Records, coin_dollars: float) -> NDArray[np.float64]:
    """Return how many coins of this price each wallet's coin is worth, or 1 if not known."""
    own = wallets["coin_dollars"].astype(np.float64)
    return np.where(own * coin_dollars > 0, own / np.float32(coin_dollars or 1), 1)


def _are_in_coins(feature_names: Sequence[str]) -> NDArray[np.bool_]:
    return np.array([WALLET_FEATURES[name].unit is Unit.COINS for name in feature_names])
