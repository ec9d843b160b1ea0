"""The features and scores topics: numbered batches, whose bodies are numpy's .npz.

A wallet is a nested record of fixed size. An .npz carries it as it lies in memory, with its field
names, where Arrow would take it apart into some ninety columns and back.
"""

import io
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from txhound.bundles.manifest import Version
from txhound.bundles.pin import Digest, Pin
from txhound.chain.networks import Chain
from txhound.features.layout import WALLET, Records, addresses_of
from txhound.scoring.scorer import Scores
from txhound_services.streaming.messages import (
    BadMessageError,
    Header,
    Message,
    Natural,
    read_header,
)

WALLETS_PER_BATCH = 512

_SCORED = np.dtype([("address", "V20"), ("block", "i8"), ("score", "f8")])


class Numbered(Header, frozen=True, kw_only=True):
    sequence: Natural
    """Counts from 0 for each chain, with no gaps. A repeated number is a repeated batch."""


class Tally(msgspec.Struct, frozen=True):
    """Of the wallets that two bundles both scored, how many each put over its threshold."""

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

    @property
    def pin(self) -> Pin:
        return Pin(self.bundle, self.digest)


class Reverted(Numbered, frozen=True, tag="revert"):
    block: Natural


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


Batch: TypeAlias = Wallets | Reverted | Gap

_HEADERS: msgspec.json.Decoder[Batch] = msgspec.json.Decoder(Batch)


def read_batch_header(message: Message, chain: Chain | None = None) -> Batch:
    header = read_header(message, _HEADERS)
    if chain not in (None, header.chain):
        raise BadMessageError(f"it is of {header.chain}, in the partition of {chain}")
    return header


def encode_wallets(wallets: Records) -> bytes:
    return _pack(wallets=wallets)


def decode_wallets(body: bytes) -> Records:
    return _unpack(body, wallets=WALLET)["wallets"]


@dataclass(frozen=True)
class Scored:
    every: Records
    """The address, block and score of each wallet in the batch."""
    suspects: Records
    """The whole records of those that passed the bundle's threshold."""
    suspect_scores: Scores

    @classmethod
    def of(cls, wallets: Records, scores: Scores, threshold: float) -> Self:
        every = np.empty(len(wallets), _SCORED)
        every["address"], every["block"] = addresses_of(wallets), wallets["last_block"]
        every["score"] = scores.combined
        high = scores.combined >= threshold
        return cls(every, wallets[high], scores.take(high))

    def encode(self) -> bytes:
        return _pack(
            every=self.every,
            suspects=self.suspects,
            combined=self.suspect_scores.combined,
            **{f"model.{name}": own for name, own in self.suspect_scores.by_model.items()},
        )

    @classmethod
    def decode(cls, body: bytes) -> Self:
        arrays = _unpack(body, every=_SCORED, suspects=WALLET, combined=np.dtype("f8"))
        by_model = {
            k.removeprefix("model."): a for k, a in arrays.items() if k.startswith("model.")
        }
        scores = Scores(arrays["combined"], by_model)
        if any(
            own.shape != arrays["suspects"].shape for own in (scores.combined, *by_model.values())
        ):
            raise BadMessageError("its scores are not one for each wallet")
        return cls(arrays["every"], arrays["suspects"], scores)


def _pack(**arrays: NDArray[Any]) -> bytes:
    body = io.BytesIO()
    np.savez(body, allow_pickle=False, **arrays)
    return body.getvalue()


def _unpack(body: bytes, **required: np.dtype[Any]) -> dict[str, NDArray[Any]]:
    try:
        arrays = dict(np.lib.npyio.NpzFile(io.BytesIO(body), allow_pickle=False))
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise BadMessageError(f"its body is damaged: {str(error)[:200]}") from error
    for name, dtype in required.items():
        array = arrays.get(name)
        if not isinstance(array, np.ndarray) or array.dtype != dtype or array.ndim != 1:
            raise BadMessageError(f"its array {name} is missing or malformed")
        arrays[name] = array.view(dtype)
    return arrays
