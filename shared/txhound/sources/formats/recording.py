"""What `follow --record` writes: a line of JSON for each block, as the node sent it."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct

from txhound.chain.networks import Chain

FORMAT_VERSION = 1
MAGIC = b'{"txhound_recording":'


class BlockReplies(Struct, omit_defaults=True):
    block: dict[str, Any]
    receipts: list[Any] | None = None
    logs: list[Any] | None = None
    """Only from a node that serves no receipts."""
    traces: list[Any] | None = None

    def results(self) -> Iterator[Any]:
        yield self.block
        for part in (self.receipts, self.logs, self.traces):
            yield from part or ()


class Line(Struct):
    """One with another hash for an earlier number orphans that block and all after it."""

    txhound_recording: int
    chain: Chain
    number: int
    hash: str
    settled: int
    """No later line orphans this block or any before it, so a reader need not hold them back."""
    replies: Raw
    """`BlockReplies`, left as text since a reader holds many back."""
