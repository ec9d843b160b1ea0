"""Defines a Kafka message, its JSON header, and dead letters. See docs/formats.md."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.json import Decoder

from txhound.chain.networks import Chain
from txhound.errors import short_error
from txhound.labels.label import Label

FORMAT_VERSION = 1
FOLLOWED_VERSION = 2
"""Of the messages about followed blocks and switches, which a version 1 reader would get wrong."""
SIGNALS_VERSION = 3
"""Of the messages with labels or signals, which an earlier reader would silently drop."""
SOURCE_VERSION = 4
"""Of the batches that name their raw message, which an earlier scorer would not pass on."""
HEADER_NAME = "txhound"

Natural = Annotated[int, Meta(ge=0, le=2**62)]
_Decoded = TypeVar("_Decoded")


class BadMessageError(Exception):
    """The message cannot be used. It goes to dead letters, with this as the reason."""


@dataclass(frozen=True)
class Message:
    """A message as it was read, with txhound's header not yet decoded."""

    offset: int
    header: bytes | None
    body: bytes
    is_latest: bool = True
    """False if its partition is known to hold a later one."""

    @classmethod
    def of(cls, offset: int, headers: Any, body: bytes | None) -> "Message":
        return cls(offset, dict(headers or ()).get(HEADER_NAME), body or b"")


class MessageHeader(Struct, frozen=True, kw_only=True, tag_field="kind"):
    format_version: int = FORMAT_VERSION
    chain: Chain


class _Versioned(Struct):
    format_version: int


_VERSION = Decoder(_Versioned)


class DeadLetter(Struct, frozen=True, kw_only=True):
    """The header of a message that could not be used. Its body is the original's, or its start."""

    format_version: int = FORMAT_VERSION
    topic: str
    partition: int
    offset: int
    service: str
    reason: str
    body_bytes: int
    original_header: str | None

    @property
    def origin(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"


def read_header(message: Message, decoder: Decoder[_Decoded]) -> _Decoded:
    """Decode a message's header, or raise BadMessageError."""
    if message.header is None:
        raise BadMessageError(f"it has no {HEADER_NAME} header")
    version = decode_json(message.header, _VERSION, "its header is invalid").format_version
    check_version(version, FORMAT_VERSION, FOLLOWED_VERSION, SIGNALS_VERSION, SOURCE_VERSION)
    return decode_json(message.header, decoder, "its header is invalid")


def read_labels(message: Message) -> list[Label]:
    return decode_json(message.body, Decoder(list[Label]), "its labels are invalid")


def read_dead_letter(message: Message) -> DeadLetter:
    return read_header(message, Decoder(DeadLetter))


def check_version(version: int, *known: int) -> None:
    if version not in known:
        raise BadMessageError(f"its format, {version}, is not one that this txhound reads")


def decode_json(text: bytes, decoder: Decoder[_Decoded], complaint: str) -> _Decoded:
    """Decode JSON, or raise BadMessageError with the complaint and its cause."""
    try:
        return decoder.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadMessageError(f"{complaint}: {short_error(error)}") from error
