"""Counts distinct peers in fixed space, by keeping their smallest fingerprints (a KMV sketch).

The count is exact up to SKETCH_SIZE peers. Above that its standard error is about 20%. `stats` is
any record with the fields `count`, `peers` and `sketch`.
"""

import numpy as np

from txhound.chain.columns import Record
from txhound.state.compiled import compiled
from txhound.state.table import Addresses, hash_address
from txhound.wallets.layout import SKETCH_SIZE

# Fingerprints are stored, so they must be the same in every process.
_NO_SALT = np.zeros(5, np.uint32)


@compiled
def fingerprint(address: Addresses) -> int:
    """Return the hash by which a sketch knows an address."""
    return hash_address(address, _NO_SALT)


@compiled
def has_peer(stats: Record, peer: int) -> bool:
    """Return whether the sketch holds this fingerprint."""
    for i in range(min(int(stats.peers), SKETCH_SIZE)):  # noqa: SIM110 (numba has no any())
        if stats.sketch[i] == peer:
            return True
    return False


@compiled
def add_peer(stats: Record, peer: int) -> bool:
    """Count a peer, and return True if its fingerprint was added. Increment `count` first."""
    sketch = stats.sketch
    kept = min(int(stats.peers), SKETCH_SIZE)
    if has_peer(stats, peer):
        return False
    is_added = kept < SKETCH_SIZE or peer < sketch[SKETCH_SIZE - 1]
    if is_added:
        slot = min(kept, SKETCH_SIZE - 1)
        while slot > 0 and sketch[slot - 1] > peer:
            sketch[slot] = sketch[slot - 1]
            slot -= 1
        sketch[slot] = peer
    if kept < SKETCH_SIZE:
        stats.peers = kept + 1
    else:
        estimate = (SKETCH_SIZE - 1) * 2.0**32 / (sketch[SKETCH_SIZE - 1] + 1.0)
        stats.peers = min(max(estimate, SKETCH_SIZE + 1.0), float(stats.count))
    return bool(is_added)
