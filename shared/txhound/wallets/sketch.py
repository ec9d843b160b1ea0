"""Counts distinct peers in fixed space, by keeping their smallest fingerprints.

The count is exact up to SKETCH_SIZE peers. Above that its standard error is about 20%.
"""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Record
from txhound.state.compiled import compiled
from txhound.wallets.layout import SKETCH_SIZE

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


@compiled
def fingerprint(address: NDArray[np.uint32]) -> int:
    """32 bits that are evenly spread even for vanity addresses."""
    mixed = np.uint64(0)
    for word in address:
        mixed = (mixed ^ np.uint64(word)) * _MIXER
        mixed ^= mixed >> _HALF
    return int(np.int64((mixed * _MIXER) >> _HALF))


@compiled
def remembers(flow: Record, peer: int) -> bool:
    for i in range(min(int(flow.peers), SKETCH_SIZE)):  # noqa: SIM110 (numba has no any())
        if flow.sketch[i] == peer:
            return True
    return False


@compiled
def add_peer(flow: Record, peer: int) -> bool:
    """Call after the payment is counted. True if the sketch took the peer in as a new one."""
    sketch = flow.sketch
    kept = min(int(flow.peers), SKETCH_SIZE)
    if remembers(flow, peer):
        return False
    taken = kept < SKETCH_SIZE or peer < sketch[SKETCH_SIZE - 1]
    if taken:
        place = min(kept, SKETCH_SIZE - 1)
        while place > 0 and sketch[place - 1] > peer:
            sketch[place] = sketch[place - 1]
            place -= 1
        sketch[place] = peer
    if kept < SKETCH_SIZE:
        flow.peers = kept + 1
    else:
        estimate = (SKETCH_SIZE - 1) * 2.0**32 / (sketch[SKETCH_SIZE - 1] + 1.0)
        flow.peers = min(max(estimate, SKETCH_SIZE + 1.0), float(flow.count))
    return bool(taken)
