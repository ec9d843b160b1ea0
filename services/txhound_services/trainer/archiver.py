"""Holds a chain's raw blocks back until no reorg can reach them, then archives them."""

import threading
import time
from dataclasses import dataclass, field, replace

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.settings import Settings
from txhound.state.store import BEFORE_GENESIS
from txhound_services.kafka.messages import Message
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.raw import RawBlocks, RawReader, Revert
from txhound_services.kafka.service import Handler
from txhound_training.retraining.archive import Archive

SEGMENT_ROWS = 250_000
_SEGMENT_SECONDS = 600


@dataclass
class Intercom:
    """Between a chain's archiver and the thread that runs retrainings."""

    next_offset: int = 0
    wants_all_written: threading.Event = field(default_factory=threading.Event)
    """The archiver clears it when that is done."""
    is_being_read: bool = False


@dataclass(frozen=True)
class _Held:
    offset: int
    records: ChainBatch


class Archiver(Handler):
    """Nothing is committed past a held block, so the raw topic is its only journal."""

    def __init__(
        self, archive: Archive, chain: Chain, settings: Settings, intercom: Intercom
    ) -> None:
        self._archive, self._chain = archive, chain
        self._settings, self._intercom = settings, intercom
        self._reader = RawReader(chain)
        self._held: list[_Held] = []
        self._settled = BEFORE_GENESIS
        self._rows_since_writing = 0
        self._written_at = time.monotonic()
        metrics.ARCHIVED_BLOCK.labels(chain).set_function(lambda: archive.last_block)

    def handle(self, message: Message) -> None:
        first_part = self._reader.oldest_needed
        # What cannot be read is the feature service's to report.
        for entry in self._reader.read(message):
            if isinstance(entry, RawBlocks):
                self._hold(entry, message.offset if first_part is None else first_part)
            elif isinstance(entry, Revert):
                self._keep(0, entry.block)
        if self._rows_since_writing >= SEGMENT_ROWS:
            self._write()
        self._intercom.next_offset = message.offset + 1

    def oldest_needed(self) -> int | None:
        return self._held[0].offset if self._held else self._reader.oldest_needed

    def tick(self) -> None:
        if self._intercom.wants_all_written.is_set():
            self._write()
            self._intercom.wants_all_written.clear()
        elif time.monotonic() - self._written_at > _SEGMENT_SECONDS:
            self._write()

    def _hold(self, blocks: RawBlocks, offset: int) -> None:
        last_block = self._held[-1].records.last_block if self._held else None
        records = blocks.records.after(
            self._archive.last_block if last_block is None else last_block
        )
        if records.rows:
            self._held.append(_Held(offset, records))
            self._rows_since_writing += records.rows
        reach = 0 if blocks.header.replay else self._settings.undo_blocks
        self._settled = max(self._settled, blocks.header.last_block - reach)

    def _keep(self, first_block: int, last_block: int | None) -> None:
        cut = (replace(h, records=h.records.between(first_block, last_block)) for h in self._held)
        self._held = [held for held in cut if held.records.rows]

    def _write(self) -> None:
        if self._held:
            records = ChainBatch.joined([held.records for held in self._held])
            self._archive.add(records.between(0, self._settled))
            self._keep(self._settled + 1, None)
            if not self._intercom.is_being_read:
                self._archive.prune(self._settings.archive_retention_days)
        self._rows_since_writing, self._written_at = 0, time.monotonic()
