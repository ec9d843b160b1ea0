"""The features and scores topics: the headers of their numbered batches."""

from typing import Annotated, Self, TypeAlias

import msgspec

from txhound.chain.networks import Chain
from txhound.models.manifest import Digest, Pin, Version
from txhound_services.kafka.messages import (
    FORMAT_VERSION,
    SIGNALS_VERSION,
    BadMessageError,
    Message,
    MessageHeader,
    Natural,
    read_header,
)


class BatchSource(msgspec.Struct, frozen=True, kw_only=True):
    """A batch's place in the set of all that were made of one raw message."""

    offset: Natural
    """Of the raw message, or of its last part."""
    after: Natural | None
    """The offset of the set before this one, or None if this is the first."""
    digest: Annotated[str, msgspec.Meta(max_length=64)]
    """Of the whole set. It tells apart the sets that other settings make of the same message."""
    part: Natural
    parts: Natural

    def __post_init__(self) -> None:
        if self.part >= self.parts:
            raise ValueError("its part is not one of its set")


class _NumberedHeader(MessageHeader, frozen=True, kw_only=True):
    """The header of a message that has a place in its chain's sequence."""

    sequence: Natural
    """Counts from 0 for each chain. Rebuilt state counts again, perhaps to other numbers."""
    source: BatchSource | None = None
    """What identifies the batch. Before format 4 there is none, and `sequence` does."""


class ShadowCounts(msgspec.Struct, frozen=True):
    """How many wallets and tokens two bundles scored, and how many of those each flagged."""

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


class BatchHeader(_NumberedHeader, frozen=True, tag="wallets"):
    """The header of a batch of wallets, tokens and signals, or of their scores."""

    bundle: Version
    first_block: Natural
    last_block: Natural
    replay: bool
    sent_at_ms: Natural
    more: bool = False
    """Whether the next batch is of the same blocks."""
    digest: Digest | None = None
    fallback: Pin | None = None
    shadow: Pin | None = None
    tally: ShadowCounts | None = None
    """The scorer's comparison with `shadow`."""
    times: tuple[Natural, ...] = ()
    """The Unix times of the followed blocks that this batch completes."""
    ends_input: bool = False
    looks_back: bool = False
    """Whether it holds what new labels revealed of earlier blocks, and no blocks of its own."""

    @property
    def pin(self) -> Pin:
        return Pin(self.bundle, self.digest)


class RevertHeader(_NumberedHeader, frozen=True, tag="revert"):
    """Says that the blocks after `block` are no longer part of the chain."""

    block: Natural


class LabelsHeader(_NumberedHeader, frozen=True, tag="labels", kw_only=True):
    """The header of labels that changed, which the body holds as a JSON array."""

    format_version: int = SIGNALS_VERSION


class GapHeader(_NumberedHeader, frozen=True, tag="gap"):
    """Says that some blocks were not examined, or not wholly."""

    first_block: Natural
    last_block: Natural
    replay: bool
    reason: str

    @classmethod
    def in_place_of(cls, lost: BatchHeader, reason: str) -> Self:
        """Return the gap that takes the place of a batch that could not be used."""
        return cls(
            first_block=lost.first_block,
            last_block=lost.last_block,
            replay=lost.replay,
            reason=reason,
            chain=lost.chain,
            sequence=lost.sequence,
            source=lost.source,
            format_version=lost.format_version if lost.source else FORMAT_VERSION,
        )


SequencedHeader: TypeAlias = BatchHeader | RevertHeader | LabelsHeader | GapHeader

_HEADERS: msgspec.json.Decoder[SequencedHeader] = msgspec.json.Decoder(SequencedHeader)


def read_batch_header(message: Message, chain: Chain | None = None) -> SequencedHeader:
    """Decode a header, or raise BadMessageError. With `chain`, it must be of that chain."""
    header = read_header(message, _HEADERS)
    if chain not in (None, header.chain):
        raise BadMessageError(f"it is of {header.chain}, in the partition of {chain}")
    return header
