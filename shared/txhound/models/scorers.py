"""Runs a bundle's models on wallet and token records, and gives calibrated probabilities.

In single precision, or on a GPU, a score's last digits depend on the size of its batch. So every
score that could raise an alert is *settled*: computed again, in double precision on the CPU.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.errors import InputError, short_error
from txhound.models.bundle import Bundle
from txhound.models.eligibility import can_alert
from txhound.models.manifest import Manifest, TokenModel
from txhound.models.runtime import Session, open_sessions, run
from txhound.settings import VRAM_MEGABYTES, Device
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.layout import CAPTURE, MAX_RELATED, NO_GRAPH, TOKEN
from txhound.tokens.tensors import GraphTensors, link_features
from txhound.wallets.layout import WALLET
from txhound.wallets.tensors import ModelInputs

NO_EVIDENCE = 0.5
"""The score of an address that has done nothing: the even odds that scores are calibrated to."""

Timer: TypeAlias = Callable[[str], AbstractContextManager[object]]
"""Takes a model's name, and gives a context manager that is entered around each run of it."""

# Each bounds the tensors of one run, whatever the size of the batch.
_WALLETS_PER_RUN = {Device.CPU: 1024, Device.CUDA: 8192}
_GRAPHS_PER_RUN = 128
_TOKENS_PER_RUN = 1024

_MAX_CACHED = 20_000
_SETTLED_MARGIN = 1e-3
"""Scores this far below the threshold are settled too. It is a hundred times their error."""


@dataclass(frozen=True)
class Scores:
    """The probability of fraud for each wallet or token: combined, and by each model alone."""

    combined: NDArray[np.float64]
    by_model: Mapping[str, NDArray[np.float64]]

    @classmethod
    def calibrated(
        cls, model: Manifest | TokenModel, logits: NDArray[np.float64], known: NDArray[np.bool_]
    ) -> Self:
        """Turn logits, a row for each model, into scores. Rows not `known` get even odds."""
        combined = np.full(len(known), model.intercept)
        by_model = {}
        for entry, logit in zip(model.models, logits, strict=True):
            combined += entry.weight * logit
            own = sigmoid(entry.slope * logit + entry.intercept)
            by_model[entry.name] = np.where(known, own, NO_EVIDENCE)
        return cls(np.where(known, sigmoid(combined), NO_EVIDENCE), by_model)

    def to_settle(self, model: Manifest | TokenModel) -> NDArray[np.intp]:
        """Return the rows that reach the threshold, or that might if they were exact."""
        return np.flatnonzero(~(self.combined < model.threshold - _SETTLED_MARGIN))

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        by_model = {name: scores[rows] for name, scores in self.by_model.items()}
        return type(self)(self.combined[rows], by_model)


class WalletScorer:
    """Scores wallet records. It keeps no state. `used` is the device that it runs on."""

    def __init__(
        self,
        bundle: Bundle,
        device: Device = Device.CPU,
        vram_megabytes: int = VRAM_MEGABYTES,
        *,
        quick: bool = False,
    ) -> None:
        self.timer: Timer = nullcontext
        self._manifest = bundle.manifest
        self._feature_names = bundle.manifest.feature_names
        models = [bundle.files[model.file] for model in bundle.manifest.models]
        with as_bundle_error(bundle):
            self._runtime = open_sessions(models, device, vram_megabytes, quick=quick)
            self._exact = open_sessions(models, Device.CPU).sessions
            self.used = self._runtime.device
            self._rows_per_run = _WALLETS_PER_RUN[self.used]
            # Too low a cap on VRAM must show now, and not in the first large batch.
            self.score(np.zeros(self._rows_per_run if self.used is Device.CUDA else 1, WALLET))

    @property
    def device(self) -> str:
        """The device in use and, when `auto` found no GPU, why."""
        return self._runtime.describe()

    def score(self, wallets: Records) -> Scores:
        names, coin_dollars = self._feature_names, self._manifest.coin_dollars
        return self._score(
            lambda rows: ModelInputs.of(wallets[rows], names, coin_dollars), wallets["activity"] > 0
        )

    def score_inputs(self, inputs: ModelInputs, has_activity: NDArray[np.bool_]) -> Scores:
        """Score wallets whose tensors are already made."""
        return self._score(inputs.take, has_activity)

    def _score(self, inputs_of: Callable[[slice], ModelInputs], known: NDArray[np.bool_]) -> Scores:
        manifest, sessions = self._manifest, self._runtime.sessions
        logits = np.empty((len(sessions), len(known)))
        unsettled = [n for n, session in enumerate(sessions) if session is not self._exact[n]]
        for rows in _row_slices(len(known), self._rows_per_run):
            inputs, own = inputs_of(rows), logits[:, rows]
            for number, entry in enumerate(manifest.models):
                with self.timer(entry.name):
                    own[number] = run_model(sessions[number], inputs)
            if not unsettled:
                continue
            if len(high := Scores.calibrated(manifest, own, known[rows]).to_settle(manifest)):
                inputs = inputs.take(high)
                for number in unsettled:
                    own[number, high] = run_model(self._exact[number], inputs)
        return Scores.calibrated(manifest, logits, known)


def flagged_wallets(wallets: Records, scores: Scores, manifest: Manifest) -> NDArray[np.bool_]:
    """Select the wallets that can alert and whose score reaches the threshold."""
    return can_alert(wallets, manifest) & (scores.combined >= manifest.threshold)


@dataclass(frozen=True)
class ScoredTokens:
    """Token captures with their scores."""

    captured: TokenCaptures = field(default_factory=TokenCaptures)
    scores: Scores = field(default_factory=lambda: Scores(np.empty(0), {}))
    attention: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, MAX_RELATED)))
    """[tokens, MAX_RELATED]: the share of level 2's attention that each related token got."""

    def __len__(self) -> int:
        return len(self.captured)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        return type(self)(self.captured.take(rows), self.scores.take(rows), self.attention[rows])


class TokenScorer:
    """Scores token captures with both levels of DLG-GNN, and the trees beside them."""

    def __init__(
        self,
        bundle: Bundle,
        device: Device = Device.CPU,
        vram_megabytes: int = VRAM_MEGABYTES,
        *,
        quick: bool = False,
    ) -> None:
        self.timer: Timer = nullcontext
        self._model = model = bundle.manifest.contracts
        # Its keys are hashes of whole graphs, so it changes no result.
        self._cache: OrderedDict[bytes, tuple[NDArray[np.float32], ...]] = OrderedDict()
        self._names = model.feature_names if model else []
        self.graphs_encoded = 0
        self._exact: TokenScorer | None = None
        if model:
            files = [model.encoder_file, *(entry.file for entry in model.models)]
            with as_bundle_error(bundle):
                models = [bundle.files[file] for file in files]
                runtime = open_sessions(models, device, vram_megabytes, quick=quick)
                if quick or runtime.device is not Device.CPU:
                    self._exact = TokenScorer(bundle)
                self._encoder, *self._sessions = runtime.sessions
                blank = np.zeros(1, TOKEN)
                blank["holder_count"] = 1
                self.score(TokenCaptures(np.zeros(1, CAPTURE), blank))

    @property
    def model_names(self) -> list[str]:
        return [entry.name for entry in self._model.models] if self._model else []

    def score(self, captured: TokenCaptures) -> ScoredTokens:
        """Score the captures. The result is empty if the bundle has no token model."""
        if self._model is None or not len(captured):
            return ScoredTokens()
        logits, attention = self.outputs(captured)
        has_moved = captured.graphs["senders"]["count"][captured.captures["graph"]] > 0
        scores = Scores.calibrated(self._model, logits, has_moved)
        if self._exact and len(high := scores.to_settle(self._model)):
            logits[:, high], attention[high] = self._exact.outputs(captured.take(high))
            scores = Scores.calibrated(self._model, logits, has_moved)
        return ScoredTokens(captured, scores, attention)

    def outputs(self, captured: TokenCaptures) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return each model's logits, and the attention. This needs a model and a capture."""
        logits = np.empty((len(self._sessions), len(captured)))
        attention = np.zeros((len(captured), MAX_RELATED))
        embeddings, summaries = self._encode(captured.graphs)
        own, related, links = captured.captures["graph"], captured.related, link_features(captured)
        for rows in _row_slices(len(captured), _TOKENS_PER_RUN):
            present = related[rows] != NO_GRAPH
            feed = {
                "features": summaries[own[rows]],
                "own": embeddings[own[rows]],
                "related": embeddings[related[rows]] * present[..., None],
                "links": links[rows],
                "present": present,
            }
            for number, session in enumerate(self._sessions):
                with self.timer(self.model_names[number]):
                    outputs = run(session, feed)
                logits[number, rows] = outputs["logit"].ravel()
                attention[rows] += outputs.get("attention", 0)
        return logits, attention

    def flags(self, scored: ScoredTokens) -> NDArray[np.bool_]:
        """Select the captures that can alert and whose score reaches the threshold."""
        threshold = self._model.threshold if self._model else np.inf
        return scored.captured.can_alert() & (scored.scores.combined >= threshold)

    def _encode(self, graphs: Records) -> list[NDArray[np.float32]]:
        """Return each graph's level 1 embedding and its features, from the cache if possible."""
        keys = [hashlib.sha256(row).digest() for row in graphs.view("u1").reshape(len(graphs), -1)]
        row_of_new_key = {key: row for row, key in enumerate(keys) if key not in self._cache}
        new = list(row_of_new_key.values())
        for rows in (new[part] for part in _row_slices(len(new), _GRAPHS_PER_RUN)):
            tensors = GraphTensors.of(graphs.take(rows), self._names)
            with self.timer("dlg_gnn_level1"):
                embeddings = run(self._encoder, tensors.arrays())["embedding"]
            for row, embedding, summary in zip(rows, embeddings, tensors.summaries, strict=True):
                self._cache[keys[row]] = embedding.copy(), summary.copy()
        self.graphs_encoded += len(new)
        for key in keys:
            self._cache.move_to_end(key)
        entries = [self._cache[key] for key in keys]
        while len(self._cache) > _MAX_CACHED:
            self._cache.popitem(last=False)
        return [np.array(column) for column in zip(*entries, strict=True)]


@contextmanager
def as_bundle_error(bundle: Bundle, failure: str = "a model fails") -> Iterator[None]:
    """Turn whatever goes wrong in running a bundle's models into an InputError."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base class.
        cause = short_error(error)
        raise InputError(f"damaged bundle: {failure}: {cause}", bundle.folder) from error


def _row_slices(rows: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, rows, size)]


def run_model(session: Session, inputs: ModelInputs) -> NDArray[np.float32]:
    """Run a wallet model, and return a logit for each wallet."""
    return run(session, inputs.arrays())["logit"].ravel()


def sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))
