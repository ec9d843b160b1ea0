"""The scorer's side for contracts: both levels of DLG-GNN, and the trees beside them."""

import hashlib
from collections import OrderedDict
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.models.bundle import Bundle
from txhound.models.runtime import open_sessions, run
from txhound.models.wallet_scorer import Scores, Timer, as_bundle_error, row_slices
from txhound.settings import VRAM_MEGABYTES, Device
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.layout import CAPTURE, MAX_RELATED, NO_GRAPH, TOKEN
from txhound.tokens.tensors import GraphTensors, link_features

# Each bounds the tensors of one run, whatever the size of the batch.
_GRAPHS_PER_RUN = 128
_CONTRACTS_PER_RUN = 1024
_MAX_CACHED = 20_000


@dataclass(frozen=True)
class ScoredTokens:
    captured: TokenCaptures = field(default_factory=TokenCaptures)
    scores: Scores = field(default_factory=lambda: Scores(np.empty(0), {}))
    attention: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, MAX_RELATED)))
    """[contracts, places]: the share of level 2's attention that each related contract got."""

    def __len__(self) -> int:
        return len(self.captured)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        return type(self)(self.captured.take(rows), self.scores.take(rows), self.attention[rows])


class TokenScorer:
    """Its cache of embeddings goes by a graph's content, so it changes no result."""

    def __init__(
        self, bundle: Bundle, device: Device = Device.CPU, vram_megabytes: int = VRAM_MEGABYTES
    ) -> None:
        self.timer: Timer = nullcontext
        self._model = model = bundle.manifest.contracts
        self._cache: OrderedDict[bytes, tuple[NDArray[np.float32], ...]] = OrderedDict()
        self._names = model.feature_names if model else []
        self.graphs_encoded = 0
        if model:
            files = [model.encoder_file, *(entry.file for entry in model.models)]
            with as_bundle_error(bundle):
                models = [bundle.files[file] for file in files]
                runtime = open_sessions(models, device, vram_megabytes)
                self._encoder, *self._sessions = runtime.sessions
                blank = np.zeros(1, TOKEN)
                blank["holder_count"] = 1
                self.score(TokenCaptures(np.zeros(1, CAPTURE), blank))

    @property
    def model_names(self) -> list[str]:
        return [entry.name for entry in self._model.models] if self._model else []

    def score(self, captured: TokenCaptures) -> ScoredTokens:
        """Nothing, if the bundle has no contract model."""
        if self._model is None or not len(captured):
            return ScoredTokens()
        logits, attention = self.outputs(captured)
        has_moved = captured.graphs["senders"]["count"][captured.captures["graph"]] > 0
        return ScoredTokens(captured, Scores.calibrated(self._model, logits, has_moved), attention)

    def outputs(self, captured: TokenCaptures) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each model's logits, and the attention. It needs a model, and at least one capture."""
        logits = np.empty((len(self._sessions), len(captured)))
        attention = np.zeros((len(captured), MAX_RELATED))
        embeddings, summaries = self._encoded(captured.graphs)
        own, related, links = captured.captures["graph"], captured.related, link_features(captured)
        for rows in row_slices(len(captured), _CONTRACTS_PER_RUN):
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
        """Those that are worth an alert."""
        threshold = self._model.threshold if self._model else np.inf
        return scored.captured.can_alert() & (scored.scores.combined >= threshold)

    def _encoded(self, graphs: Records) -> list[NDArray[np.float32]]:
        """Each graph's embedding, and its summary."""
        keys = [hashlib.sha256(row).digest() for row in graphs.view("u1").reshape(len(graphs), -1)]
        new = list({key: row for row, key in enumerate(keys) if key not in self._cache}.values())
        for rows in (new[part] for part in row_slices(len(new), _GRAPHS_PER_RUN)):
            tensors = GraphTensors.of(graphs.take(rows), self._names)
            with self.timer("dlg_gnn_level1"):
                embeddings = run(self._encoder, tensors.arrays())["embedding"]
            for row, embedding, summary in zip(rows, embeddings, tensors.summaries, strict=True):
                self._cache[keys[row]] = embedding.copy(), summary.copy()
        self.graphs_encoded += len(new)
        for key in keys:
            self._cache.move_to_end(key)
        columns = [np.array(column) for column in zip(*(self._cache[k] for k in keys), strict=True)]
        while len(self._cache) > _MAX_CACHED:
            self._cache.popitem(last=False)
        return columns
