"""Where followed blocks go. Each destination is a log of raw messages, and its own checkpoint."""

from collections.abc import Sequence
from typing import Protocol

from txhound.node.trail import Trail
from txhound_services.streaming.raw import Blocks, Entry, RawHeader, Revert, Skip


class Destination(Protocol):
    name: str

    def trail(self) -> Trail | None:
        """Where the log leaves off. None if it held messages once, and they have expired."""

    def deliver(self, messages: Sequence[tuple[RawHeader, bytes]]) -> None:
        """Blocks until they would survive a crash."""

    def checkpoint(self, *, final: bool = False) -> None:
        """Called often, and once more after a clean stop."""


def retrace(trail: Trail, entry: Entry, reach: int) -> None:
    """Moves `trail` as the follower's own moved when it sent `entry`."""
    match entry:
        case Blocks(header):
            trail.extend(header.last_block, header.hashes, final=header.replay, reach=reach)
        case Revert(block):
            trail.revert(block)
        case Skip():
            trail.skip_to(entry.last_block)
