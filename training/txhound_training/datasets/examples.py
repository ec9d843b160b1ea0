"""Training examples, which are wallets at the moments when production would score them.

This module also decides how much each example weighs in training.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.models.eligibility import TAKINGS, Minimums, are_eligible, takings_of
from txhound.wallets.layout import FANOUT
from txhound.wallets.tensors import ModelInputs

ABOUT = np.dtype(
    [
        ("address", "V20"),
        ("folder", "i4"),
        ("part", "i4"),
        ("label", "i4"),
        ("activity", "i4"),
        *((name, TAKINGS[name]) for name in TAKINGS.names or ()),
        # For each neighbour, for the ablations: its payments' share of their dealings, and the
        # logarithm of the seconds since their largest payment.
        ("edge_inflow", "f2", FANOUT),
        ("edge_age", "f2", FANOUT),
        ("is_last", "?"),  # its state at its last activity, which need not be a milestone
    ]
)

FRAUD_LAST_SHARE, BENIGN_LAST_SHARE = 0.5, 0.4
"""The share of a wallet's weight that goes to its last activity. Its milestones, where alerts are
raised, share the rest, however many they are."""

UNLABELLED_SHARE = 0.03
"""Unlabelled wallets count as benign, but lightly: a few of them are unreported fraud."""

SIZE_EXPONENT = 0.75
"""Within a class, a folder weighs as its number of wallets to this power. So a small folder, which
may be the only one of its era, has an effect, and a large one still counts for more."""

NEWEST_BOOST = 8.0
"""The folder of the latest period is most like the chain that will be scored. Its labelled
wallets count up to so many times more, but are not raised past half of their class."""

_FOCUS_LOGITS = 0.6


class ExampleLabel(IntEnum):
    """The class of an example's wallet."""

    UNLABELLED = -1
    BENIGN = 0
    FRAUD = 1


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

    def peaks(self, scores: NDArray[np.float64], minimums: Minimums) -> NDArray[np.float64]:
        """Return, for each example, its wallet's highest score when it could alert, or 0."""
        could_alert = ~self.about["is_last"] & are_eligible(self.about, minimums)
        wallets = self.wallet_numbers()
        peak = np.zeros(len(self))
        np.maximum.at(peak, wallets, np.where(could_alert, scores, 0))
        return peak[wallets]


def describe_wallets(about: Records, wallets: Records) -> None:
    """Fill in the columns of ABOUT that come from the wallets' records."""
    about["activity"], takings = wallets["activity"], takings_of(wallets)
    for name in TAKINGS.names or ():
        about[name] = takings[name]
    edges = wallets["neighbours"]
    about["edge_inflow"] = edges["paid_in"] / np.maximum(edges["paid_in"] + edges["paid_out"], 1e-9)
    seconds = wallets["last_time"][:, None].astype(np.float64) - edges["evidence_time"]
    about["edge_age"] = np.log1p(np.maximum(seconds, 0))


def example_weights(examples: Examples, newest_folder: int | None = None) -> NDArray[np.float64]:
    """Return a weight for each example. The classes weigh the same, so 0.5 is even evidence."""
    about, wallets = examples.about, examples.wallet_numbers()
    milestones = np.bincount(wallets, weights=~about["is_last"])[wallets]
    last_share = np.where(examples.is_fraud, FRAUD_LAST_SHARE, BENIGN_LAST_SHARE)
    weights = np.where(
        about["is_last"],
        np.where(milestones > 0, last_share, 1),
        np.where(examples.is_labelled, 1 - last_share, 1) / np.maximum(milestones, 1),
    )
    # A fraud that several folders list is surer for it. Any other wallet is still one wallet.
    addresses = np.unique(about["address"], return_inverse=True)[1]
    weights /= np.where(examples.is_fraud, 1, np.bincount(addresses, weights=weights)[addresses])
    total = weights[examples.is_labelled].sum()
    for folder, label in np.unique(about[["folder", "label"]]).tolist():
        cell = (about["folder"] == folder) & (about["label"] == label)
        share = UNLABELLED_SHARE if label == ExampleLabel.UNLABELLED else 1
        weights[cell] *= share * weights[cell].sum() ** (SIZE_EXPONENT - 1)
    for side in (examples.is_fraud, ~examples.is_fraud):
        newest = side & examples.is_labelled & (about["folder"] == newest_folder)
        if newest.any():
            others = weights[side & examples.is_labelled & ~newest].sum()
            weights[newest] *= np.clip(others / weights[newest].sum(), 1, NEWEST_BOOST)
        weights[side] *= total / 2 / weights[side].sum()
    return weights


def focused(
    examples: Examples,
    weights: NDArray[np.float64],
    logits: NDArray[np.float64],
    minimums: Minimums,
) -> NDArray[np.float64]:
    """Move each labelled wallet's weight to the milestones where it is nearest to an alert.

    One alert is all that it takes, rightly or wrongly. A fraud's other milestones, such as those
    before its first victim, would only teach that ordinary use is fraud.
    """
    about, wallets = examples.about, examples.wallet_numbers()
    rows = examples.is_labelled & ~about["is_last"]
    # Far below any logit, so that these count only in a wallet that has no others.
    nearness = np.where(are_eligible(about, minimums), logits, logits - 50)[rows]
    shares, wallets = np.exp(nearness / _FOCUS_LOGITS), wallets[rows]
    moved = weights.copy()
    moved[rows] = shares / np.bincount(wallets, shares)[wallets]
    moved[rows] *= np.bincount(wallets, weights[rows])[wallets]
    return moved
