"""Training examples, which are wallets at the moments when production would score them.

This module also decides how much each example weighs in training.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.wallets.tensors import ModelInputs


class ExampleLabel(IntEnum):
    """The class of an example's wallet."""

    UNLABELLED = -1
    BENIGN = 0
    FRAUD = 1


ABOUT = np.dtype(
    [
        ("address", "V20"),
        ("folder", "i4"),
        ("part", "i4"),
        ("label", "i4"),
        ("activity", "i4"),
        ("received", "f8"),
        ("is_last", "?"),  # its state at its last activity, which need not be a milestone
    ]
)


@dataclass(frozen=True)
class Examples:
    """Model inputs, and in `about` a row of metadata for each: its wallet, label and moment."""

    inputs: ModelInputs
    about: NDArray[np.void]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        inputs = ModelInputs.joined([part.inputs for part in parts])
        return cls(inputs, np.concatenate([part.about for part in parts]))

    def __len__(self) -> int:
        return len(self.about)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        return type(self)(self.inputs.take(rows), self.about[rows])

    @property
    def is_fraud(self) -> NDArray[np.bool_]:
        return np.asarray(self.about["label"] == ExampleLabel.FRAUD)

    @property
    def is_labelled(self) -> NDArray[np.bool_]:
        return np.asarray(self.about["label"] != ExampleLabel.UNLABELLED)

    def wallet_numbers(self) -> NDArray[np.intp]:
        """Return a number for each example, the same for all of one wallet in one folder."""
        return np.unique(self.about[["folder", "address"]], return_inverse=True)[1]

    def one_per_wallet(self) -> NDArray[np.intp]:
        """Return the row of each wallet's first example."""
        return np.unique(self.wallet_numbers(), return_index=True)[1]

    def peaks(self, scores: NDArray[np.float64], least_received: float) -> NDArray[np.float64]:
        """Return, for each example, its wallet's highest score when it could alert, or 0."""
        could_alert = ~self.about["is_last"] & (self.about["received"] >= least_received)
        wallets = self.wallet_numbers()
        peak = np.zeros(len(self))
        np.maximum.at(peak, wallets, np.where(could_alert, scores, 0))
        return peak[wallets]
