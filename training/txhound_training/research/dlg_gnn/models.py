"""The token models that are compared: two baselines, the paper's DLG-GNN, and the served one.

Each trains and scores in `scores(trial)`. It may keep what its trials share, if no label went into
that. It may leave a row out, and a row that only the holdout has gets a table of its own.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import xgboost
from numpy.typing import NDArray
from pygod.nn import DOMINANTBase
from scipy.special import expit
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from txhound.errors import InputError
from txhound.models.bundle import load_bundle
from txhound.models.scorers import TokenScorer, sigmoid
from txhound.sources.merging.spill_file import SpillFile
from txhound.tokens.captures import TokenCaptures
from txhound_training.datasets.folders import HOLDOUT, class_shortage
from txhound_training.recipe import TokenRecipe
from txhound_training.research.dlg_gnn.dataset import RESERVED_IDS, TokenDataset, TokenHistory
from txhound_training.research.dlg_gnn.options import PASSES, StudyOptions
from txhound_training.research.dlg_gnn.trials import (
    Horizon,
    Neighbours,
    Scores,
    Trial,
    Window,
    windows_of,
)
from txhound_training.tokens.graphs import Neighbourhoods, TransferGraph, partition
from txhound_training.tokens.network import FitPlan, Loss, Variant, fit
from txhound_training.tokens.replay import BoundedGraphs, ReplayedTokens, first_day, without
from txhound_training.tokens.train import NAMES, TokenEnsemble, TokenExamples

TREES = "XGBoost"
DOMINANT = "DOMINANT (PyGOD)"
ROWS = {variant: f"DLG-GNN {variant}" for variant in Variant}
SCORE_ROW, TREES_ROW, NETWORK_ROW = "Served score", "Served: its trees", "Served: its DLG-GNN"

_TREE_PARAMETERS = {
    "objective": "binary:logistic",
    "eta": 0.03,
    "max_depth": 4,
    "subsample": 0.8,
    "colsample_bytree": 0.8,
}
_TREE_ROUNDS = 300
# PyGOD's defaults.
_DOMINANT_STEPS = 100
_DOMINANT_RATE = 0.004
_ROWS_AT_A_TIME = 256
_TOKENS_PER_STEP = 32
_MIN_STEPS = 50
_PARTS = pa.schema(
    {
        "nodes": pa.list_(pa.float32()),
        "edge_index": pa.list_(pa.int32()),
        "edges": pa.list_(pa.float32()),
    }
)
_NODE_FEATURES = 4
_EDGE_FEATURES = 6


class Baselines:
    """Trains and scores XGBoost on plain statistics, and an anomaly detector on the same."""

    def __init__(self, dataset: TokenDataset, options: StudyOptions) -> None:
        self._dataset, self._options = dataset, options
        self._neighbours = Neighbours(dataset)
        self._statistics = cache(lambda window: plain_statistics(window.of(dataset)))

    def scores(self, trial: Trial) -> Scores:
        statistics = np.array([*map(self._statistics, windows_of(self._dataset, trial))])
        return {DOMINANT: self._dominant(trial, statistics), TREES: self._trees(trial, statistics)}

    def _trees(self, trial: Trial, statistics: NDArray[np.float32]) -> NDArray[np.float64]:
        known = len(trial.training)
        examples = xgboost.DMatrix(statistics[:known], [*trial.training.values()])
        parameters = {**_TREE_PARAMETERS, "seed": self._options.seed}
        trees = xgboost.train(parameters, examples, _TREE_ROUNDS)
        return np.asarray(trees.inplace_predict(statistics[known:]), np.float64)

    def _dominant(self, trial: Trial, statistics: NDArray[np.float32]) -> NDArray[np.float64]:
        """Score each token by how hard it is to reconstruct, without seeing any label."""
        known = len(trial.training)
        nodes = torch.tensor(StandardScaler().fit(statistics[:known]).transform(statistics))
        torch.manual_seed(self._options.seed)
        model = DOMINANTBase(nodes.shape[1])
        optimiser = torch.optim.Adam(model.parameters(), _DOMINANT_RATE)
        links = _edge_index(self._neighbours.in_training(trial))
        for _ in range(_DOMINANT_STEPS):
            optimiser.zero_grad()
            rows = torch.randperm(known)[:_ROWS_AT_A_TIME]
            torch.autograd.backward(_errors(model, nodes[:known], links, rows, known).mean())
            optimiser.step()
        links = _edge_index(self._neighbours.in_testing(trial))
        with torch.no_grad():
            tested = torch.split(torch.arange(known, len(nodes)), _ROWS_AT_A_TIME)
            errors = [_errors(model, nodes, links, rows, known) for rows in tested]
        return torch.cat(errors).double().numpy()


def _edge_index(neighbourhoods: Neighbourhoods) -> Tensor:
    """Make edges towards each token only. The reverse would leak a later token to an older one."""
    own, place = np.nonzero(neighbourhoods.related >= 0)
    return torch.tensor(np.stack([neighbourhoods.related[own, place], own]))


def _errors(model: DOMINANTBase, nodes: Tensor, links: Tensor, rows: Tensor, known: int) -> Tensor:
    """Return DOMINANT's scores for some rows, by their links to the first `known` tokens.

    PyGOD's own forward pass would reconstruct the whole square matrix of links at once.
    """
    hidden = model.shared_encoder(nodes, links)
    structure = model.struct_decoder.nn(hidden, links)
    adjacency = torch.sparse_coo_tensor(
        links.flip(0), torch.ones(links.shape[1]), (len(nodes), len(nodes)), check_invariants=False
    )
    errors: Tensor = model.loss_func(
        nodes[rows],
        model.attr_decoder(hidden, links)[rows],
        adjacency.index_select(0, rows).to_dense()[:, :known],
        structure[rows] @ structure[:known].T,
    )
    return errors


def plain_statistics(history: TokenHistory) -> NDArray[np.float32]:
    """Summarise a token's transfers, on scales that suit a network as well as trees."""
    sent, received = (
        np.unique(wallets, return_counts=True)[1] for wallets in (history.sender, history.receiver)
    )
    gaps = np.diff(history.seconds, prepend=history.seconds[0])
    unbounded = {
        "transfers": len(history),
        "senders": len(sent),
        "receivers": len(received),
        "lifetime": gaps.sum(),
        "median gap": np.median(gaps),
        "longest gap": gaps.max(),
    }
    bounded = {
        "busiest sender's share": sent.max() / len(history),
        "busiest receiver's share": received.max() / len(history),
        "share of mints": np.mean(history.sender < RESERVED_IDS),
        "share of burns": np.mean(history.receiver < RESERVED_IDS),
        "share of receivers that also send": np.isin(
            np.unique(history.receiver), history.sender
        ).mean(),
        "share of distinct values": len(np.unique(history.size)) / len(history),
        "share of distinct times": len(np.unique(history.seconds)) / len(history),
        "wallets for each transfer": len(history.wallets()) / len(history),
        "first size": history.size[0],
        "mean size": history.size.mean(),
        "largest size": history.size.max(),
        "spread of sizes": history.size.std(),
        "median size, below the largest": history.size.max() - np.median(history.size),
        "last size, below the largest": history.size.max() - history.size[-1],
    }
    return np.array([*map(np.log1p, unbounded.values()), *bounded.values()], np.float32)


class Ablation:
    """Trains and scores the paper's three variants of DLG-GNN, on whole transfer graphs."""

    def __init__(self, dataset: TokenDataset, options: StudyOptions) -> None:
        self._dataset, self._options = dataset, options
        self._plan = FitPlan(
            contracts_per_step=_TOKENS_PER_STEP, loss=Loss(options.loss), seed=options.seed
        )
        self._store = PartStore(dataset, self._plan.most_nodes)
        self._neighbours = Neighbours(dataset)

    def scores(self, trial: Trial) -> Scores:
        windows, known = windows_of(self._dataset, trial), len(trial.training)
        examples = self._neighbours.in_training(trial)
        tested = self._neighbours.in_testing(trial).take(slice(known, None))
        is_fraud = np.array([*trial.training.values()])
        by_passes = max(math.ceil(PASSES * known / _TOKENS_PER_STEP), _MIN_STEPS)
        scores = {}
        for variant, row in ROWS.items():
            model = fit(
                StoredGraphs(self._store, windows[:known]),
                examples,
                is_fraud,
                np.ones(known),
                replace(self._plan, variant=variant, steps=self._options.steps or by_passes),
                self._options.device,
            )
            scores[row] = expit(model.logits(StoredGraphs(self._store, windows), tested))
        return scores


def transfer_graph(history: TokenHistory) -> TransferGraph:
    """Build a token's graph. All transfers from one wallet to another are one edge each way.

    A node has the logarithms of its degrees in and out, by transfers and by peers. An edge has its
    direction and the logarithms of: its total value, raw and as a share of the token's largest
    transfer; its transfers; and the times of its first and last, from the token's first.
    """
    ends = np.stack([history.sender, history.receiver])
    _, first_seen, by_id = np.unique(ends.T.ravel(), return_index=True, return_inverse=True)
    wallets = len(first_seen)
    senders, receivers = first_seen.argsort().argsort()[by_id].reshape(-1, 2).T
    pairs, first, pair_of, transfers = np.unique(
        senders * wallets + receivers, return_index=True, return_inverse=True, return_counts=True
    )
    pair_ends = np.stack(np.divmod(pairs, wallets))
    degrees = [
        np.bincount(end, minlength=wallets) for end in (receivers, senders, *pair_ends[::-1])
    ]

    ages = history.seconds - history.seconds[0]
    last_age = np.zeros(len(pairs), ages.dtype)
    np.maximum.at(last_age, pair_of, ages)
    size = np.log10(np.bincount(pair_of, 10 ** history.size.astype(float)))
    facts = np.column_stack(
        [size, size - history.size.max(), *np.log1p([transfers, ages[first], last_age])]
    ).astype(np.float32)
    directions = np.repeat(np.array([1, -1], np.float32), len(pairs))
    return TransferGraph(
        np.log1p(np.column_stack(degrees), dtype=np.float32),
        np.concatenate([pair_ends, pair_ends[::-1]], axis=1),
        np.column_stack([directions, np.tile(facts, (2, 1))]),
    )


class PartStore:
    """Partitions each window's graph when it is first asked for, and keeps the parts on disk."""

    def __init__(self, dataset: TokenDataset, most_nodes: int) -> None:
        self._dataset, self._most_nodes = dataset, most_nodes
        self._spill = SpillFile(_PARTS, dataset.histories.temp_dir)
        self._keys_of: dict[Window, range] = {}

    def parts(self, window: Window) -> Iterator[TransferGraph]:
        if window not in self._keys_of:
            self._store(window)
        for key in self._keys_of[window]:
            nodes, edge_index, edges = (
                column.chunk(0).values.to_numpy() for column in self._spill[key].columns
            )
            yield TransferGraph(
                nodes.reshape(-1, _NODE_FEATURES),
                edge_index.reshape(2, -1).astype(np.int64),
                edges.reshape(-1, _EDGE_FEATURES),
            )

    def _store(self, window: Window) -> None:
        first = self._spill.rows
        for part in partition(transfer_graph(window.of(self._dataset)), self._most_nodes):
            arrays = part.nodes, part.edge_index.astype(np.int32), part.edges
            columns = [[array.ravel()] for array in arrays]
            self._spill.put(self._spill.rows, pa.table(columns, schema=_PARTS))
        self._keys_of[window] = range(first, self._spill.rows)


@dataclass(frozen=True)
class StoredGraphs:
    """A GraphSet of windows. It has no summaries, so the network sees what the paper's does."""

    store: PartStore
    windows: Sequence[Window]

    @property
    def summaries(self) -> NDArray[np.float32]:
        return np.empty((len(self.windows), 0), np.float32)

    def parts(self, graph: int) -> Iterator[TransferGraph]:
        return self.store.parts(self.windows[graph])


class ServedEnsemble:
    """Trains the served ensemble without the test tokens, and scores them in a whole replay."""

    def __init__(self, dataset: TokenDataset, options: StudyOptions) -> None:
        self._folder = dataset.folder
        self._recipe = TokenRecipe(options.seed, dlg_steps=options.steps or TokenRecipe.dlg_steps)
        self._bundle = load_bundle(options.model)
        if options.model and not self._bundle.manifest.contracts:
            raise InputError("this bundle has no contract model", options.model)
        self._ensembles: dict[tuple[int | None, int | None], TokenEnsemble] = {}

    def scores(self, trial: Trial) -> Scores:
        if self._folder is None or class_shortage(trial.training.items(), "tokens"):
            return {}
        transfers = self._folder.transfers
        ensemble = self._fit(transfers, trial)
        is_early = trial.horizon is Horizon.FIRST_DAY
        captured = _latest(first_day(transfers) if is_early else transfers, trial.testing)
        logits = ensemble.final.logits(BoundedGraphs(captured, NAMES))
        scores = {
            SCORE_ROW: ensemble.stack.probabilities(logits),
            TREES_ROW: sigmoid(logits[:, 0]),
            NETWORK_ROW: sigmoid(logits[:, 1]),
        }
        if trial.part == HOLDOUT:
            scored = TokenScorer(self._bundle).score(captured)
            scores[f"Bundle {self._bundle.manifest.version}"] = scored.scores.combined
        return scores

    def _fit(self, transfers: pa.Table, trial: Trial) -> TokenEnsemble:
        """Train the ensemble of a split, once for both horizons."""
        key = trial.part, trial.cut_seconds
        if key not in self._ensembles:
            if trial.cut_seconds is not None:
                transfers = transfers.filter(
                    pc.less(transfers["block_timestamp"], trial.cut_seconds)
                )
            examples = TokenExamples.of([without(transfers, trial.testing)], trial.training)
            self._ensembles[key] = TokenEnsemble.of(examples, self._recipe)
        return self._ensembles[key]


def _latest(transfers: pa.Table, tokens: Sequence[bytes]) -> TokenCaptures:
    replayed = ReplayedTokens.of(transfers, set(tokens)).latest()
    rows = {token: row for row, token in enumerate(replayed.addresses)}
    return replayed.captured.take(np.array([rows[token] for token in tokens]))
