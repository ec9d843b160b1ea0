"""Picks out of a batch the little that the rule must look at. Most swaps only name a buyer."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.signatures import BURN, MINT, PAIR_CREATED, SWAP, SYNC, V3_MINT
from txhound.rules.blocks import Blocks, Log
from txhound.rules.log_table import LogTable, Rows
from txhound.rules.moves import Move, Way

_LARGE_SWAP = 0.05
_NOBODY = bytes(20)


class Transaction:
    def __init__(self, log: Log, signer: bytes, blocks: Blocks) -> None:
        self.log, self.signer, self.blocks = log, signer, blocks

    @cached_property
    def transfers(self) -> defaultdict[bytes, list[Move]]:
        """Of tokens, by either party."""
        by_party = defaultdict(list)
        for move in self.blocks.moves_beside(self.log):
            for party in {move.sender, move.recipient} if move.way is Way.TOKEN else ():
                by_party[party].append(move)
        return by_party

    @cached_property
    def minted(self) -> set[bytes]:
        return {move.asset for move in self.transfers[_NOBODY] if move.sender == _NOBODY}


class Agenda(NamedTuple):
    """Of one block."""

    mints: list[Move]
    """Those of a token that the transaction called."""
    openings: list[Log]
    purchases: list[tuple[bytes, int, bytes]]
    """Each is a pool, the side that was bought, and the signer."""
    transactions: dict[bytes | None, Transaction]
    """Those that changed a pool's liquidity, or made a large swap."""


def agendas_of(blocks: Blocks) -> dict[int, Agenda]:
    agendas: defaultdict[int, Agenda] = defaultdict(lambda: Agenda([], [], [], {}))
    table = blocks.log_table
    for mint in _mints(blocks):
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
            agendas[log.block].transactions[log.hash] = Transaction(log, log.signer, blocks)
    return agendas


def times_of(blocks: Blocks) -> dict[int, int]:
    firsts = np.flatnonzero(np.diff(blocks.moves["block"], prepend=-1))
    numbers, times = (blocks.moves[name][firsts].tolist() for name in ("block", "time"))
    return dict(zip(numbers, times, strict=True))


def _mints(blocks: Blocks) -> list[Move]:
    if not len(blocks.batch.token_transfers):
        return []
    moves = blocks.moves
    rows = np.flatnonzero((moves["sender"][:, 0] == 0) & (moves["way"] == Way.TOKEN))
    if len(rows):
        rows = rows[(moves["asset"][rows] == moves["called"][rows]).all(axis=1)]
    return [move for move in blocks.pick(rows) if move.sender == _NOBODY]


def _are_small(table: LogTable, swaps: Rows, paid_out: NDArray[np.float64]) -> NDArray[np.bool_]:
    """By the reserves in the Sync just before each. Without one, a swap may be of any size."""
    if not len(syncs := table.rows(SYNC, words=2)):
        return np.zeros(len(swaps), np.bool_)
    own = syncs[np.maximum(syncs.searchsorted(swaps) - 1, 0)]
    is_own = own == swaps - 1
    for name in ("address", "block"):
        is_own &= table.array[name][own] == table.array[name][swaps]
    return np.asarray(is_own & (paid_out <= _LARGE_SWAP * table.amounts(own, 2)).all(axis=1))
