"""The raw topic: whole blocks as Arrow IPC, in parts if they are large, and control messages."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Self, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Meta

from txhound.bundles.manifest import Version
from txhound.bundles.pin import Digest, Pin
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.labels.label import Label
from txhound.quoting import gist
from txhound_services.streaming.messages import (
    FOLLOWED_VERSION,
    RULED_VERSION,
    BadMessageError,
    Header,
    Message,
    Natural,
    read_header,
    read_labels,
)
from txhound_services.streaming.topics import MOST_MESSAGE_BYTES

MOST_PARTS = 300
SKIPPED = "follow was told to skip them"


class Part(Header, frozen=True, tag="blocks"):
    """The parts of one batch have equal headers but for `part`."""

    first_block: Natural
    last_block: Natural
    replay: bool
    """Stored history: final, so it can never be reverted."""
    sent_at_ms: Natural
    crc32: Natural
    part: Natural
    parts: Annotated[int, Meta(ge=1, le=MOST_PARTS)]
    hashes: tuple[str, ...] = ()
    """Of the last blocks, in order, if they came from a node. Such blocks may have no records."""
    times: tuple[Natural, ...] = ()
    """Of those same blocks, in Unix seconds. Only metrics use them."""


class Revert(Header, frozen=True, tag="revert"):
    """The blocks after `block` are no longer part of the chain."""

    block: Natural


class Skip(Header, frozen=True, tag="skip", kw_only=True):
    """The operator chose to go on without these blocks."""

    format_version: int = FOLLOWED_VERSION
    first_block: Natural
    last_block: Natural


_Request = Annotated[str, Meta(max_length=64)]


class Cause(StrEnum):
    CONFIGURED = "configured"
    PROMOTION = "promotion"
    AUTOMATIC = "automatic"
    ROLLBACK = "rollback"


class UseBundle(Header, frozen=True, tag="use-bundle"):
    bundle: Version
    from_block: Natural | None = None
    """None is for all that follows in the log."""
    digest: Digest | None = None
    cause: Cause | None = None
    request: _Request = ""
    """The sender finds the ruling by it."""
    sent_at_ms: Natural = 0
    shipped: bool = False
    """The `model` setting is unset, and this is the bundle that ships."""

    @classmethod
    def ordering(
        cls, chain: Chain, pin: Pin, cause: Cause, from_block: int | None, request: str, at_ms: int
    ) -> Self:
        given = pin.version, from_block, pin.digest, cause, request, at_ms
        return cls(*given, chain=chain, format_version=FOLLOWED_VERSION)

    @property
    def pin(self) -> Pin:
        return Pin(self.bundle, self.digest)


class Shadow(Header, frozen=True, tag="shadow", kw_only=True):
    """Names the candidate that is scored beside the active bundle, or none."""

    format_version: int = FOLLOWED_VERSION
    pin: Pin | None
    request: _Request = ""


class Relabel(Header, frozen=True, tag="labels", kw_only=True):
    """Its body is labels, as a JSON array. They hold for all that follows in the log."""

    format_version: int = RULED_VERSION


@dataclass(frozen=True)
class Labels:
    labels: list[Label]


@dataclass(frozen=True)
class Blocks:
    header: Part
    records: ChainBatch


@dataclass(frozen=True)
class Rejected:
    message: Message
    reason: str
    lost: Part | None = None
    """The header of blocks that were thereby not read."""


Entry: TypeAlias = Blocks | Revert | Skip | UseBundle | Shadow | Labels | Rejected
RawHeader: TypeAlias = Part | Revert | Skip | UseBundle | Shadow | Relabel

_HEADERS: msgspec.json.Decoder[RawHeader] = msgspec.json.Decoder(RawHeader)


def encode_blocks(
    chain: Chain,
    records: ChainBatch,
    *,
    replay: bool,
    sent_at_ms: int,
    first_block: int | None = None,
    hashes: Sequence[str] = (),
    times: Sequence[int] = (),
) -> list[tuple[Part, bytes]]:
    """Blocks from a node have a hash each, from `first_block` on."""
    if first_block is None:
        first_block, last_block = records.first_block, records.last_block
    else:
        last_block = first_block + len(hashes) - 1
    assert first_block is not None and last_block is not None  # noqa: PT018
    sink = pa.BufferOutputStream()
    for table in records.tables:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
    body = sink.getvalue().to_pybytes()
    starts = range(0, len(body), MOST_MESSAGE_BYTES)
    if len(starts) > MOST_PARTS:
        limit = MOST_PARTS * MOST_MESSAGE_BYTES // 10**6
        raise InputError(f"blocks {first_block} to {last_block} pass the limit of {limit} MB")
    header = Part(
        first_block, last_block, replay, sent_at_ms, zlib.crc32(body), 0, len(starts), chain=chain
    )
    if hashes:
        kept = slice(-1 if replay else 0, None)
        header = msgspec.structs.replace(
            header,
            hashes=tuple(hashes[kept]),
            # A node may give any number, and no block must be refused for the sake of a metric.
            times=tuple(min(time, 2**32) for time in times[kept]),
            format_version=FOLLOWED_VERSION,
        )
    return [
        (msgspec.structs.replace(header, part=part), body[start : start + MOST_MESSAGE_BYTES])
        for part, start in enumerate(starts)
    ]


class RawReader:
    """Reads one chain's partition in order. Blocks come out only when all their parts are in."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._begun: Part | None = None
        self._parts: list[Message] = []

    @property
    def oldest_needed(self) -> int | None:
        """The offset of the first part of an unfinished batch."""
        return self._parts[0].offset if self._parts else None

    def read(self, message: Message) -> Iterator[Entry]:
        try:
            header = read_header(message, _HEADERS)
            if header.chain is not self._chain:
                raise BadMessageError(f"it is of {header.chain}, in the partition of {self._chain}")
            entry = Labels(read_labels(message)) if isinstance(header, Relabel) else header
        except BadMessageError as error:
            yield Rejected(message, str(error))
            return
        if isinstance(entry, Part):
            yield from self._read_part(entry, message)
        else:
            yield entry

    def _read_part(self, header: Part, message: Message) -> Iterator[Entry]:
        if header.part == 0:
            # A producer that was killed part-way sends the same blocks again when it resumes.
            if self._begun and header.first_block > self._begun.first_block:
                reason = f"only {len(self._parts)} of its {self._begun.parts} parts arrived"
                yield Rejected(self._parts[0], reason, self._begun)
            self._begun, self._parts = header, []
        elif not self._begun or header != msgspec.structs.replace(
            self._begun, part=len(self._parts)
        ):
            yield Rejected(message, "the parts before it are missing", header)
            return
        self._parts.append(message)
        if len(self._parts) == header.parts:
            parts, self._begun, self._parts = self._parts, None, []
            try:
                yield Blocks(header, _decode(header, b"".join(part.body for part in parts)))
            except BadMessageError as error:
                yield Rejected(parts[0], str(error), header)


def _decode(header: Part, body: bytes) -> ChainBatch:
    if zlib.crc32(body) != header.crc32:
        raise BadMessageError("its checksum is wrong")
    source, tables = pa.BufferReader(body), []
    try:
        for expected in ChainBatch().tables:
            table = pa.ipc.open_stream(source).read_all()
            if table.schema != expected.schema:
                raise BadMessageError("its columns are not those of chain records")
            table.validate(full=True)
            _check_rows(table)
            tables.append(table)
    except (pa.ArrowException, OSError) as error:
        raise BadMessageError(f"its body is not Arrow IPC: {gist(error)}") from error
    records = ChainBatch(*tables)
    span = header.first_block, header.last_block
    if header.hashes:
        fits = records.between(*span).rows == records.rows and span[0] <= span[1]
    else:
        fits = (records.first_block, records.last_block) == span
    if not fits:
        raise BadMessageError("its blocks are not those that its header names")
    return records


def _check_rows(table: pa.Table) -> None:
    for field in table.schema:
        if not field.nullable and table[field.name].null_count:
            raise BadMessageError(f"a row has no {field.name}")
    blocks, times = table["block_number"].to_numpy(), table["block_timestamp"].to_numpy()
    if np.any(blocks[1:] < blocks[:-1]):
        raise BadMessageError("its rows are not in block order")
    if np.any((times < 0) | (times >= 2**32)):
        raise BadMessageError("a block's time is not in Unix seconds")
