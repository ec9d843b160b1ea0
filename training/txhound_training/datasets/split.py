"""Divides wallets into five parts by address alone.

So a wallet falls in the same part in every folder, run and release, and a bundle need not list
the wallets that it was trained on: no bundle is ever trained on the holdout.
"""

import hashlib

HOLDOUT = 0
FOLDS = (1, 2, 3, 4)
PARTS = (HOLDOUT, *FOLDS)


def part_of(address: bytes) -> int:
    """Return HOLDOUT for a fifth of all addresses, and one of FOLDS for the rest."""
    percentile = int.from_bytes(hashlib.sha256(address).digest()[:8], "big") % 100
    return HOLDOUT if percentile < 20 else FOLDS[percentile % len(FOLDS)]
