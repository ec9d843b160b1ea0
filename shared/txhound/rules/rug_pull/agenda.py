"""Picks out of a batch the little that the rule must look at. Most swaps only name a buyer."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.logs import Log, LogTable, Rows
from txhound.chain.signatures import BURN, MINT, PAIR_CREATED, SWAP, SYNC, V3_MINT

_LARGE_SWAP = 0.05
_NOBODY = bytes(20)


class Transaction:
    def __init__(self, log: Log, signer: bytes, batch: DecodedBatch) -> None:
        self.log, self.signer, self.batch = log, signer, batch

    @cached_property
    def transfers(self) -> defaultdict[bytes, list[Flow]]:
        """Of tokens, by either party."""
        by_party = defaultdict(list)
        for flow in self.batch.transaction_flows(self.log):
            for party in {flow.sender, flow.recipient} if flow.kind is FlowKind.TOKEN else ():
                by_party[party].append(flow)
        return by_party

    @cached_property
    def minted(self) -> set[bytes]:
        return {flow.asset for flow in self.transfers[_NOBODY] if flow.sender == _NOBODY}


class Agenda(NamedTuple):
    """Of one block."""

    mints: list[Flow]
    """Those of a token that the transaction called."""
    openings: list[Log]
    purchases: list[tuple[bytes, int, bytes]]
    """Each is a pool, the side that was bought, and the signer."""
    transactions: dict[bytes | None, Transaction]
    """Those that changed a pool's liquidity, or made a large swap."""


def agendas_of(batch: DecodedBatch) -> dict[int, Agenda]:
    agendas: defaultdict[int, Agenda] = defaultdict(lambda: Agenda([], [], [], {}))
    table = batch.logs
    for mint in _mints(batch):
        agendas[mint.block].mints.append(mint)
    notable = table.rows(PAIR_CREATED, MINT, BURN, V3_MINT, words=1).tolist()
    if len(rows := table.rows(SWAP, words=4)):
        amounts = table.amounts(rows, 4)
        sides = (amounts[:, 3] - amounts[:, 1] > amounts[:, 2] - amounts[:, 0]).tolist()
        columns = (table.array[name][rows].tolist() for name in ("block", "address", "signer"))
        for block, pool, signer, side in zip(*columns, sides, strict=True):
            if signer != _NOBODY:
                agendas[block].purchases.append((pool, side, signer))
        notable += rows[~_are_small(table, rows, amounts[:, 2:])].tolist()
    for log in table.at(sorted(notable)):
        if log.topics[0] == PAIR_CREATED:
            agendas[log.block].openings.append(log)
        elif log.signer:
            agendas[log.block].transactions[log.hash] = Transaction(log, log.signer, batch)
    return agendas


def times_of(batch: DecodedBatch) -> dict[int, int]:
    firsts = np.flatnonzero(np.diff(batch.flows["block"], prepend=-1))
    numbers, times = (batch.flows[name][firsts].tolist() for name in ("block", "time"))
    return dict(zip(numbers, times, strict=True))


def _mints(batch: DecodedBatch) -> list[Flow]:
    if not len(batch.records.token_transfers):
        return []
    flows = batch.flows
    rows = np.flatnonzero((flows["sender"][:, 0] == 0) & (flows["kind"] == FlowKind.TOKEN))
    if len(rows):
        rows = rows[(flows["asset"][rows] == flows["called"][rows]).all(axis=1)]
    return [flow for flow in batch.flows_at(rows) if flow.sender == _NOBODY]


def _are_small(table: LogTable, swaps: Rows, paid_out: NDArray[np.float64]) -> NDArray[np.bool_]:
    """By the reserves in the Sync just before each. Without one, a swap may be of any size."""
    if not len(syncs := table.rows(SYNC, words=2)):
        return np.zeros(len(swaps), np.bool_)
    own = syncs[np.maximum(syncs.searchsorted(swaps) - 1, 0)]
    is_own = own == swaps - 1
    for name in ("address", "block"):
        is_own &= table.array[name][own] == table.array[name][swaps]
    return np.asarray(is_own & (paid_out <= _LARGE_SWAP * table.amounts(own, 2)).all(axis=1))
