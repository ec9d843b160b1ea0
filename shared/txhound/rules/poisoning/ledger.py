"""Remembers the latest dealings between pairs of addresses, and finds look-alikes among them."""

import secrets
from typing import NamedTuple

import numpy as np

from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.rules.poisoning import kernel
from txhound.rules.poisoning.kernel import DEALING, NONE, SENDER, Index, Limits, Standing
from txhound.state.log import RecordLog

_MIN_COUNTERS = 2**18
_ROWS_PER_COUNTER = 16


class Dealing(NamedTuple):
    """As one of its parties sees it."""

    order: int
    block: int
    standing: Standing
    peer: bytes
    asset: bytes
    amount: float
    flow: Flow | None = None
    """Given if it is of the same block as the encounter."""


class Encounter(NamedTuple):
    """A move between `owner` and an address that looks like another that it has dealt with."""

    flow: Flow
    owner: bytes
    dealing: Dealing
    own: list[Dealing]
    """The first with that same address, of each standing."""
    alike: list[Dealing]
    """The first with any that looks like it, of each standing, the highest standing first."""
    crowd: int


class PeerLog(RecordLog):
    _index: Index

    def __init__(self, limits: Limits, undo_blocks: int) -> None:
        self._limits = limits
        super().__init__("dealings", DEALING, limits.capacity, limits.seconds, undo_blocks)

    def process(self, batch: DecodedBatch) -> list[Encounter]:
        flows = batch.flows
        self._reserve(len(flows))
        self._limit.advance(batch.last_block or 0, final=batch.final)
        span, logged = (self._start, self._end), np.empty(len(flows), np.int32)
        matches = np.empty(2 * len(flows), kernel.MATCH)
        start, end, found = kernel.log_moves(
            flows, batch.dollars, self._rows, self._index, span, self._limits, matches, logged
        )
        self._appended(start, end)
        matches = matches[:found]

        def dealings(rows: list[int], owner: bytes, block: int) -> list[Dealing]:
            found = [self._dealing(row, owner) for row in reversed(rows) if row != NONE]
            return [
                it._replace(flow=batch.flows_at([logged[it.order - span[1]]])[0])
                if it.block == block
                else it
                for it in found
            ]

        columns = (matches[name].tolist() for name in ("side", "standing", "own", "alike", "crowd"))
        picked = batch.flows_at(matches["move"].tolist())
        encounters = []
        for flow, side, standing, own, alike, crowd in zip(picked, *columns, strict=True):
            owner, peer = (flow.sender, flow.recipient)[:: 1 if side == SENDER else -1]
            now = Dealing(self._end, flow.block, Standing(standing), peer, flow.asset, flow.value)
            with_peer, with_alike = (dealings(rows, owner, flow.block) for rows in (own, alike))
            encounters.append(Encounter(flow, owner, now, with_peer, with_alike, crowd))
        return encounters

    def _dealing(self, row: int, owner: bytes) -> Dealing:
        block, amount, parties, asset, _, standings = self._rows[row].item()
        addresses = as_bytes(parties)
        side = addresses.index(owner)
        standing = Standing(standings[side])
        return Dealing(row, block, standing, addresses[1 - side], asset.tobytes(), amount)

    def _rewind_index(self, start: int, end: int) -> None:
        kernel.unlink(self._rows, self._index, end, self._end)
        kernel.tally(self._rows, self._index, start, self._start, 1)
        kernel.tally(self._rows, self._index, end, self._end, -1)

    def _build_index(self) -> None:
        counters = self._limits.capacity // _ROWS_PER_COUNTER
        self._index = Index(
            np.empty(len(self._rows), kernel.LINK),
            np.full(kernel.CHAINS << len(self._rows).bit_length(), NONE, np.int32),
            np.zeros(max(_MIN_COUNTERS, 1 << counters.bit_length()), np.int32),
            np.uint64(secrets.randbits(64)),
        )
        kernel.link(self._rows, self._index, 0, self._end)
        kernel.tally(self._rows, self._index, self._start, self._end, 1)
