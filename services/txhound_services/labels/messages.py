"""A label as a message. A withdrawal is the label again, with `withdrawal` set."""

from typing import Literal

import msgspec

from txhound.chain.networks import Chain
from txhound.labels.label import Label
from txhound_services.streaming.messages import (
    FORMAT_VERSION,
    BadMessageError,
    Message,
    read_header,
)


class LabelHeader(msgspec.Struct, frozen=True, kw_only=True):
    """Not a `Header`, whose chain cannot be null."""

    kind: Literal["label"]
    format_version: int = FORMAT_VERSION
    chain: Chain | None


_HEADER = msgspec.json.Decoder(LabelHeader)
_LABEL = msgspec.json.Decoder(Label)


def encode_label(label: Label) -> tuple[LabelHeader, bytes]:
    return LabelHeader(kind="label", chain=label.chain), msgspec.json.encode(label)


def read_label(message: Message) -> Label:
    read_header(message, _HEADER)
    try:
        return _LABEL.decode(message.body)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadMessageError(f"its label is invalid: {str(error)[:200]}") from error
