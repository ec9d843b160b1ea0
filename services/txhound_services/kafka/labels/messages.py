"""A label as a message. A withdrawal is the label again, with `withdrawal` set."""

from typing import Literal

import msgspec

from txhound.chain.networks import Chain
from txhound.errors import short_error
from txhound.labels.label import Label
from txhound_services.kafka.messages import BadMessageError, Message, read_header

LABEL_VERSION = 1
"""Other topics move to later versions without this one."""


class LabelHeader(msgspec.Struct, frozen=True, kw_only=True):
    """Not a `Header`, whose chain cannot be null."""

    kind: Literal["label"]
    format_version: int = LABEL_VERSION
    chain: Chain | None


_HEADER = msgspec.json.Decoder(LabelHeader)
_LABEL = msgspec.json.Decoder(Label)


def encode_label(label: Label) -> tuple[LabelHeader, bytes]:
    return LabelHeader(kind="label", chain=label.chain), msgspec.json.encode(label)


def read_label(message: Message) -> Label:
    if (version := read_header(message, _HEADER).format_version) != LABEL_VERSION:
        raise BadMessageError(f"its format, {version}, is not one that this txhound reads")
    try:
        return _LABEL.decode(message.body)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadMessageError(f"its label is invalid: {short_error(error)}") from error
