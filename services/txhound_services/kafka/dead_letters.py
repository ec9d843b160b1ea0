"""The dead-letters topic: a message that could not be used, with where it was and why."""

import msgspec
from msgspec import Struct

from txhound_services.kafka.messages import FORMAT_VERSION, Message, read_header


class DeadLetter(Struct, frozen=True, kw_only=True):
    """The header of a dead letter. Its body is the original's, cut short if that is too large."""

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


_HEADERS = msgspec.json.Decoder(DeadLetter)


def read_dead_letter(message: Message) -> DeadLetter:
    return read_header(message, _HEADERS)
