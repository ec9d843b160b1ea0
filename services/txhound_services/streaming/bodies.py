"""The bodies of batches on the features and scores topics, which are numpy's .npz.

A wallet or token is a nested record of fixed size. An .npz carries it as it lies in memory, with
its field names, where Arrow would take it apart into some ninety columns and back.
"""

import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from txhound.alerts.signal import Signal
from txhound.contracts.captures import TokenCaptures
from txhound.contracts.layout import CAPTURE, MOST_RELATED, TOKEN
from txhound.features.layout import WALLET, Records, addresses_of
from txhound.quoting import gist
from txhound.rules.ancestry import DESCENT
from txhound.scoring.contract_scorer import ScoredTokens
from txhound.scoring.scorer import Scores
from txhound.stages import CONTRACTS, prefixed, unprefixed
from txhound_services.streaming.messages import BadMessageError

WALLETS_PER_BATCH = 512
"""Or wallets and tokens that take as much room."""

_SCORED = np.dtype([("address", "V20"), ("block", "i8"), ("score", "f8")])
_RELATED = np.dtype([("address", "V20"), ("shared", "i1"), ("same_creator", "?"), ("weight", "f4")])
_LINKED = np.dtype([*_SCORED.descr, ("related", _RELATED, MOST_RELATED)])
_NUMBERS, _BYTES = np.dtype("f8"), np.dtype("u1")
_SIGNALS = msgspec.json.Decoder(list[Annotated[tuple[Signal, ...], msgspec.Meta(min_length=1)]])

_Arrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Ruled:
    """What the rule stage adds to a batch. The scorer only passes it on."""

    signals: Sequence[tuple[Signal, ...]] = ()
    descents: Records = field(default_factory=lambda: np.empty(0, DESCENT))

    def arrays(self) -> _Arrays:
        arrays: _Arrays = {"descents": self.descents} if len(self.descents) else {}
        if self.signals:
            arrays["signals"] = np.frombuffer(msgspec.json.encode(self.signals), np.uint8)
        return arrays

    @classmethod
    def read(cls, arrays: _Arrays) -> Self:
        arrays = {"descents": cls().descents, "signals": np.frombuffer(b"[]", np.uint8), **arrays}
        try:
            signals = _SIGNALS.decode(_array(arrays, "signals", _BYTES).tobytes())
        except (ValueError, msgspec.DecodeError) as error:
            raise BadMessageError(f"its signals are invalid: {gist(error)}") from error
        return cls(signals, _array(arrays, "descents", DESCENT))


@dataclass(frozen=True)
class Due:
    wallets: Records
    tokens: TokenCaptures = field(default_factory=TokenCaptures)
    ruled: Ruled = field(default_factory=Ruled)

    def encode(self) -> bytes:
        tokens = prefixed(CONTRACTS, vars(self.tokens)) if self.tokens else {}
        return _pack({"wallets": self.wallets, **tokens, **self.ruled.arrays()})

    @classmethod
    def decode(cls, body: bytes) -> Self:
        arrays = _unpack(body)
        wallets, tokens = _array(arrays, "wallets", WALLET), dict(unprefixed(CONTRACTS, arrays))
        return cls(wallets, _captures(tokens) if tokens else TokenCaptures(), Ruled.read(arrays))


@dataclass(frozen=True)
class Scored:
    every: Records
    """The address, block and score of each wallet in the batch."""
    suspects: Records
    """The whole records of those that passed the bundle's threshold."""
    suspect_scores: Scores
    every_token: Records = field(default_factory=lambda: np.empty(0, _LINKED))
    """As `every`, with the tokens `related` to each. `shared` is 0 in an empty place."""
    flagged_tokens: ScoredTokens = field(default_factory=ScoredTokens)
    ruled: Ruled = field(default_factory=Ruled)

    @classmethod
    def of(cls, wallets: Records, scores: Scores, threshold: float) -> Self:
        every = np.empty(len(wallets), _SCORED)
        every["address"], every["block"] = addresses_of(wallets), wallets["last_block"]
        every["score"] = scores.combined
        high = scores.combined >= threshold
        return cls(every, wallets[high], scores.take(high))

    def with_tokens(self, scored: ScoredTokens, flags: NDArray[np.bool_]) -> Self:
        captured, every = scored.captured, np.zeros(len(scored), _LINKED)
        every["address"], every["block"] = captured.addresses, captured.blocks
        every["score"] = scores = scored.scores.combined
        related, links = every["related"], captured.captures["links"]
        addresses = np.array([*addresses_of(captured.graphs), bytes(20)], "V20")
        related["address"], related["weight"] = addresses[captured.related], scored.attention
        related["shared"], related["same_creator"] = links["shared"], links["same_creator"]
        return replace(
            self, every_token=every[~np.isnan(scores)], flagged_tokens=scored.take(flags)
        )

    def encode(self) -> bytes:
        flagged, tokens = self.flagged_tokens, {}
        if len(self.every_token):
            tokens = {"every": self.every_token, "attention": flagged.attention}
            tokens |= vars(flagged.captured) | _score_arrays(flagged.scores)
        wallets = {"every": self.every, "suspects": self.suspects, **self.ruled.arrays()}
        return _pack(
            {**wallets, **_score_arrays(self.suspect_scores), **prefixed(CONTRACTS, tokens)}
        )

    @classmethod
    def decode(cls, body: bytes) -> Self:
        arrays = _unpack(body)
        suspects, tokens = _array(arrays, "suspects", WALLET), dict(unprefixed(CONTRACTS, arrays))
        wallets = _array(arrays, "every", _SCORED), suspects, _scores(arrays, len(suspects))
        if not tokens:
            return cls(*wallets, ruled=Ruled.read(arrays))
        captured, attention = _captures(tokens), _array(tokens, "attention", _NUMBERS, 2)
        if attention.shape != captured.related.shape:
            raise BadMessageError("its weights are not one for each link")
        flagged = ScoredTokens(captured, _scores(tokens, len(captured)), attention)
        return cls(*wallets, _array(tokens, "every", _LINKED), flagged, Ruled.read(arrays))


def _captures(arrays: _Arrays) -> TokenCaptures:
    captured = TokenCaptures(_array(arrays, "captures", CAPTURE), _array(arrays, "graphs", TOKEN))
    if not captured.is_sound():
        raise BadMessageError("its tokens refer to graphs or holders that it lacks")
    return captured


def _score_arrays(scores: Scores) -> _Arrays:
    return {"combined": scores.combined, **prefixed("model", scores.by_model)}


def _scores(arrays: _Arrays, rows: int) -> Scores:
    scores = Scores(_array(arrays, "combined", _NUMBERS), unprefixed("model", arrays))
    if any(own.shape != (rows,) for own in (scores.combined, *scores.by_model.values())):
        raise BadMessageError("its scores are not one for each suspect")
    return scores


def _pack(arrays: _Arrays) -> bytes:
    body = io.BytesIO()
    np.savez(body, allow_pickle=False, **arrays)
    return body.getvalue()


def _unpack(body: bytes) -> _Arrays:
    try:
        return dict(np.lib.npyio.NpzFile(io.BytesIO(body), allow_pickle=False))
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise BadMessageError(f"its body is damaged: {gist(error)}") from error


def _array(arrays: _Arrays, name: str, dtype: np.dtype[Any], axes: int = 1) -> NDArray[Any]:
    array = arrays.get(name)
    if not isinstance(array, np.ndarray) or array.dtype != dtype or array.ndim != axes:
        raise BadMessageError(f"its array {name} is missing or malformed")
    return array.view(dtype)
