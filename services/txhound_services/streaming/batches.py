"""The features and scores topics: the headers of their numbered batches."""

from typing import Self, TypeAlias

import msgspec

from txhound.bundles.manifest import Version
from txhound.bundles.pin import Digest, Pin
from txhound.chain.networks import Chain
from txhound_services.streaming.messages import (
    RULED_VERSION,
    BadMessageError,
    Header,
    Message,
    Natural,
    read_header,
)


class Numbered(Header, frozen=True, kw_only=True):
    sequence: Natural
    """Counts from 0 for each chain, with no gaps. A repeated number is a repeated batch."""


class Tally(msgspec.Struct, frozen=True):
    """Of the wallets and tokens that two bundles scored, how many each flagged."""

    wallets: Natural = 0
    active: Natural = 0
    candidate: Natural = 0
    both: Natural = 0
    score_gap: float = 0
    """The sum of the absolute differences in score."""
    failures: Natural = 0
    """Batches that the candidate could not score."""

    def __add__(self, other: Self) -> Self:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return type(self)(*(ours + theirs for ours, theirs in pairs))


class Wallets(Numbered, frozen=True, tag="wallets"):
    """Its body may hold tokens too."""

    bundle: Version
    first_block: Natural
    last_block: Natural
    replay: bool
    sent_at_ms: Natural
    more: bool = False
    """The next batch is of the same blocks."""
    digest: Digest | None = None
    fallback: Pin | None = None
    shadow: Pin | None = None
    tally: Tally | None = None
    """The scorer's comparison with `shadow`."""
    times: tuple[Natural, ...] = ()
    """Of the followed blocks that this batch completes."""

    @property
    def pin(self) -> Pin:
        return Pin(self.bundle, self.digest)


class Reverted(Numbered, frozen=True, tag="revert"):
    block: Natural


class Relabelled(Numbered, frozen=True, tag="labels", kw_only=True):
    """Its body is labels, as a JSON array."""

    format_version: int = RULED_VERSION


class Gap(Numbered, frozen=True, tag="gap"):
    """Blocks that were not examined, or not wholly."""

    first_block: Natural
    last_block: Natural
    replay: bool
    reason: str

    @classmethod
    def in_place_of(cls, lost: Wallets, reason: str) -> Self:
        span = lost.first_block, lost.last_block
        return cls(*span, lost.replay, reason, chain=lost.chain, sequence=lost.sequence)


Batch: TypeAlias = Wallets | Reverted | Relabelled | Gap

_HEADERS: msgspec.json.Decoder[Batch] = msgspec.json.Decoder(Batch)


def read_batch_header(message: Message, chain: Chain | None = None) -> Batch:
    header = read_header(message, _HEADERS)
    if chain not in (None, header.chain):
        raise BadMessageError(f"it is of {header.chain}, in the partition of {chain}")
    return header
