"""A Kafka message, and the JSON header that says what its body is. See docs/formats.md."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from txhound.chain.networks import Chain
from txhound.errors import short_error
from txhound.labels.label import Label

FORMAT_VERSION = 1
FOLLOWED_VERSION = 2
"""Of the messages about followed blocks and switches, which a version 1 reader would get wrong."""
SIGNALS_VERSION = 3
"""Of the messages with labels or signals, which an earlier reader would silently drop."""
HEADER_NAME = "txhound"

Natural = Annotated[int, Meta(ge=0, le=2**62)]


class BadMessageError(Exception):
    """The message cannot be used. It goes to dead letters, with this as the reason."""


@dataclass(frozen=True)
class Message:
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


_Header = TypeVar("_Header")


def read_header(message: Message, decoder: msgspec.json.Decoder[_Header]) -> _Header:
    if message.header is None:
        raise BadMessageError(f"it has no {HEADER_NAME} header")
    try:
        version = msgspec.json.decode(message.header, type=_Versioned).format_version
        if version not in (FORMAT_VERSION, FOLLOWED_VERSION, SIGNALS_VERSION):
            raise BadMessageError(f"its format, {version}, is not one that this txhound reads")
        return decoder.decode(message.header)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadMessageError(f"its header is invalid: {short_error(error)}") from error


def read_labels(message: Message) -> list[Label]:
    try:
        return msgspec.json.decode(message.body, type=list[Label])
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadMessageError(f"its labels are invalid: {short_error(error)}") from error
