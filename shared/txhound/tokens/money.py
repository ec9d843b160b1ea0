"""Finds the money that changed hands with a token: what its holders paid for it, and were paid."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from txhound.chain.amounts import format_dollars
from txhound.chain.columns import Records, is_nonzero
from txhound.chain.decoded import DecodedBatch
from txhound.tokens.features import Roles

_SIDES = "sender", "recipient"
_MAX_DOLLARS = 1e15


def dollar_gains(batch: DecodedBatch, rows: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the dollars that the sender and the recipient of each flow gained in its transaction.

    Only trusted assets count. A party's gain is given once for each token that it moved there.
    """
    gains = np.zeros((len(rows), 2))
    payments = np.flatnonzero(batch.dollars > 0)
    unpriced = np.flatnonzero(np.isnan(batch.dollars[rows]))
    # Most payments share no transaction with a token, and comparing whole keys is slow.
    heads = np.ascontiguousarray(batch.flows["hash"][:, 0])
    payments = payments[_are_among(heads[payments], heads[rows[unpriced]])]
    payments = payments[is_nonzero(batch.flows["hash"][payments])]
    if not len(payments):
        return gains
    unpriced = unpriced[_are_among(heads[rows[unpriced]], heads[payments])]
    parties, numbers = np.unique(_keys(batch.flows, payments), return_inverse=True)
    totals = np.bincount(numbers, np.outer(batch.dollars[payments], [-1, 1]).ravel())
    holders = _keys(batch.flows, rows[unpriced])
    found = np.minimum(parties.searchsorted(holders), len(parties) - 1)
    firsts = np.unique(_keys(batch.flows, rows[unpriced], "asset"), return_index=True)[1]
    firsts = firsts[parties[found[firsts]] == holders[firsts]]
    gains[unpriced[firsts // 2], firsts % 2] = totals[found[firsts]]
    return np.clip(gains, -_MAX_DOLLARS, _MAX_DOLLARS)


def _are_among(values: NDArray[np.uint64], others: NDArray[np.uint64]) -> NDArray[np.bool_]:
    others = np.sort(others)
    return np.asarray(others.searchsorted(values, side="right") > others.searchsorted(values))


def _keys(flows: Records, rows: NDArray[np.intp], *fields: str) -> NDArray[np.bytes_]:
    """Return a key for each flow's sender and then its recipient, within their transaction."""
    shared = [flows[name][rows].view(np.uint8) for name in ("hash", *fields)]
    keys = np.stack([np.hstack([*shared, flows[it][rows].view(np.uint8)]) for it in _SIDES], axis=1)
    return keys.view(f"S{keys.shape[2]}").ravel()


def dollars_lost(roles: Roles) -> NDArray[np.float64]:
    """Return how far the money in each token's main pool has fallen from its peak."""
    return np.asarray(roles.pool["peak_dollars"] - np.maximum(roles.pool["dollars"], 0), np.float64)


def money_story(roles: Roles, row: int) -> Iterator[str]:
    """Yield sentences on the money in a token's main pool and its creator's gain, where seen."""
    pool, gain = roles.pool[row], float(roles.creator["dollars"][row])
    if peak := float(pool["peak_dollars"]):
        left = format_dollars(max(float(pool["dollars"]), 0))
        yield f"Its main pool has held up to {format_dollars(peak)}, and has {left} left."
    if gain > 0:
        yield f"Its creator has taken out {format_dollars(gain)} more than it was seen to put in."
