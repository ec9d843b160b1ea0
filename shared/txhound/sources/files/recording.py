"""Defines what `follow --record` writes, and reads it as the chain that stood when it ended.

A recording has a line of JSON for each block, with the replies as the node sent them.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec

from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError
from txhound.sources.files.json_file import CHUNK_BYTES
from txhound.sources.formats.json_rpc import Decoder
from txhound.sources.fragments import FileSink
from txhound.sources.limits import MAX_DOCUMENT, MIB
from txhound.sources.report import RowOrigin

FORMAT_VERSION = 1
MAGIC = b'{"txhound_recording":'


class BlockReplies(msgspec.Struct, omit_defaults=True):
    block: dict[str, Any]
    receipts: list[Any] | None = None
    logs: list[Any] | None = None
    """Only from a node that serves no receipts."""
    traces: list[Any] | None = None

    def results(self) -> Iterator[Any]:
        yield self.block
        for part in (self.receipts, self.logs, self.traces):
            yield from part or ()


class RecordedBlock(msgspec.Struct):
    """A line. One with another hash for an earlier number orphans that block and all after it."""

    txhound_recording: int
    chain: Chain
    number: int
    hash: str
    settled: int
    """No later line orphans this block or any before it, so a reader need not hold them back."""
    replies: msgspec.Raw
    """`BlockReplies`, left as text since a reader holds many back."""


class _RecordingVersion(msgspec.Struct):
    txhound_recording: int


def read_recording(stream: BinaryIO, sink: FileSink) -> None:
    recording = _RecordingReader(sink)
    for row, text in enumerate(iter(lambda: stream.readline(MAX_DOCUMENT), b""), 1):
        if len(text) == MAX_DOCUMENT:
            raise InputError(f"the line passes {MAX_DOCUMENT // MIB} MiB", sink.path, row)
        if not text.isspace():
            recording.add(text, row)
    recording.release_through(None)


class _RecordingReader:
    def __init__(self, sink: FileSink) -> None:
        self._sink, self._report = sink, sink.report
        self._decoder = Decoder(sink.file, sink.report)
        self._held: dict[int, tuple[int, RecordedBlock]] = {}
        self._unflushed_bytes = 0

    def add(self, text: bytes, row: int) -> None:
        origin = self._sink.origin(row)
        try:
            version = msgspec.json.decode(text, type=_RecordingVersion).txhound_recording
            if version != FORMAT_VERSION:
                cause = f"recording format {version} is not one that this txhound reads: upgrade it"
                raise self._report.error(cause, origin)
            line = msgspec.json.decode(text, type=RecordedBlock)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            if text.endswith(b"\n"):
                self._reject(origin, error)
            else:
                self._report.drop("the last line was cut off as it was being written", origin)
            return
        self._sink.has_rows = True
        self._sink.fragments.chain_ids.setdefault(NETWORKS[line.chain].chain_id, origin)
        if line.number in self._held and self._held[line.number][1].hash != line.hash:
            for number in [number for number in self._held if number >= line.number]:
                orphan = self._sink.origin(self._held.pop(number)[0])
                self._report.remark("left out: blocks that a reorg orphaned", orphan)
        self._held[line.number] = row, line
        self.release_through(line.settled)

    def release_through(self, block: int | None) -> None:
        for number in [number for number in self._held if block is None or number <= block]:
            row, line = self._held.pop(number)
            try:
                replies = msgspec.json.decode(line.replies, type=BlockReplies)
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                self._reject(self._sink.origin(row), error)
                continue
            self._decoder.add(list(replies.results()), row)
            self._unflushed_bytes += len(line.replies)
        if block is None or self._unflushed_bytes >= CHUNK_BYTES:
            # A test network's transactions have another chain id than the one that it stood for.
            stated = self._sink.fragments.chain_ids
            self._decoder.flush(self._sink.fragments)
            self._sink.fragments.chain_ids = stated
            self._unflushed_bytes = 0
            self._report.stop_at_bad_row()

    def _reject(self, origin: RowOrigin, error: Exception) -> None:
        self._report.reject("the line is not one that follow recorded", origin, example=str(error))
