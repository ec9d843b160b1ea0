"""Holds a chain's raw blocks back until no reorg can reach them, then archives them."""

import threading
import time
from dataclasses import dataclass, field, replace

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.settings import Settings
from txhound.state.store import BEFORE_GENESIS
from txhound_services.kafka import metrics
from txhound_services.kafka.messages import Message
from txhound_services.kafka.raw import RawBlocks, RawReader, Revert
from txhound_services.kafka.service import Handler
from txhound_training.retraining.archive import Archive

SEGMENT_ROWS = 250_000
_SEGMENT_SECONDS = 600


@dataclass
class ArchiveControl:
    """The state that a chain's archiver shares with the thread that runs retrainings."""

    next_offset: int = 0
    wants_all_written: threading.Event = field(default_factory=threading.Event)
    """Asks the archiver to write all final blocks now. It clears the event when it has."""
    is_being_read: bool = False
    """A retraining is reading the archive, so it must not be pruned."""


@dataclass(frozen=True)
class _PendingBlocks:
    offset: int
    records: ChainBatch


class Archiver(Handler):
    """Archives one chain. No offset past a pending block is committed, so it needs no journal."""

    def __init__(
        self, archive: Archive, chain: Chain, settings: Settings, control: ArchiveControl
    ) -> None:
        self._archive, self._chain = archive, chain
        self._settings, self._control = settings, control
        self._reader = RawReader(chain)
        self._pending: list[_PendingBlocks] = []
        self._final_block = BEFORE_GENESIS
        self._rows_since_writing = 0
        self._written_at = time.monotonic()
        metrics.ARCHIVED_BLOCK.labels(chain).set_function(lambda: archive.last_block)

    def handle(self, message: Message) -> None:
        first_part = self._reader.oldest_needed
        # The feature service reports the messages that cannot be read.
        for entry in self._reader.read(message):
            if isinstance(entry, RawBlocks):
                self._add_pending(entry, message.offset if first_part is None else first_part)
            elif isinstance(entry, Revert):
                self._trim_pending(0, entry.block)
        if self._rows_since_writing >= SEGMENT_ROWS:
            self._write()
        self._control.next_offset = message.offset + 1

    def oldest_needed(self) -> int | None:
        return self._pending[0].offset if self._pending else self._reader.oldest_needed

    def tick(self) -> None:
        if self._control.wants_all_written.is_set():
            self._write()
            self._control.wants_all_written.clear()
        elif time.monotonic() - self._written_at > _SEGMENT_SECONDS:
            self._write()

    def _add_pending(self, blocks: RawBlocks, offset: int) -> None:
        last_block = self._pending[-1].records.last_block if self._pending else None
        records = blocks.records.after(
            self._archive.last_block if last_block is None else last_block
        )
        if records.rows:
            self._pending.append(_PendingBlocks(offset, records))
            self._rows_since_writing += records.rows
        undo_blocks = 0 if blocks.header.replay else self._settings.undo_blocks
        self._final_block = max(self._final_block, blocks.header.last_block - undo_blocks)

    def _trim_pending(self, first_block: int, last_block: int | None) -> None:
        trimmed = (
            replace(pending, records=pending.records.between(first_block, last_block))
            for pending in self._pending
        )
        self._pending = [pending for pending in trimmed if pending.records.rows]

    def _write(self) -> None:
        if self._pending:
            records = ChainBatch.joined([pending.records for pending in self._pending])
            self._archive.add(records.between(0, self._final_block))
            self._trim_pending(self._final_block + 1, None)
            if not self._control.is_being_read:
                self._archive.prune(self._settings.archive_retention_days)
        self._rows_since_writing, self._written_at = 0, time.monotonic()
