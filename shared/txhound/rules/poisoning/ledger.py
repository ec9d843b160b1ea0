"""Remembers the latest dealings between pairs of addresses, and finds look-alikes among them."""

import secrets
from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from txhound.features.layout import Records, as_bytes, joined
from txhound.rules.blocks import Blocks
from txhound.rules.moves import Move
from txhound.rules.poisoning import kernel
from txhound.rules.poisoning.kernel import DEALING, NONE, SENDER, Index, Limits, Standing
from txhound.stages import State, UndoFloor

_LEAST_COUNTERS = 2**18
_ROWS_PER_COUNTER = 16
_LEAST_ROWS = 1024


class Dealing(NamedTuple):
    """As one of its parties sees it."""

    order: int
    block: int
    standing: Standing
    peer: bytes
    asset: bytes
    amount: float
    move: Move | None = None
    """Given if it is of the same block as the encounter."""


class Encounter(NamedTuple):
    """A move between `owner` and an address that looks like another that it has dealt with."""

    move: Move
    owner: bytes
    dealing: Dealing
    own: list[Dealing]
    """The first with that same address, of each standing."""
    alike: list[Dealing]
    """The first with any that looks like it, of each standing, the highest standing first."""
    crowd: int


class Ledger:
    _log: Records
    _index: Index
    _start: int
    _end: int

    def __init__(self, limits: Limits, undo_blocks: int) -> None:
        self._limits, self._floor = limits, UndoFloor(undo_blocks)
        self._hold(np.zeros(0, DEALING), 0)

    def process(self, blocks: Blocks) -> list[Encounter]:
        moves = blocks.moves
        if self._end + len(moves) >= len(self._log):
            self._hold(self._needed(), len(moves))
        self._floor.advance(blocks.batch.last_block or 0, final=blocks.final)
        span, logged = (self._start, self._end), np.empty(len(moves), np.int32)
        matches = np.empty(2 * len(moves), kernel.MATCH)
        self._start, self._end, found = kernel.log_moves(
            moves, blocks.dollars, self._log, self._index, span, self._limits, matches, logged
        )
        matches = matches[:found]

        def dealings(rows: list[int], owner: bytes, block: int) -> list[Dealing]:
            found = [self._dealing(row, owner) for row in reversed(rows) if row != NONE]
            return [
                it._replace(move=blocks.pick([logged[it.order - span[1]]])[0])
                if it.block == block
                else it
                for it in found
            ]

        columns = (matches[name].tolist() for name in ("side", "standing", "own", "alike", "crowd"))
        picked = blocks.pick(matches["move"].tolist())
        encounters = []
        for move, side, standing, own, alike, crowd in zip(picked, *columns, strict=True):
            owner, peer = (move.sender, move.recipient)[:: 1 if side == SENDER else -1]
            now = Dealing(self._end, move.block, Standing(standing), peer, move.asset, move.value)
            with_peer, with_alike = (dealings(rows, owner, move.block) for rows in (own, alike))
            encounters.append(Encounter(move, owner, now, with_peer, with_alike, crowd))
        return encounters

    def rollback(self, block: int) -> None:
        end = self._end_of(block)
        start = self._start_for(end)
        kernel.unlink(self._log, self._index, end, self._end)
        kernel.tally(self._log, self._index, start, self._start, 1)
        kernel.tally(self._log, self._index, end, self._end, -1)
        self._start, self._end = start, end

    def snapshot(self) -> State:
        return {"dealings": joined([self._needed()], DEALING), **self._floor.snapshot()}

    def restore(self, state: State) -> None:
        self._floor.restore(state)
        self._hold(state["dealings"], 0)

    def _dealing(self, row: int, owner: bytes) -> Dealing:
        block, amount, parties, asset, _, standings = self._log[row].item()
        addresses = as_bytes(parties)
        side = addresses.index(owner)
        standing = Standing(standings[side])
        return Dealing(row, block, standing, addresses[1 - side], asset.tobytes(), amount)

    def _needed(self) -> Records:
        """What is remembered now, or would be after the deepest rollback."""
        return self._log[self._start_for(self._end_of(self._floor.block)) : self._end]

    def _end_of(self, block: int) -> int:
        return bisect_right(self._log["block"], block, 0, self._end)

    def _start_for(self, end: int) -> int:
        times = self._log["time"]
        since = max(int(times[end - 1]) - self._limits.seconds, 0) if end else 0
        return bisect_left(times, since, max(end - self._limits.capacity, 0), end)

    def _hold(self, dealings: Records, more: int) -> None:
        """Spare rows spread the cost of building the index anew."""
        self._end = len(dealings)
        spare = min(self._end, self._limits.capacity // 4) + 2 * more + _LEAST_ROWS
        self._log = np.zeros(self._end + spare, DEALING)
        self._log.view(np.uint8)[: dealings.nbytes] = dealings.view(np.uint8)
        self._start = self._start_for(self._end)
        counters = self._limits.capacity // _ROWS_PER_COUNTER
        self._index = Index(
            np.empty(len(self._log), kernel.LINK),
            np.full(kernel.CHAINS << len(self._log).bit_length(), NONE, np.int32),
            np.zeros(max(_LEAST_COUNTERS, 1 << counters.bit_length()), np.int32),
            np.uint64(secrets.randbits(64)),
        )
        kernel.link(self._log, self._index, 0, self._end)
        kernel.tally(self._log, self._index, self._start, self._end, 1)
