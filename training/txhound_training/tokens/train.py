"""Trains the token model on labelled tokens, and puts it into a bundle.

The model is DLG-GNN and extremely randomised trees, stacked on their out-of-fold logits.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray
from rich.progress import Progress
from sklearn.ensemble import ExtraTreesRegressor

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.models.bundle import Bundle, with_token_model
from txhound.models.manifest import ModelEntry, TokenModel
from txhound.models.reasons import Forest
from txhound.models.scorers import TokenScorer
from txhound.tokens.features import (
    DEFINITIONS_VERSION,
    MONEY_TOPIC,
    TOKEN_FEATURES,
    Roles,
    token_values,
)
from txhound_training.datasets.folders import (
    FOLDS,
    HOLDOUT,
    Payments,
    TokenFolder,
    agreed_labels,
    class_shortage,
    part_of,
)
from txhound_training.export import (
    exactly_summable,
    export_error,
    feature_entry,
    forest_to_onnx,
    provenance,
)
from txhound_training.metrics import Logistic, point_estimates, precise_threshold
from txhound_training.recipe import TokenRecipe
from txhound_training.tokens.dense import to_onnx
from txhound_training.tokens.network import DlgGnn, FitPlan, fit
from txhound_training.tokens.replay import BoundedGraphs, ReplayedTokens, first_day, without

NAMES = [name for name, feature in TOKEN_FEATURES.items() if feature.topic != MONEY_TOPIC]
"""The features that a token's own transfers give."""

# A token's captures are alike, so a leaf's size is set by weight: this many tokens' worth.
_TOKENS_PER_LEAF = 1.5
_MAX_LEAVES = 256
_FEATURE_SHARE = 0.3


# Of a token's weight, each for its whole history and its first day. Its milestones get the rest.
_END_SHARE = 0.4


_ENCODER_FILE, _ATTRIBUTIONS_FILE = "dlg_gnn_level1.onnx", "token_attributions.npz"
_FILES = {"token_trees": "token_trees.onnx", "dlg_gnn": "dlg_gnn_level2.onnx"}


def train_tokens(
    base: Bundle,
    folders: Sequence[TokenFolder],
    chains: Sequence[Chain],
    recipe: TokenRecipe,
    progress: Progress,
) -> Bundle:
    """Return `base` with a new token model, validated on `chains`. The holdout is never seen."""
    labels = training_labels(folders)
    held = [token for folder in folders for token in folder.labels if part_of(token) == HOLDOUT]
    bar = progress.add_task("Fitting the token model", total=len(FOLDS) + 2)
    histories = [without(folder.transfers, held) for folder in folders]
    examples = TokenExamples.of(histories, labels, [folder.payments for folder in folders])
    ensemble = TokenEnsemble.of(examples, recipe, lambda: progress.advance(bar))
    scores = ensemble.stack.probabilities(ensemble.out_of_fold)
    peaks = examples.replayed.peaks(np.where(examples.is_early, 0, scores))
    is_fraud, peak = np.array([labels[token] for token in peaks]), np.array([*peaks.values()])
    threshold = precise_threshold(is_fraud, peak, recipe.precision)
    last, early = examples.replayed.is_last & ~examples.is_early, examples.is_early
    figures = {
        "roc_auc": point_estimates(examples.is_fraud[last], scores[last])["roc_auc"],
        "first_day_roc_auc": point_estimates(examples.is_fraud[early], scores[early])["roc_auc"],
        "fraud_ever_flagged": float((peak >= threshold)[is_fraud].mean()),
        "benign_ever_flagged": float((peak >= threshold)[~is_fraud].mean()),
    }

    forest = ensemble.final.trees.forest()
    level1, level2 = to_onnx(ensemble.final.network)
    files = {
        _ENCODER_FILE: level1,
        _ATTRIBUTIONS_FILE: forest.to_bytes(),
        _FILES["token_trees"]: forest_to_onnx(forest, len(examples.names)),
        _FILES["dlg_gnn"]: level2,
    }
    benign = Roles(examples.replayed.captured.take(last & ~examples.is_fraud).tokens)
    columns = zip(examples.names, token_values(benign, examples.names).T, strict=True)
    model = TokenModel(
        feature_definitions=DEFINITIONS_VERSION,
        features=tuple(feature_entry(name, column, min_share=0.5) for name, column in columns),
        encoder_file=_ENCODER_FILE,
        attributions_file=_ATTRIBUTIONS_FILE,
        models=ensemble.entries(examples, errors=[0, 0]),
        intercept=ensemble.stack.intercept,
        threshold=threshold,
        validated_chains=tuple(chains),
        metrics={"out_of_fold": {name: round(value, 4) for name, value in figures.items()}},
        provenance=provenance(folders, recipe, "scikit-learn"),
    )
    served = TokenScorer(with_token_model(base, model, files)).outputs(examples.replayed.captured)
    errors = list(map(export_error, _FILES, served[0], ensemble.final.logits(examples.graphs).T))
    progress.advance(bar)
    return with_token_model(base, replace(model, models=ensemble.entries(examples, errors)), files)


def training_labels(folders: Sequence[TokenFolder]) -> dict[bytes, bool]:
    """Return the labels outside the holdout. Raise InputError if they are too few."""
    labels = {token: y for token, y in agreed_labels(folders).items() if part_of(token) != HOLDOUT}
    if reason := class_shortage(labels.items(), "tokens outside the holdout have transfers"):
        raise InputError(reason)
    return labels


@dataclass(frozen=True)
class TokenExamples:
    """Captures of labelled tokens, with their graphs, labels, weights and folds."""

    replayed: ReplayedTokens
    names: list[str]
    graphs: BoundedGraphs
    is_early: NDArray[np.bool_]
    """Whether the capture ends a token's first day, in a replay of first days alone."""
    is_fraud: NDArray[np.bool_]
    weights: NDArray[np.float64]
    parts: NDArray[np.int64]

    @classmethod
    def of(
        cls,
        histories: Sequence[pa.Table],
        labels: Mapping[bytes, bool],
        payments: Sequence[Payments | None] = (),
    ) -> Self:
        """Replay each history by itself, and weigh the captures so that the classes are equal.

        Money is used only if every history shows some, as its presence would give one away.
        """
        sources = list(zip_longest(histories, payments))
        each = [ReplayedTokens.of(table, labels, paid) for table, paid in sources]
        has_money = all(it.captured.graphs["holders"]["dollars"].any() for it in each)
        whole, names = ReplayedTokens.joined(each), list(TOKEN_FEATURES) if has_money else NAMES
        early = [ReplayedTokens.of(first_day(it), labels, paid).latest() for it, paid in sources]
        replayed = ReplayedTokens.joined([whole, *early])
        tokens, is_last = replayed.addresses, replayed.is_last
        keys = list(zip(tokens, is_last.tolist(), strict=True))
        counts = Counter(keys)
        alike = np.array([counts[key] for key in keys])
        weights = np.where(is_last, 2 * _END_SHARE, 1 - 2 * _END_SHARE) / alike
        is_fraud = np.array([labels[token] for token in tokens])
        total = weights.sum()
        for side in (is_fraud, ~is_fraud):
            weights[side] *= total / 2 / weights[side].sum()
        return cls(
            replayed=replayed,
            names=names,
            graphs=BoundedGraphs(replayed.captured, names),
            is_early=np.arange(len(tokens)) >= len(whole.captured),
            is_fraud=is_fraud,
            weights=weights,
            parts=np.array([part_of(token) for token in tokens]),
        )


@dataclass(frozen=True)
class TokenTrees:
    """Extremely randomised trees on a token's summary. On few, noisy labels they beat boosting.

    Their "logit" is 4 * (share of fraud - 0.5), which has the logit's slope at even odds.
    """

    regressor: ExtraTreesRegressor

    @classmethod
    def fit(
        cls,
        summaries: NDArray[np.float32],
        is_fraud: NDArray[np.bool_],
        weights: NDArray[np.float64],
        *,
        trees: int,
        seed: int,
    ) -> Self:
        """Fit the trees. The `weights` of each token must add up to about 1."""
        min_leaf = min(max(_TOKENS_PER_LEAF / weights.sum(), 1 / (2 * _MAX_LEAVES)), 0.5)
        regressor = ExtraTreesRegressor(
            trees, min_weight_fraction_leaf=min_leaf, max_features=_FEATURE_SHARE, random_state=seed
        )
        return cls(regressor.fit(summaries, 4 * (is_fraud - 0.5), weights))

    def logits(self, summaries: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.asarray(self.regressor.predict(summaries))

    def forest(self) -> Forest:
        """Convert the trees to the table of nodes that is exported and explains scores."""
        trees = [estimator.tree_ for estimator in self.regressor.estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)

        def column(name: str) -> NDArray[Any]:
            return np.concatenate([getattr(tree, name).ravel() for tree in trees])

        is_leaf, nodes = column("children_left") < 0, np.arange(sum(sizes))
        left, right = (
            np.where(is_leaf, nodes, column(side) + roots.repeat(sizes)).astype(np.int32)
            for side in ("children_left", "children_right")
        )
        # scikit-learn goes left at or below a double, and a Forest below a single.
        cuts = column("threshold").astype(np.float32)
        cuts = np.where(cuts > column("threshold"), cuts, np.nextafter(cuts, np.float32(np.inf)))
        return Forest(
            roots=roots,
            feature=np.where(is_leaf, 0, column("feature")).astype(np.int32),
            threshold=np.where(is_leaf, np.float32(0), cuts),
            missing_left=np.zeros(len(nodes), np.bool_),
            left=left,
            right=right,
            expected=exactly_summable(column("value") / len(trees)).astype(np.float32),
        )


@dataclass(frozen=True)
class TokenModels:
    """The trees and the network, fitted on the same examples."""

    trees: TokenTrees
    network: DlgGnn

    @classmethod
    def of(cls, examples: TokenExamples, rows: NDArray[np.bool_], recipe: TokenRecipe) -> Self:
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
        """Return a column of logits for the trees, and one for the network."""
        chosen = graphs.neighbourhoods.take(rows)
        by_trees = self.trees.logits(graphs.summaries[chosen.own])
        return np.column_stack([by_trees, self.network.logits(graphs, chosen)])


@dataclass(frozen=True)
class TokenEnsemble:
    """The final models, and the stacking that was fitted on their out-of-fold logits."""

    final: TokenModels
    stack: Logistic
    out_of_fold: NDArray[np.float64]
    """Each example's logits, from models that never saw its token's label."""

    @classmethod
    def of(
        cls,
        examples: TokenExamples,
        recipe: TokenRecipe,
        after_fit: Callable[[], None] = lambda: None,
    ) -> Self:
        """Fit once for each fold and once on everything. `after_fit` is called after each fit."""
        logits = np.empty((len(examples.parts), len(_FILES)))
        for part in np.unique(examples.parts):
            tested = examples.parts == part
            models = TokenModels.of(examples, ~tested, recipe)
            logits[tested] = models.logits(examples.graphs, tested)
            after_fit()
        final = TokenModels.of(examples, np.ones(len(logits), np.bool_), recipe)
        after_fit()
        return cls(final, Logistic.fit(logits, examples.is_fraud, examples.weights), logits)

    def entries(self, examples: TokenExamples, errors: Sequence[float]) -> tuple[ModelEntry, ...]:
        """Describe each model for a manifest, with its own scaling and its export error."""
        entries = []
        for column, (name, file) in enumerate(_FILES.items()):
            own = Logistic.fit(self.out_of_fold[:, [column]], examples.is_fraud, examples.weights)
            entries.append(own.entry(name, file, self.stack.slopes[column], errors[column]))
        return tuple(entries)


def plan_of(recipe: TokenRecipe) -> FitPlan:
    """Return the hyperparameters of the DLG-GNN that is served."""
    return FitPlan(hidden=16, dropout=0.4, eta=3e-3, steps=recipe.dlg_steps, seed=recipe.seed)
