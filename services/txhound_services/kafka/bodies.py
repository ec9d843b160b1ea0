"""The bodies of batches on the features and scores topics, which are numpy's .npz.

A wallet or token is a nested record of fixed size. An .npz carries it as it lies in memory, with
its field names, where Arrow would take it apart into some ninety columns and back. Records are
read by field name, so a service understands those of an earlier or a later txhound.
"""

import io
import zipfile
import zlib
from dataclasses import replace
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from txhound.alerts.inputs import (
    ANCESTORS,
    PRICED_TICK,
    TOKEN_SCORE,
    WALLET_SCORE,
    RuleOutput,
    ScoredBatch,
)
from txhound.alerts.signal import RuleSignal
from txhound.errors import short_error
from txhound.models.scorers import ScoredTokens, Scores
from txhound.pipeline import FeatureBatch
from txhound.state.records import LayoutError, converted
from txhound.state.store import TOKENS_PREFIX, prefixed, unprefixed
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.layout import CAPTURE, TOKEN
from txhound.wallets.layout import WALLET
from txhound_services.kafka.messages import BadMessageError, decode_json

WALLETS_PER_BATCH = 512
"""Or wallets and tokens that take as much room."""

_NUMBERS, _BYTES = np.dtype("f8"), np.dtype("u1")
_SIGNALS = msgspec.json.Decoder(list[Annotated[tuple[RuleSignal, ...], msgspec.Meta(min_length=1)]])

_Arrays: TypeAlias = dict[str, NDArray[Any]]


def encode_features(batch: FeatureBatch) -> bytes:
    """Return the body of a message on the features topic."""
    tokens = prefixed(TOKENS_PREFIX, vars(batch.tokens)) if batch.tokens else {}
    return _pack({"wallets": batch.wallets, **tokens, **_rule_arrays(batch.rules)})


def decode_features(body: bytes) -> FeatureBatch:
    """Read what `encode_features` wrote, or raise BadMessageError."""
    arrays = _unpack(body)
    tokens = unprefixed(TOKENS_PREFIX, arrays)
    return FeatureBatch(
        wallets=_array(arrays, "wallets", WALLET),
        tokens=_captures(tokens) if tokens else TokenCaptures(),
        rules=_rule_output(arrays),
    )


def encode_scores(batch: ScoredBatch) -> bytes:
    """Return the body of a message on the scores topic."""
    flagged, tokens = batch.flagged_tokens, {}
    if len(every := batch.token_scores[~np.isnan(batch.token_scores["score"])]):
        tokens = {"every": every, "attention": flagged.attention}
        tokens |= vars(flagged.captured) | _score_arrays(flagged.scores)
    wallets = {"every": batch.wallet_scores, "suspects": batch.suspects}
    wallets |= _score_arrays(batch.suspect_scores)
    return _pack({**wallets, **_rule_arrays(batch.rules), **prefixed(TOKENS_PREFIX, tokens)})


def decode_scores(body: bytes) -> ScoredBatch:
    """Read what `encode_scores` wrote, or raise BadMessageError."""
    arrays = _unpack(body)
    suspects = _array(arrays, "suspects", WALLET)
    batch = ScoredBatch(
        wallet_scores=_array(arrays, "every", WALLET_SCORE),
        suspects=suspects,
        suspect_scores=_scores(arrays, len(suspects)),
        rules=_rule_output(arrays),
    )
    if not (tokens := unprefixed(TOKENS_PREFIX, arrays)):
        return batch
    captured, attention = _captures(tokens), _array(tokens, "attention", _NUMBERS, axes=2)
    if attention.shape != captured.related.shape:
        raise BadMessageError("its weights are not one for each link")
    return replace(
        batch,
        token_scores=_array(tokens, "every", TOKEN_SCORE),
        flagged_tokens=ScoredTokens(captured, _scores(tokens, len(captured)), attention),
    )


def _rule_arrays(rules: RuleOutput) -> _Arrays:
    arrays: _Arrays = {"descents": rules.ancestors} if len(rules.ancestors) else {}
    if len(rules.ticks):
        arrays["ticks"] = rules.ticks
    if rules.signals:
        arrays["signals"] = np.frombuffer(msgspec.json.encode(rules.signals), np.uint8)
    return arrays


def _rule_output(arrays: _Arrays) -> RuleOutput:
    absent = {"descents": np.empty(0, ANCESTORS), "signals": np.frombuffer(b"[]", np.uint8)}
    arrays = {**absent, "ticks": np.empty(0, PRICED_TICK), **arrays}
    text = _array(arrays, "signals", _BYTES).tobytes()
    signals = decode_json(text, _SIGNALS, "its signals are invalid")
    return RuleOutput(
        signals, _array(arrays, "descents", ANCESTORS), _array(arrays, "ticks", PRICED_TICK)
    )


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
        raise BadMessageError(f"its body is damaged: {short_error(error)}") from error


def _array(arrays: _Arrays, name: str, dtype: np.dtype[Any], axes: int = 1) -> NDArray[Any]:
    array = arrays.get(name)
    if not isinstance(array, np.ndarray) or array.ndim != axes:
        raise BadMessageError(f"its array {name} is missing or malformed")
    try:
        return converted(array, dtype)
    except LayoutError as error:
        raise BadMessageError(f"its array {name} is malformed: {error}") from error
