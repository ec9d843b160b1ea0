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
    replayed: ReplayedTokens
    graphs: BoundedGraphs
    is_early: NDArray[np.bool_]
    """The capture ends a token's first day, in a replay of first days alone."""
    is_fraud: NDArray[np.bool_]
    weights: NDArray[np.float64]
    parts: NDArray[np.int64]

    @property
    def ends_history(self) -> NDArray[np.bool_]:
        return self.replayed.is_last & ~self.is_early

    @classmethod
    def of(cls, histories: Sequence[pa.Table], labels: Mapping[bytes, bool]) -> Self:
        """Each history is replayed by itself."""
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
            replayed,
            BoundedGraphs(replayed.captured, NAMES),
            np.arange(len(tokens)) >= len(whole.captured),
            is_fraud,
            weights,
            np.array([part_of(token) for token in tokens]),
        )


@dataclass(frozen=True)
class Fitted:
    trees: TokenTrees
    network: DlgGnn

    @classmethod
    def of(cls, lessons: Lessons, rows: NDArray[np.bool_], recipe: ContractRecipe) -> Self:
        graphs, examples = lessons.graphs, lessons.graphs.neighbourhoods.take(rows)
        taught = lessons.is_fraud[rows], lessons.weights[rows]
        return cls(
            TokenTrees.fit(graphs.summaries[examples.own], *taught, recipe.trees, recipe.seed),
            fit(graphs, examples, *taught, plan_of(recipe)),
        )

    def logits(
        self, graphs: BoundedGraphs, rows: NDArray[np.bool_] | slice = slice(None)
    ) -> NDArray[np.float64]:
        """A column for each of MODELS."""
        examples = graphs.neighbourhoods.take(rows)
        by_trees = self.trees.logits(graphs.summaries[examples.own])
        return np.column_stack([by_trees, self.network.logits(graphs, examples)])


@dataclass(frozen=True)
class Learned:
    final: Fitted
    stack: Logistic
    out_of_fold: NDArray[np.float64]
    """Logits of the lessons, each from models that never saw that token's label."""

    @classmethod
    def of(
        cls, lessons: Lessons, recipe: ContractRecipe, fitted_one: Callable[[], None] = lambda: None
    ) -> Self:
        logits = np.empty((len(lessons.parts), len(MODELS)))
        for part in np.unique(lessons.parts):
            asked = lessons.parts == part
            logits[asked] = Fitted.of(lessons, ~asked, recipe).logits(lessons.graphs, asked)
            fitted_one()
        final = Fitted.of(lessons, np.ones(len(logits), np.bool_), recipe)
        fitted_one()
        return cls(final, Logistic.fit(logits, lessons.is_fraud, lessons.weights), logits)


def plan_of(recipe: ContractRecipe) -> FitPlan:
    return FitPlan(hidden=16, dropout=0.4, eta=3e-3, steps=recipe.dlg_steps, seed=recipe.seed)
