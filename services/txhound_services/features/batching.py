"""Cuts what the stages made of some blocks into batches that fit a message."""

from collections.abc import Iterator

import msgspec
import numpy as np

from txhound.contracts.layout import NO_GRAPH, TOKEN
from txhound.features.layout import WALLET, Records, addresses_of
from txhound.rules.ancestry import DESCENT
from txhound_services.models.lineup import Lineup, Switch
from txhound_services.streaming.bodies import WALLETS_PER_BATCH, Due, Ruled

_MOST_BYTES = WALLETS_PER_BATCH * (WALLET.itemsize + DESCENT.itemsize)


def batches(due: Due, lineup: Lineup) -> Iterator[tuple[Switch, Due]]:
    """In the order of alerts: by block, then signals, wallets and tokens.

    None reaches across a switch of bundle.
    """
    signals, wallets, tokens = due.ruled.signals, due.wallets, due.tokens
    signal_blocks = np.array([group[0].block_number for group in signals], np.int64)
    blocks = np.r_[signal_blocks, wallets["last_block"], tokens.blocks]
    sizes = np.r_[
        [len(msgspec.json.encode(group)) for group in signals],
        np.full(len(wallets), WALLET.itemsize),
        (1 + (tokens.related != NO_GRAPH).sum(axis=1)) * TOKEN.itemsize,
    ]
    order = np.argsort(blocks, kind="stable")
    blocks, bytes_before = blocks[order], np.r_[0, (sizes[order] + DESCENT.itemsize).cumsum()]
    kinds = np.repeat(np.arange(3), [len(signals), len(wallets), len(tokens)])[order]
    counts_before = [np.r_[0, (kinds == kind).cumsum()] for kind in range(3)]
    ends = np.searchsorted(blocks, [switch.from_block for switch in lineup.switches[1:]])
    start = 0
    for switch, end in zip(lineup.switches, [*ends.tolist(), len(blocks)], strict=True):
        while start < end:
            fits = np.searchsorted(bytes_before, bytes_before[start] + _MOST_BYTES, side="right")
            stop = min(max(int(fits) - 1, start + 1), end)
            said, own, held = (slice(before[start], before[stop]) for before in counts_before)
            part = Due(wallets[own], tokens.take(held))
            descents = _descents_of(part, due.ruled.descents, blocks[start], blocks[stop - 1])
            yield switch, Due(part.wallets, part.tokens, Ruled(signals[said], descents))
            start = stop


def _descents_of(part: Due, descents: Records, first_block: int, last_block: int) -> Records:
    blocks = descents["last_block"]
    descents = descents[(blocks >= first_block) & (blocks <= last_block)]
    present = {*addresses_of(part.wallets), *part.tokens.addresses}
    return descents.compress([address in present for address in addresses_of(descents)])
