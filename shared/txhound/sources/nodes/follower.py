"""Follows the head of a chain, through its reorgs, and can record what it saw."""

import mmap
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice, pairwise
from pathlib import Path

import msgspec

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.sources.files.recording import FORMAT_VERSION, MAGIC, RecordedBlock
from txhound.sources.http import UnavailableError
from txhound.sources.nodes.blocks import MAX_BLOCKS_IN_BATCH, FetchedBlock, fetch_blocks, in_batches
from txhound.sources.nodes.cursor import ChainCursor
from txhound.sources.nodes.endpoint import (
    BlockHeader,
    RpcEndpoint,
)
from txhound.sources.nodes.pool import NodePool
from txhound.state.store import BEFORE_GENESIS

# A node that lags behind a load balancer can show a fork that has already lost.
_POLLS_TO_TRUST_A_SHORTER_CHAIN = 3


@dataclass(frozen=True)
class NewBlocks:
    """The next blocks of the chain, in order."""

    blocks: list[FetchedBlock]
    is_backfill: bool
    """They were already too old for a reorg to undo when following began."""


@dataclass(frozen=True)
class Reorg:
    """The blocks after `block` are orphaned. `NewBlocks` with their replacements comes next."""

    block: int
    orphaned: int


class Follower:
    """Yields each block once and in order, from a cursor that it keeps up to date.

    An empty cursor starts at `first_block`, or else at the latest confirmed block.
    """

    def __init__(
        self,
        pool: NodePool,
        cursor: ChainCursor,
        first_block: int | None,
        last_block: int | None,
        *,
        with_replies: bool = False,
    ) -> None:
        self._pool, self.cursor, self._last_block = pool, cursor, last_block
        self._fetch = partial(fetch_blocks, pool, with_replies=with_replies)
        self._undo_blocks = pool.settings.undo_blocks
        confirmed = self._read_head()
        if cursor.last_block == BEFORE_GENESIS:
            cursor.last_block = (confirmed.number if first_block is None else first_block) - 1
            if self.is_done:
                raise InputError(f"block {last_block} is past, so say where to begin: --from-block")
        self._backfill_through = (
            BEFORE_GENESIS if cursor.is_live else confirmed.number - self._undo_blocks - 1
        )
        self._shorter_polls = 0

    @property
    def is_done(self) -> bool:
        return self._last_block is not None and self.cursor.last_block >= self._last_block

    def poll(self) -> Iterator[NewBlocks | Reorg]:
        """Catch up with the node once. After UnavailableError, call it again: nothing is lost."""
        cursor = self.cursor
        confirmed = self._read_head()
        if confirmed.number <= cursor.last_block:
            is_fork = cursor.contradicts(confirmed.number, confirmed.hash)
            self._shorter_polls = self._shorter_polls + 1 if is_fork else 0
            needed = 1 if confirmed.number == cursor.last_block else _POLLS_TO_TRUST_A_SHORTER_CHAIN
            if self._shorter_polls >= needed:
                yield from self._switch_to(confirmed)
            return
        last = confirmed.number
        if self._last_block is not None:
            last = min(last, self._last_block)
        while cursor.last_block < last:
            yield from self._fetch_through(last)

    def _fetch_through(self, last: int) -> Iterator[NewBlocks | Reorg]:
        """Fetch up to `last`, but stop at a fork, as later blocks may be of either branch."""
        numbers = range(self.cursor.last_block + 1, last + 1)
        with closing(self._fetch(numbers)) as blocks:
            for batch in in_batches(blocks):
                if not self._continues(batch):
                    yield from self._switch_to(batch[-1].header)
                    return
                yield from self._advance(batch)

    def _read_head(self) -> BlockHeader:
        self.head, self.confirmed = self._pool.head_and_confirmed()
        return self.confirmed

    def _continues(self, batch: list[FetchedBlock]) -> bool:
        headers = [block.header for block in batch]
        if self.cursor.contradicts(headers[0].number - 1, headers[0].parent_hash):
            return False
        return all(child.parent_hash == parent.hash for parent, child in pairwise(headers))

    def _advance(self, blocks: list[FetchedBlock]) -> Iterator[NewBlocks]:
        for is_old, group in groupby(
            blocks, lambda block: block.header.number <= self._backfill_through
        ):
            while run := list(islice(group, MAX_BLOCKS_IN_BATCH)):
                hashes = [block.header.hash for block in run]
                self.cursor.extend(
                    run[-1].header.number, hashes, final=is_old, reach=self._undo_blocks
                )
                yield NewBlocks(run, is_backfill=is_old)

    def _switch_to(self, tip: BlockHeader) -> Iterator[NewBlocks | Reorg]:
        """Switch to the branch of `tip`. It is fetched by hash, so any node gives the same one."""
        cursor, branch = self.cursor, [tip]
        while True:
            parent, parent_hash = branch[-1].number - 1, branch[-1].parent_hash
            if parent < min(max(cursor.floor, 0), cursor.last_block):
                raise self._too_deep(branch[-1].number)
            if parent <= cursor.last_block and not cursor.contradicts(parent, parent_hash):
                break
            branch.append(self._pool.request(partial(RpcEndpoint.header, block_id=parent_hash)))
            if branch[-1].number != parent:
                raise UnavailableError(f"the node's block {parent + 1} does not follow its parent")
        # Nothing is undone until all that replaces it is in hand.
        blocks = list(self._fetch([header.hash for header in reversed(branch)]))
        self._shorter_polls = 0
        if orphaned := cursor.last_block - parent:
            cursor.revert(parent)
            yield Reorg(block=parent, orphaned=orphaned)
        yield from self._advance(blocks)

    def _too_deep(self, block: int) -> InputError:
        limit = (
            f"is deeper than the limit of {self._undo_blocks} blocks (undo_blocks)"
            if self.cursor.is_live and block > 0
            else "reaches into history that was taken as final"
        )
        return InputError(
            f"a reorg has replaced block {block}, and {limit}. Nothing was undone. If the node is "
            "on the right chain, follow again from an earlier block, into a new stream or state, "
            "with a larger undo_blocks or more --confirmations"
        )


class BlockRecorder:
    """Appends followed blocks to a recording, which `scan` can read."""

    def __init__(self, path: Path, chain: Chain) -> None:
        self._chain = chain
        try:
            self._file = path.open("a+b")
            self._file.seek(0)
        except OSError as error:
            raise InputError(f"cannot be appended to: {error.strerror or error}", path) from error
        if not (start := self._file.read(len(MAGIC))):
            return
        if not MAGIC.startswith(start):
            raise InputError("holds something other than a recording", path)
        # A follower that was killed may have left half a line.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            whole_lines = content.rfind(b"\n") + 1
        self._file.truncate(whole_lines)

    def add(self, blocks: list[FetchedBlock], settled: int) -> None:
        """Write the blocks to disk. Call this before delivering them, so that none is missing."""
        for block in blocks:
            line = RecordedBlock(
                txhound_recording=FORMAT_VERSION,
                chain=self._chain,
                number=block.header.number,
                hash=block.header.hash,
                settled=settled,
                replies=msgspec.Raw(block.replies),
            )
            self._file.write(msgspec.json.encode(line) + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())
