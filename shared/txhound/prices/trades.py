"""Finds the swaps that show a price: a pool that took in one asset and paid out another.

Any contract can log a swap, so the amounts are those that the assets themselves logged.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import inf
from typing import NamedTuple, TypeAlias

import numpy as np

from txhound.chain import events
from txhound.chain.assets import NATIVE
from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind
from txhound.chain.logs import Log
from txhound.chain.networks import NETWORKS

_PRICE_BITS = 96

_PoolInTransaction: TypeAlias = tuple[int, bytes | None, bytes]


class Trade(NamedTuple):
    """One pool's only swap in a transaction. The wrapped coin is given as NATIVE."""

    block: int
    time: int
    pool: bytes
    units: dict[bytes, float]
    """How much of each of the two assets changed hands."""
    reserves: dict[bytes, float]
    """How much of each the pool says that it trades with, or infinity if it does not say."""


def trades_in(batch: DecodedBatch) -> Iterator[Trade]:
    """Yield the trades in chain order. A pool swapped twice in a transaction gives none."""
    if not (len(batch.records.token_transfers) and len(batch.logs.rows(*events.SWAPS))):
        return
    swaps: defaultdict[_PoolInTransaction, list[Log]] = defaultdict(list)
    syncs: dict[_PoolInTransaction, Log] = {}
    for log in batch.logs.matching(*events.SWAPS, events.SYNC):
        if log.event is events.SYNC:
            syncs[log.block, log.hash, log.address] = log
        else:
            swaps[log.block, log.hash, log.address].append(log)
    gains, wrapped = _gains_of(batch, swaps), NETWORKS[batch.chain].wrapped_coin
    for key, (swap, *others) in swaps.items():
        # A pool numbers its two assets in the order of their addresses.
        changes = sorted((asset, units) for asset, units in gains[key].items() if units)
        if others or len(changes) != 2 or changes[0][1] * changes[1][1] > 0:
            continue
        assets = [NATIVE if asset == wrapped else asset for asset, _ in changes]
        if assets[0] != assets[1]:
            yield Trade(
                block=swap.block,
                time=swap.time,
                pool=swap.address,
                units=dict(zip(assets, (abs(units) for _, units in changes), strict=True)),
                reserves=dict(zip(assets, _reserves(swap, syncs.get(key)), strict=True)),
            )


def _gains_of(
    batch: DecodedBatch, pools: dict[_PoolInTransaction, list[Log]]
) -> defaultdict[_PoolInTransaction, defaultdict[bytes, float]]:
    gains: defaultdict[_PoolInTransaction, defaultdict[bytes, float]]
    gains = defaultdict(lambda: defaultdict(float))
    heads = np.frombuffer(b"".join(pool[:4] for *_, pool in pools), "<u4")
    is_payment = batch.flows["kind"] <= FlowKind.TOKEN
    for side, sign in (("sender", -1), ("recipient", 1)):
        flows = batch.flows.compress(is_payment & np.isin(batch.flows[side][:, 0], heads))
        keys = zip(
            flows["block"].tolist(), as_bytes(flows["hash"]), as_bytes(flows[side]), strict=True
        )
        for key, asset, units in zip(
            keys, as_bytes(flows["asset"]), flows["amount"].tolist(), strict=True
        ):
            gains[key][asset] += sign * units
    return gains


def _reserves(swap: Log, sync: Log | None) -> tuple[float, float]:
    if swap.event is events.SWAP and sync:
        return float(sync.arguments.reserve0), float(sync.arguments.reserve1)
    if swap.event in events.V3_SWAPS and (root := swap.arguments.sqrt_price_x96 / 2**_PRICE_BITS):
        return swap.arguments.liquidity / root, swap.arguments.liquidity * root
    return inf, inf
