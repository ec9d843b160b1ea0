"""The raw topic: whole blocks as Arrow IPC, in parts if they are large, and control messages."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Annotated, Self, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Meta

from txhound.chain.clock import now_ms
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError, short_error
from txhound.labels.label import Label
from txhound.models.manifest import Digest, Pin, Version
from txhound_services.kafka.messages import (
    FOLLOWED_VERSION,
    SIGNALS_VERSION,
    BadMessageError,
    Message,
    MessageHeader,
    Natural,
    read_header,
    read_labels,
)
from txhound_services.kafka.topics import MAX_MESSAGE_BYTES

MAX_PARTS = 300
# These come first in every body, in this order. A later table gives its name in its metadata.
_FIRST_TABLES = "transactions", "internal_transfers", "logs", "token_transfers"
_TABLE = b"txhound.table"
_MAX_TABLES = 64
SKIPPED = "follow was told to skip them"


class BlocksHeader(MessageHeader, frozen=True, tag="blocks"):
    """The header of one part of some blocks. All parts have the same one, but for `part`."""

    first_block: Natural
    last_block: Natural
    replay: bool
    """Whether they are stored history, which is final and can never be reverted."""
    sent_at_ms: Natural
    crc32: Natural
    part: Natural
    parts: Annotated[int, Meta(ge=1, le=MAX_PARTS)]
    hashes: tuple[str, ...] = ()
    """The last blocks' hashes, in order, if they came from a node. They may have no records."""
    times: tuple[Natural, ...] = ()
    """The Unix times of those same blocks. Only metrics use them."""
    ends_input: bool = False
    """Whether a replay ends with these blocks, so that no update may wait for later ones."""


class Revert(MessageHeader, frozen=True, tag="revert"):
    """The blocks after `block` are no longer part of the chain."""

    block: Natural


class Skip(MessageHeader, frozen=True, tag="skip", kw_only=True):
    """The operator chose to go on without these blocks."""

    format_version: int = FOLLOWED_VERSION
    first_block: Natural
    last_block: Natural


_Request = Annotated[str, Meta(max_length=64)]


class SwitchCause(StrEnum):
    """Why a chain switches to a bundle."""

    CONFIGURED = "configured"
    PROMOTION = "promotion"
    AUTOMATIC = "automatic"
    ROLLBACK = "rollback"


class UseBundle(MessageHeader, frozen=True, tag="use-bundle"):
    """Asks that a bundle score the chain from some block on."""

    bundle: Version
    from_block: Natural | None = None
    """None means for all that follows in the log."""
    digest: Digest | None = None
    cause: SwitchCause | None = None
    request: _Request = ""
    """An id by which the sender finds the decision."""
    sent_at_ms: Natural = 0
    shipped: bool = False
    """Whether the `model` setting is unset, and this is the bundle that ships."""

    @classmethod
    def of(
        cls,
        chain: Chain,
        pin: Pin,
        cause: SwitchCause,
        *,
        from_block: int | None,
        request: str = "",
    ) -> Self:
        """Return a request that is sent now."""
        return cls(
            bundle=pin.version,
            from_block=from_block,
            digest=pin.digest,
            cause=cause,
            request=request,
            sent_at_ms=now_ms(),
            chain=chain,
            format_version=FOLLOWED_VERSION,
        )

    @property
    def pin(self) -> Pin:
        return Pin(self.bundle, self.digest)


class Shadow(MessageHeader, frozen=True, tag="shadow", kw_only=True):
    """Names the candidate that is scored beside the active bundle, or none."""

    format_version: int = FOLLOWED_VERSION
    pin: Pin | None
    request: _Request = ""


class Relabel(MessageHeader, frozen=True, tag="labels", kw_only=True):
    """The header of labels, which the body holds as a JSON array. They apply from here on."""

    format_version: int = SIGNALS_VERSION


@dataclass(frozen=True)
class RawLabels:
    """Labels that were read from the raw topic."""

    labels: list[Label]


@dataclass(frozen=True)
class RawBlocks:
    """Blocks that were read from the raw topic, with all their parts joined."""

    header: BlocksHeader
    records: ChainBatch


@dataclass(frozen=True)
class Rejected:
    """A message that could not be used, and why."""

    message: Message
    reason: str
    lost: BlocksHeader | None = None
    """The header of blocks that were thereby not read."""


Entry: TypeAlias = RawBlocks | Revert | Skip | UseBundle | Shadow | RawLabels | Rejected
RawHeader: TypeAlias = BlocksHeader | Revert | Skip | UseBundle | Shadow | Relabel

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
    ends_input: bool = False,
) -> list[tuple[BlocksHeader, bytes]]:
    """Return the messages that carry whole blocks. From a node, each block has its hash."""
    if first_block is None:
        first_block, last_block = records.first_block, records.last_block
    else:
        last_block = first_block + len(hashes) - 1
    assert first_block is not None and last_block is not None  # noqa: PT018
    body = _encode_tables(records)
    starts = range(0, len(body), MAX_MESSAGE_BYTES)
    if len(starts) > MAX_PARTS:
        limit = MAX_PARTS * MAX_MESSAGE_BYTES // 10**6
        raise InputError(f"blocks {first_block} to {last_block} pass the limit of {limit} MB")
    header = BlocksHeader(
        first_block=first_block,
        last_block=last_block,
        replay=replay,
        sent_at_ms=sent_at_ms,
        crc32=zlib.crc32(body),
        part=0,
        parts=len(starts),
        ends_input=ends_input,
        chain=chain,
    )
    if hashes:
        kept = slice(-1 if replay else 0, None)
        header = msgspec.structs.replace(
            header,
            hashes=tuple(hashes[kept]),
            # A node may give any number, and no block must be refused for the sake of a metric.
            times=tuple(min(seconds, 2**32) for seconds in times[kept]),
            format_version=FOLLOWED_VERSION,
        )
    return [
        (msgspec.structs.replace(header, part=part), body[start : start + MAX_MESSAGE_BYTES])
        for part, start in enumerate(starts)
    ]


class RawReader:
    """Reads one chain's partition in order. Blocks come out only when all their parts are in."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._begun: BlocksHeader | None = None
        self._parts: list[Message] = []

    @property
    def oldest_needed(self) -> int | None:
        """The offset of the first part of an unfinished batch."""
        return self._parts[0].offset if self._parts else None

    def read(self, message: Message) -> Iterator[Entry]:
        """Take the next message, and yield whatever it completes. Bad input is `Rejected`."""
        try:
            header = read_header(message, _HEADERS)
            if header.chain != self._chain:
                raise BadMessageError(f"it is of {header.chain}, in the partition of {self._chain}")
            entry = RawLabels(read_labels(message)) if isinstance(header, Relabel) else header
        except BadMessageError as error:
            yield Rejected(message, str(error))
            return
        if isinstance(entry, BlocksHeader):
            yield from self._read_part(entry, message)
        else:
            yield entry

    def _read_part(self, header: BlocksHeader, message: Message) -> Iterator[Entry]:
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
                yield RawBlocks(header, _decode(header, b"".join(part.body for part in parts)))
            except BadMessageError as error:
                yield Rejected(parts[0], str(error), header)


def _decode(header: BlocksHeader, body: bytes) -> ChainBatch:
    if zlib.crc32(body) != header.crc32:
        raise BadMessageError("its checksum is wrong")
    try:
        records = _decode_tables(body)
    except (pa.ArrowException, OSError) as error:
        raise BadMessageError(f"its body is not Arrow IPC: {short_error(error)}") from error
    span = header.first_block, header.last_block
    if header.hashes:
        fits = records.between(*span).rows == records.rows and span[0] <= span[1]
    else:
        fits = (records.first_block, records.last_block) == span
    if not fits:
        raise BadMessageError("its blocks are not those that its header names")
    return records


def _encode_tables(records: ChainBatch) -> bytes:
    sink = pa.BufferOutputStream()
    for field, table in zip(fields(records), records.tables, strict=True):
        with pa.ipc.new_stream(sink, table.schema.with_metadata({_TABLE: field.name})) as writer:
            writer.write_table(table)
    return bytes(sink.getvalue())


def _decode_tables(body: bytes) -> ChainBatch:
    """Read the tables and columns that this txhound knows, and pass over any others.

    A table that is absent is empty, and a column that is absent is null.
    """
    source, empty = pa.BufferReader(body), ChainBatch()
    known = {field.name for field in fields(empty)}
    tables: dict[str, pa.Table] = {}
    for number in range(_MAX_TABLES):
        if number >= len(_FIRST_TABLES) and source.tell() == len(body):
            return ChainBatch(**tables)
        table = pa.ipc.open_stream(source).read_all()
        if number < len(_FIRST_TABLES):
            name = _FIRST_TABLES[number]
        else:
            name = (table.schema.metadata or {}).get(_TABLE, b"").decode(errors="replace")
        if name in tables:
            raise BadMessageError(f"it has two tables of {name}")
        if name in known:
            tables[name] = _with_schema(table, getattr(empty, name).schema)
            tables[name].validate(full=True)
            _check_rows(tables[name])
    raise BadMessageError(f"it has {_MAX_TABLES} tables or more")


def _with_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if table.schema == schema:
        return table.replace_schema_metadata()
    columns = []
    for field in schema:
        found = table.schema.get_all_field_indices(field.name)
        if not found and field.nullable:
            columns.append(pa.nulls(len(table), field.type))
        elif len(found) == 1 and table[field.name].type == field.type:
            columns.append(table[field.name])
        else:
            raise BadMessageError(
                f"its columns are not those of chain records: {field.name} is missing or malformed"
            )
    return pa.Table.from_arrays(columns, schema=schema)


def _check_rows(table: pa.Table) -> None:
    for field in table.schema:
        if not field.nullable and table[field.name].null_count:
            raise BadMessageError(f"a row has no {field.name}")
    blocks, times = table["block_number"].to_numpy(), table["block_timestamp"].to_numpy()
    if np.any(blocks[1:] < blocks[:-1]):
        raise BadMessageError("its rows are not in block order")
    if np.any((times < 0) | (times >= 2**32)):
        raise BadMessageError("a block's time is not in Unix seconds")
