"""What DLG-GNN has to beat: trees on plain statistics, and an anomaly detector on the same."""

from functools import cache

import numpy as np
import torch
import xgboost
from numpy.typing import NDArray
from pygod.nn import DOMINANTBase
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from txhound_training.research.dlg_gnn.corpus import Corpus
from txhound_training.research.dlg_gnn.options import StudyOptions
from txhound_training.research.dlg_gnn.statistics import plain_statistics
from txhound_training.research.dlg_gnn.trials import Scores, Trial
from txhound_training.research.dlg_gnn.windows import Neighbours, windows_of
from txhound_training.tokens.graphs import Neighbourhoods

TREES = "XGBoost"
DOMINANT = "DOMINANT (PyGOD)"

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


class Baselines:
    """Trains and scores XGBoost and DOMINANT."""

    def __init__(self, corpus: Corpus, options: StudyOptions) -> None:
        self._corpus, self._options = corpus, options
        self._neighbours = Neighbours(corpus)
        self._statistics = cache(lambda window: plain_statistics(window.of(corpus)))

    def scores(self, trial: Trial) -> Scores:
        statistics = np.array([*map(self._statistics, windows_of(self._corpus, trial))])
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
