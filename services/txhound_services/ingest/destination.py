"""Where followed blocks go. Each destination is a log of raw messages, and its own checkpoint."""

from collections.abc import Sequence
from typing import Protocol

from txhound.sources.nodes.trail import ChainCursor
from txhound_services.kafka.raw import RawHeader


class Destination(Protocol):
    name: str

    def trail(self) -> ChainCursor | None:
        """Where the log leaves off. None if it held messages once, and they have expired."""

    def deliver(self, messages: Sequence[tuple[RawHeader, bytes]]) -> None:
        """Blocks until they would survive a crash."""

    def checkpoint(self, *, final: bool = False) -> None:
        """Called often, and once more after a clean stop."""
