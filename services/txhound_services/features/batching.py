"""Cuts what is due a score into batches that fit a message."""

from collections.abc import Iterator

import numpy as np

from txhound.contracts.layout import NO_GRAPH, TOKEN
from txhound.features.layout import WALLET
from txhound_services.models.lineup import Lineup, Switch
from txhound_services.streaming.bodies import WALLETS_PER_BATCH, Due

_MOST_BYTES = WALLETS_PER_BATCH * WALLET.itemsize


def batches(due: Due, lineup: Lineup) -> Iterator[tuple[Switch, Due]]:
    """In the order of alerts: by block, wallets first. None reaches across a switch of bundle."""
    wallets, tokens = due.wallets, due.tokens
    blocks = np.r_[wallets["last_block"], tokens.blocks]
    graphs = 1 + (tokens.related != NO_GRAPH).sum(axis=1)
    order = np.argsort(blocks, kind="stable")
    sizes = np.r_[np.full(len(wallets), WALLET.itemsize), graphs * TOKEN.itemsize][order]
    bytes_before = np.r_[0, sizes.cumsum()]
    wallets_before = np.r_[0, (order < len(wallets)).cumsum()].tolist()
    ends = np.searchsorted(blocks[order], [switch.from_block for switch in lineup.switches[1:]])
    start = 0
    for switch, end in zip(lineup.switches, [*ends.tolist(), len(blocks)], strict=True):
        while start < end:
            fits = np.searchsorted(bytes_before, bytes_before[start] + _MOST_BYTES, side="right")
            stop = min(int(fits) - 1, end)
            first, last = wallets_before[start], wallets_before[stop]
            yield switch, Due(wallets[first:last], tokens.take(slice(start - first, stop - last)))
            start = stop
