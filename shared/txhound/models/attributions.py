"""Why the trees scored a wallet as they did: each split's change in expected logit (Saabas)."""

import io
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

# Bounds the [wallets, trees] arrays of one pass.
_WALLETS_PER_PASS = 256


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one table. A leaf is its own left and right child."""

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float32]
    """Values below it go left."""
    missing_left: NDArray[np.bool_]
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    expected: NDArray[np.float32]
    """A leaf's logit, or the mean logit of the training rows that reached a split."""

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False))

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez_compressed(content, **asdict(self))
        return content.getvalue()

    def attributions(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        """Shaped like `features`. A row sums to its logit less the logit expected of any row."""
        credit = np.zeros(features.shape)
        for start in range(0, len(features), _WALLETS_PER_PASS):
            rows = slice(start, start + _WALLETS_PER_PASS)
            self._walk(features[rows].ravel(), credit[rows].reshape(-1), features.shape[1])
        return credit

    def _walk(self, values: NDArray[np.float32], credit: NDArray[np.float64], width: int) -> None:
        row_starts = np.arange(0, len(values), width).repeat(len(self.roots))
        nodes = np.tile(self.roots, len(values) // width)
        while len(nodes):
            cells = row_starts + self.feature[nodes]
            value = values[cells]
            go_left = (value < self.threshold[nodes]) | (np.isnan(value) & self.missing_left[nodes])
            children = np.where(go_left, self.left[nodes], self.right[nodes])
            credit += np.bincount(
                cells, self.expected[children] - self.expected[nodes], len(credit)
            )
            descending = children > nodes
            nodes, row_starts = children[descending], row_starts[descending]
