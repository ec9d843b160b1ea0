"""Decides which wallets can alert whatever their score, and how severe an alert is.

Serving and training both go through this, so that a threshold is set for the wallets it will meet.
"""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.models.manifest import Manifest
from txhound.wallets.tensors import coin_factors

OLD_NONCE = 100
"""A wallet that signed this many transactions unseen is old, and what was seen says little."""
_MEDIUM_PAYERS = 3
"""The fewest payers for Medium. With fewer, its own owner may be filling and emptying a wallet."""
_MAX_OVERSPENT = 1.5
"""The highest ratio of paid out to received for Medium. A higher one shows unseen income."""
_MAX_AVERAGED = 100
"""The largest divisor in the usual payment, so that a thief's own small payments cannot zero it."""

TAKINGS = np.dtype(
    [("received", "f8"), ("usual_payment", "f8"), ("may_be_medium", "?"), ("is_old", "?")]
)


class Minimums(Protocol):
    """What a manifest or a recipe asks of a wallet's takings, in coins."""

    @property
    def least_received(self) -> float: ...
    @property
    def least_payment(self) -> float: ...


def takings_of(wallets: Records, coin_dollars: float = 0) -> Records:
    """Return the TAKINGS of each wallet, in coins that are worth `coin_dollars`.

    The usual payment is the mean of all but the largest, which is often the wallet's own funding.
    """
    incoming, takings = wallets["incoming"], np.empty(len(wallets), TAKINGS)
    total, count = incoming["total"], incoming["count"]
    others = np.maximum(total - incoming["largest"], 0) / np.clip(count - 1, 1, _MAX_AVERAGED)
    factors = coin_factors(wallets, coin_dollars)
    takings["received"] = factors * total
    takings["usual_payment"] = factors * np.where(count > 1, others, total)
    takings["is_old"] = wallets["unseen_signed"] >= OLD_NONCE
    is_accounted_for = wallets["outgoing"]["total"] <= _MAX_OVERSPENT * total
    takings["may_be_medium"] = is_accounted_for & (incoming["peers"] >= _MEDIUM_PAYERS)
    return takings


def are_eligible(takings: Records, minimums: Minimums) -> NDArray[np.bool_]:
    """Select the rows of TAKINGS, or of records with its fields, that can alert."""
    is_enough = takings["received"] >= minimums.least_received
    is_large = takings["usual_payment"] >= minimums.least_payment
    return np.asarray(is_enough & is_large & ~takings["is_old"])


def can_alert(wallets: Records, manifest: Manifest) -> NDArray[np.bool_]:
    """Select the wallets that can alert, so that the rest need no scoring."""
    return are_eligible(takings_of(wallets, manifest.coin_dollars), manifest)


def are_medium(
    takings: Records, scores: NDArray[np.float64], manifest: Manifest
) -> NDArray[np.bool_]:
    """Select the flagged wallets whose evidence is enough for Medium. The others are Low."""
    if manifest.medium_threshold is None:
        return np.ones(len(scores), np.bool_)
    return np.asarray((scores >= manifest.medium_threshold) & takings["may_be_medium"])
