"""The features and scores topics: the headers of their numbered batches."""

from typing import Self, TypeAlias

import msgspec

from txhound.chain.networks import Chain
from txhound.models.manifest import Digest, Pin, Version
from txhound_services.kafka.messages import (
    SIGNALS_VERSION,
    BadMessageError,
    Message,
    MessageHeader,
    Natural,
    read_header,
)


class Numbered(MessageHeader, frozen=True, kw_only=True):
    sequence: Natural
    """Counts from 0 for each chain, with no gaps. A repeated number is a repeated batch."""


class ShadowCounts(msgspec.Struct, frozen=True):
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


class BatchHeader(Numbered, frozen=True, tag="wallets"):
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
    tally: ShadowCounts | None = None
    """The scorer's comparison with `shadow`."""
    times: tuple[Natural, ...] = ()
    """Of the followed blocks that this batch completes."""

    @property
    def pin(self) -> Pin:
        return Pin(self.bundle, self.digest)


class RevertHeader(Numbered, frozen=True, tag="revert"):
    block: Natural


class LabelsHeader(Numbered, frozen=True, tag="labels", kw_only=True):
    """Its body is labels, as a JSON array."""

    format_version: int = SIGNALS_VERSION


class GapHeader(Numbered, frozen=True, tag="gap"):
    """Blocks that were not examined, or not wholly."""

    first_block: Natural
    last_block: Natural
    replay: bool
    reason: str

    @classmethod
    def in_place_of(cls, lost: BatchHeader, reason: str) -> Self:
        span = lost.first_block, lost.last_block
        return cls(*span, lost.replay, reason, chain=lost.chain, sequence=lost.sequence)


SequencedHeader: TypeAlias = BatchHeader | RevertHeader | LabelsHeader | GapHeader

_HEADERS: msgspec.json.Decoder[SequencedHeader] = msgspec.json.Decoder(SequencedHeader)


def read_batch_header(message: Message, chain: Chain | None = None) -> SequencedHeader:
    header = read_header(message, _HEADERS)
    if chain not in (None, header.chain):
        raise BadMessageError(f"it is of {header.chain}, in the partition of {chain}")
    return header
