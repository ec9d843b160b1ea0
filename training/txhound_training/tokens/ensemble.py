"""Fits the trees and DLG-GNN, and stacks them on their out-of-fold logits."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from txhound.tokens.features import TOKEN_FEATURES
from txhound_training.calibration import Logistic
from txhound_training.datasets.split import part_of
from txhound_training.recipe import ContractRecipe
from txhound_training.tokens.fitting import FitPlan, fit
from txhound_training.tokens.network import DlgGnn
from txhound_training.tokens.replay import BoundedGraphs, ReplayedTokens, first_day
from txhound_training.tokens.trees import TokenTrees

NAMES = list(TOKEN_FEATURES)
MODELS = ("token_trees", "dlg_gnn")

# Of a token's weight, each for its whole history and its first day. Its milestones get the rest.
_END_SHARE = 0.4


@dataclass(frozen=True)
class Lessons:
    """Captures of labelled tokens, with their graphs, labels, weights and folds."""

    replayed: ReplayedTokens
    graphs: BoundedGraphs
    is_early: NDArray[np.bool_]
    """Whether the capture ends a token's first day, in a replay of first days alone."""
    is_fraud: NDArray[np.bool_]
    weights: NDArray[np.float64]
    parts: NDArray[np.int64]

    @property
    def ends_history(self) -> NDArray[np.bool_]:
        return self.replayed.is_last & ~self.is_early

    @classmethod
    def of(cls, histories: Sequence[pa.Table], labels: Mapping[bytes, bool]) -> Self:
        """Replay each history by itself, and weigh the captures so that the classes are equal."""
        whole = ReplayedTokens.joined([ReplayedTokens.of(table, labels) for table in histories])
        early = [ReplayedTokens.of(first_day(table), labels).latest() for table in histories]
        replayed = ReplayedTokens.joined([whole, *early])
        tokens, is_last = replayed.addresses, replayed.is_last
        counts = Counter(zip(tokens, is_last.tolist(), strict=True))
        alike = np.array([counts[key] for key in zip(tokens, is_last.tolist(), strict=True)])
        weights = np.where(is_last, 2 * _END_SHARE, 1 - 2 * _END_SHARE) / alike
        is_fraud = np.array([labels[token] for token in tokens])
        total = weights.sum()
        for side in (is_fraud, ~is_fraud):
            weights[side] *= total / 2 / weights[side].sum()
        return cls(
            replayed=replayed,
            graphs=BoundedGraphs(replayed.captured, NAMES),
            is_early=np.arange(len(tokens)) >= len(whole.captured),
            is_fraud=is_fraud,
            weights=weights,
            parts=np.array([part_of(token) for token in tokens]),
        )


@dataclass(frozen=True)
class Fitted:
    """The trees and the network, fitted on the same examples."""

    trees: TokenTrees
    network: DlgGnn

    @classmethod
    def of(cls, examples: Lessons, rows: NDArray[np.bool_], recipe: ContractRecipe) -> Self:
        graphs, chosen = examples.graphs, examples.graphs.neighbourhoods.take(rows)
        is_fraud, weights = examples.is_fraud[rows], examples.weights[rows]
        summaries = graphs.summaries[chosen.own]
        return cls(
            TokenTrees.fit(summaries, is_fraud, weights, trees=recipe.trees, seed=recipe.seed),
            fit(graphs, chosen, is_fraud, weights, plan_of(recipe)),
        )

    def logits(
        self, graphs: BoundedGraphs, rows: NDArray[np.bool_] | slice = slice(None)
    ) -> NDArray[np.float64]:
        """Return a column of logits for each of MODELS."""
        chosen = graphs.neighbourhoods.take(rows)
        by_trees = self.trees.logits(graphs.summaries[chosen.own])
        return np.column_stack([by_trees, self.network.logits(graphs, chosen)])


@dataclass(frozen=True)
class Learned:
    """The final models, and the stacking that was fitted on their out-of-fold logits."""

    final: Fitted
    stack: Logistic
    out_of_fold: NDArray[np.float64]
    """Each example's logits, from models that never saw its token's label."""

    @classmethod
    def of(
        cls, examples: Lessons, recipe: ContractRecipe, after_fit: Callable[[], None] = lambda: None
    ) -> Self:
        """Fit once for each fold and once on everything. `after_fit` is called after each fit."""
        logits = np.empty((len(examples.parts), len(MODELS)))
        for part in np.unique(examples.parts):
            tested = examples.parts == part
            logits[tested] = Fitted.of(examples, ~tested, recipe).logits(examples.graphs, tested)
            after_fit()
        final = Fitted.of(examples, np.ones(len(logits), np.bool_), recipe)
        after_fit()
        return cls(final, Logistic.fit(logits, examples.is_fraud, examples.weights), logits)


def plan_of(recipe: ContractRecipe) -> FitPlan:
    """Return the hyperparameters of the DLG-GNN that is served."""
    return FitPlan(hidden=16, dropout=0.4, eta=3e-3, steps=recipe.dlg_steps, seed=recipe.seed)
