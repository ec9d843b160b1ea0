"""Follows the head of a chain: each block once and in order, and a fork where the chain changed."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice, pairwise

from txhound.errors import InputError
from txhound.sources.http import UnavailableError
from txhound.sources.nodes.blocks import MAX_BLOCKS_IN_BATCH, FetchedBlock, batched, fetch_blocks
from txhound.sources.nodes.headers import BlockHeader, get_header, get_tips
from txhound.sources.nodes.pool import NodePool
from txhound.sources.nodes.trail import ChainCursor
from txhound.state.store import BEFORE_GENESIS

# A node that lags behind a load balancer can show a fork that has already lost.
_POLLS_TO_TRUST_A_SHORTER_CHAIN = 3


@dataclass(frozen=True)
class Advance:
    blocks: list[FetchedBlock]
    is_backfill: bool
    """History that was already beyond the reach of a reorg when following began."""


@dataclass(frozen=True)
class Fork:
    """The blocks after `block` are orphaned. An `Advance` with their replacements comes next."""

    block: int
    orphaned: int


class Follower:
    """Goes on from `trail` and keeps it up to date. An empty one starts at `first_block` or now."""

    def __init__(
        self,
        pool: NodePool,
        trail: ChainCursor,
        first_block: int | None,
        last_block: int | None,
        *,
        with_replies: bool = False,
    ) -> None:
        self._pool, self.trail, self._last_block = pool, trail, last_block
        self._fetch = partial(fetch_blocks, pool, with_replies=with_replies)
        self._reach = pool.settings.undo_blocks
        goal = self._look()
        if trail.last_block == BEFORE_GENESIS:
            trail.last_block = (goal.number if first_block is None else first_block) - 1
            if self.is_done:
                raise InputError(f"block {last_block} is past, so say where to begin: --from-block")
        self._backfill_through = BEFORE_GENESIS if trail.is_live else goal.number - self._reach - 1
        self._shorter_polls = 0

    @property
    def is_done(self) -> bool:
        return self._last_block is not None and self.trail.last_block >= self._last_block

    def poll(self) -> Iterator[Advance | Fork]:
        """Catches up once. After UnavailableError it can be called again, and loses nothing."""
        trail = self.trail
        goal = self._look()
        if goal.number <= trail.last_block:
            is_fork = trail.contradicts(goal.number, goal.hash)
            self._shorter_polls = self._shorter_polls + 1 if is_fork else 0
            needed = 1 if goal.number == trail.last_block else _POLLS_TO_TRUST_A_SHORTER_CHAIN
            if self._shorter_polls >= needed:
                yield from self._switch_to(goal)
            return
        last = goal.number if self._last_block is None else min(goal.number, self._last_block)
        while trail.last_block < last:
            yield from self._fetch_through(last)

    def _fetch_through(self, last: int) -> Iterator[Advance | Fork]:
        """Stops early at a fork, as what was fetched beyond it may be of either side."""
        numbers = range(self.trail.last_block + 1, last + 1)
        with closing(self._fetch(numbers)) as blocks:
            for batch in batched(blocks):
                if not self._continues(batch):
                    yield from self._switch_to(batch[-1].header)
                    return
                yield from self._advance(batch)

    def _look(self) -> BlockHeader:
        depth = self._pool.settings.confirmations
        self.head, self.confirmed = self._pool.ask(partial(get_tips, depth=depth))
        return self.confirmed

    def _header(self, which: int | str) -> BlockHeader:
        return self._pool.ask(partial(get_header, which=which))

    def _continues(self, batch: list[FetchedBlock]) -> bool:
        headers = [block.header for block in batch]
        if self.trail.contradicts(headers[0].number - 1, headers[0].parent_hash):
            return False
        return all(child.parent_hash == parent.hash for parent, child in pairwise(headers))

    def _advance(self, blocks: list[FetchedBlock]) -> Iterator[Advance]:
        for is_old, group in groupby(blocks, lambda b: b.header.number <= self._backfill_through):
            while run := list(islice(group, MAX_BLOCKS_IN_BATCH)):
                hashes = [block.header.hash for block in run]
                self.trail.extend(run[-1].header.number, hashes, final=is_old, reach=self._reach)
                yield Advance(run, is_backfill=is_old)

    def _switch_to(self, tip: BlockHeader) -> Iterator[Advance | Fork]:
        """By hash, so that the branch is one chain whichever node answers."""
        trail, branch = self.trail, [tip]
        while True:
            parent, parent_hash = branch[-1].number - 1, branch[-1].parent_hash
            if parent < min(max(trail.floor, 0), trail.last_block):
                raise self._too_deep(branch[-1].number)
            if parent <= trail.last_block and not trail.contradicts(parent, parent_hash):
                break
            branch.append(self._header(parent_hash))
            if branch[-1].number != parent:
                raise UnavailableError(f"the node's block {parent + 1} does not follow its parent")
        # Nothing is undone until all that replaces it is in hand.
        blocks = list(self._fetch([header.hash for header in reversed(branch)]))
        self._shorter_polls = 0
        if orphaned := trail.last_block - parent:
            trail.revert(parent)
            yield Fork(parent, orphaned)
        yield from self._advance(blocks)

    def _too_deep(self, block: int) -> InputError:
        limit = (
            f"is deeper than the limit of {self._reach} blocks (undo_blocks)"
            if self.trail.is_live and block > 0
            else "reaches into history that was taken as final"
        )
        return InputError(
            f"a reorg has replaced block {block}, and {limit}. Nothing was undone. If the node is "
            "on the right chain, follow again from an earlier block, into a new stream or state, "
            "with a larger undo_blocks or more --confirmations"
        )
