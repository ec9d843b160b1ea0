"""Cuts what the feature stage made of some blocks into batches that each fit a message."""

from collections.abc import Iterator

import msgspec
import numpy as np

from txhound.alerts.inputs import ANCESTORS, RuleOutput
from txhound.chain.columns import Records, addresses_of
from txhound.pipeline import FeatureBatch
from txhound.tokens.layout import NO_GRAPH, TOKEN
from txhound.wallets.layout import WALLET
from txhound_services.kafka.bodies import WALLETS_PER_BATCH
from txhound_services.kafka.models.schedule import BundleSchedule, BundleSwitch

_MAX_BYTES = WALLETS_PER_BATCH * (WALLET.itemsize + ANCESTORS.itemsize)


def batches(
    due: FeatureBatch, lineup: BundleSchedule
) -> Iterator[tuple[BundleSwitch, FeatureBatch]]:
    """Yield batches in the order of alerts: by block, then signals, wallets and tokens.

    No batch reaches across a switch of bundle.
    """
    signals, wallets, tokens = due.rules.signals, due.wallets, due.tokens
    signal_blocks = np.array([group[0].block_number for group in signals], np.int64)
    blocks = np.r_[signal_blocks, wallets["last_block"], tokens.blocks]
    sizes = np.r_[
        [len(msgspec.json.encode(group)) for group in signals],
        np.full(len(wallets), WALLET.itemsize),
        (1 + (tokens.related != NO_GRAPH).sum(axis=1)) * TOKEN.itemsize,
    ]
    order = np.argsort(blocks, kind="stable")
    blocks, bytes_before = blocks[order], np.r_[0, (sizes[order] + ANCESTORS.itemsize).cumsum()]
    kinds = np.repeat(np.arange(3), [len(signals), len(wallets), len(tokens)])[order]
    counts_before = [np.r_[0, (kinds == kind).cumsum()] for kind in range(3)]
    ends = np.searchsorted(blocks, [switch.from_block for switch in lineup.switches[1:]])
    start = 0
    for switch, end in zip(lineup.switches, [*ends.tolist(), len(blocks)], strict=True):
        while start < end:
            fits = np.searchsorted(bytes_before, bytes_before[start] + _MAX_BYTES, side="right")
            stop = min(max(int(fits) - 1, start + 1), end)
            signal_rows, wallet_rows, token_rows = (
                slice(before[start], before[stop]) for before in counts_before
            )
            part = FeatureBatch(wallets[wallet_rows], tokens.take(token_rows))
            ancestors = _ancestors_of(part, due.rules.ancestors, blocks[start], blocks[stop - 1])
            yield (
                switch,
                FeatureBatch(
                    part.wallets, part.tokens, RuleOutput(signals[signal_rows], ancestors)
                ),
            )
            start = stop


def _ancestors_of(
    part: FeatureBatch, ancestors: Records, first_block: int, last_block: int
) -> Records:
    blocks = ancestors["last_block"]
    ancestors = ancestors[(blocks >= first_block) & (blocks <= last_block)]
    present = {*addresses_of(part.wallets), *part.tokens.addresses}
    return ancestors.compress([address in present for address in addresses_of(ancestors)])
