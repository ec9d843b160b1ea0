"""Reads a node's past blocks, as a source for a scan or a replay."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.nodes.blocks import NO_RECEIPTS, fetch_blocks, in_batches, records_in
from txhound.sources.nodes.headers import get_head_and_confirmed
from txhound.sources.nodes.pool import NodePool


class BlockRange:
    """A `Source` of a node's blocks. By default it ends at the latest confirmed block."""

    skipped = 0
    files: tuple[Path, ...] = ()

    def __init__(
        self, settings: Settings, first_block: int, last_block: int | None, chain: Chain | None
    ) -> None:
        self._pool = NodePool(settings, chain)
        self.chain = self._pool.chain
        head, confirmed = self._pool.request(
            partial(get_head_and_confirmed, depth=settings.confirmations)
        )
        self._first = first_block
        self._last = confirmed.number if last_block is None else last_block
        if max(self._first, self._last) > head.number or self._first > self._last:
            raise InputError(f"that range is beyond the node, whose head is block {head.number}")
        self.notes = [f"blocks {self._first} to {self._last}, from {', '.join(self._pool.names)}"]
        if settings.confirmations == 0 and head.number - self._last < settings.undo_blocks:
            self.notes.append("the latest of them are taken as final: only follow undoes a reorg")

    def totals(self, first_block: int = 0, last_block: int | None = None) -> None:
        return None

    def batches(
        self, rows: int, first_block: int = 0, last_block: int | None = None
    ) -> Iterator[ChainBatch]:
        last = self._last if last_block is None else min(last_block, self._last)
        numbers, parent_hash = range(max(first_block, self._first), last + 1), None
        with closing(fetch_blocks(self._pool, numbers)) as blocks:
            for batch in in_batches(blocks):
                for block in batch:
                    if parent_hash not in (None, block.header.parent_hash):
                        raise InputError(
                            f"a reorg replaced block {block.header.number - 1} while it was being "
                            "read. End the range earlier, or use follow"
                        )
                    parent_hash = block.header.hash
                    if block.lacks_receipts and NO_RECEIPTS not in self.notes:
                        self.notes.append(NO_RECEIPTS)
                yield from records_in(batch).split(rows)
