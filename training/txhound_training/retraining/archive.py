"""One chain's settled history, as folders of Parquet files that `scan` reads.

The files have BigQuery's columns or cryo's.
"""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.state.atomic import atomic_write
from txhound.state.store import BEFORE_GENESIS
from txhound_training.retraining.segment_files import write_records

FORMAT_VERSION = 1

# `scan` passes over names that begin with a dot.
_LAYOUT_FILE = ".layout.json"
_DRAFT = ".draft"
_SEGMENT = re.compile(r"(\d+)-(\d+)-(\d+)")
_DAY_SECONDS = 86_400


class _ArchiveLayout(msgspec.Struct):
    format_version: int


@dataclass(frozen=True, order=True)
class Segment:
    """One folder of the archive, which holds a range of whole blocks."""

    first_block: int
    last_block: int
    last_time: int
    folder: Path


def segments_in(folder: Path) -> list[Segment]:
    """List the segments, oldest first. Raise InputError for an unknown layout."""
    path = folder / _LAYOUT_FILE
    if not path.exists():
        return []
    try:
        version = msgspec.json.decode(path.read_bytes(), type=_ArchiveLayout).format_version
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"is damaged: {error}", path) from error
    if version != FORMAT_VERSION:
        cause = f"archive format {version} is not one that this txhound reads: upgrade txhound"
        raise InputError(cause, path)
    named = filter(None, (_SEGMENT.fullmatch(inner.name) for inner in folder.iterdir()))
    return sorted(Segment(int(n[1]), int(n[2]), int(n[3]), folder / n[0]) for n in named)


class Archive:
    """The one writer of an archive. A segment appears and goes whole, and is never changed."""

    def __init__(self, folder: Path, chain: Chain) -> None:
        self._folder, self._chain = folder, chain
        if not (folder / _LAYOUT_FILE).exists():
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(folder / _LAYOUT_FILE) as file:
                file.write(msgspec.json.encode(_ArchiveLayout(FORMAT_VERSION)))
        self.last_block = max((s.last_block for s in segments_in(folder)), default=BEFORE_GENESIS)

    def add(self, records: ChainBatch) -> None:
        """Write the records as a new segment, without the blocks that are already archived."""
        records = records.after(self.last_block)
        if (last_block := records.last_block) is None:
            return
        last_time = max(t["block_timestamp"][-1].as_py() for t in records.tables if len(t))
        write_records(records, self._chain, draft := self._cleared_draft())
        draft.rename(self._folder / f"{records.first_block:010}-{last_block:010}-{last_time}")
        self.last_block = last_block

    def prune(self, retention_days: float) -> None:
        """Delete old segments by chain time, so the newest stays and marks the archive's end."""
        segments = segments_in(self._folder)
        for segment in segments:
            if segment.last_time < segments[-1].last_time - retention_days * _DAY_SECONDS:
                shutil.rmtree(segment.folder.rename(self._cleared_draft()))

    def _cleared_draft(self) -> Path:
        shutil.rmtree(self._folder / _DRAFT, ignore_errors=True)
        return self._folder / _DRAFT
