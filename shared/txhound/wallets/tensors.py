"""A wallet's features and two-hop neighbourhood, as the fixed-size tensors that the models read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.wallets.features import WALLET_FEATURES, Unit, feature_matrix
from txhound.wallets.layout import FANOUT
from txhound.wallets.neighbours import COIN_RESOLUTION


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
    def of(cls, wallets: Records, feature_names: Sequence[str]) -> Self:
        neighbours = wallets["neighbours"]
        turnover = wallets["incoming"]["total"] + wallets["outgoing"]["total"]
        weight = np.zeros((len(wallets), FANOUT), np.float32)
        volume = neighbours["paid_in"] + neighbours["paid_out"]
        np.divide(volume, turnover[:, None], out=weight, where=volume > 0)
        return cls(
            features=feature_matrix(wallets, feature_names),
            neighbour_weight=weight,
            neighbour_profile=np.ascontiguousarray(neighbours["profile"]),
            second_hop_weight=np.ascontiguousarray(neighbours["second_hop_weight"]),
            second_hop_profile=np.ascontiguousarray(neighbours["second_hop"]),
        )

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
    in_coins = [WALLET_FEATURES[name].unit is Unit.COINS for name in feature_names]
    return np.where(in_coins, COIN_RESOLUTION, 1.0).astype(np.float32)
