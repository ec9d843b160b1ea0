"""Measures what each wallet model, and each use of the graph, adds. The holdout is left out.

Run as `python -m txhound_training.evaluation.ablation FOLDER... --background PATH`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.chain.networks import ETHEREUM, Chain
from txhound.wallets.features import NEIGHBOURS_TOPIC, WALLET_FEATURES
from txhound_training.datasets.examples import Examples
from txhound_training.datasets.folders import FOLDS
from txhound_training.datasets.replay import View
from txhound_training.evaluation.cross_validation import read_training_set
from txhound_training.evaluation.graph_variants import Variant, VariantNetwork
from txhound_training.evaluation.report import EvaluationReport, Section, Table, to_markdown
from txhound_training.metrics import Logistic, point_estimates
from txhound_training.recipe import Recipe
from txhound_training.wallets.train import TrainingSet
from txhound_training.wallets.trees import Trees

Logits = NDArray[np.float64]
_Fit = Callable[[Examples, NDArray[np.float64]], Callable[[Examples], Logits]]

_SERVED = "Trees", "GCN", "PPO"
_VARIANTS = {
    "Network, no edges": Variant(edges=False),
    "Network, plain edges": Variant(),
    "Network, with direction": Variant(direction=True),
    "Network, with time": Variant(time=True),
    "Network, pre-trained": Variant(pretrained=True),
}


def served_rows(training_set: TrainingSet) -> Iterator[tuple[str, Logits]]:
    """Yield the out-of-fold logits of the three served models: together, less each, and alone."""
    logits = training_set.self_play.out_of_fold(Progress(disable=True))
    yield "All three", _stacked(training_set, logits)
    for column, name in enumerate(_SERVED):
        yield f"All but {name}", _stacked(training_set, np.delete(logits, column, axis=1))
    for column, name in enumerate(_SERVED):
        yield f"{name} alone", logits[:, column]


def own_feature_rows(training_set: TrainingSet) -> Iterator[tuple[str, Logits]]:
    """Yield the out-of-fold logits of models that get no aggregates of neighbours as features."""
    self_play, recipe = training_set.self_play, training_set.self_play.recipe
    every = self_play.population.feature_names
    unlabelled = self_play.clean.take(training_set.background_rows)
    names = [name for name in every if WALLET_FEATURES[name].topic != NEIGHBOURS_TOPIC]

    def own(examples: Examples) -> Examples:
        features = examples.inputs.features.compress(np.isin(every, names), axis=1)
        return Examples(replace(examples.inputs, features=features), examples.about)

    def trees(seen: Examples, weights: Logits) -> Callable[[Examples], Logits]:
        rounds = recipe.tree_rounds
        fitted = Trees.fit(seen, weights, rounds=rounds, seed=recipe.seed, feature_names=names)
        return lambda tested: fitted.logits(tested.inputs)

    def network(variant: Variant, seen: Examples, weights: Logits) -> Callable[[Examples], Logits]:
        blocks = own(unlabelled.take(np.isin(unlabelled.about["part"], seen.about["part"])))
        return VariantNetwork.fit(
            seen, weights, blocks, names, variant, steps=recipe.gcn_steps, seed=recipe.seed
        ).logits

    fits: dict[str, _Fit] = {"Trees, no aggregates": trees}
    fits |= {name: partial(network, variant) for name, variant in _VARIANTS.items()}
    examples, weights = own(self_play.clean), self_play.clean_weights
    for name, fit in fits.items():
        logits = np.empty(len(examples))
        for fold in FOLDS:
            tested = examples.about["part"] == fold
            seen = ~tested & (weights > 0)
            logits[tested] = fit(examples.take(seen), weights[seen])(examples.take(tested))
        yield name, logits


def _stacked(training_set: TrainingSet, logits: Logits) -> Logits:
    examples, weights = training_set.self_play.training_examples()
    stacked = np.empty(len(examples))
    for fold in FOLDS:
        seen = examples.about["part"] != fold
        stack = Logistic.fit(logits[seen], examples.is_fraud[seen], weights[seen])
        stacked[~seen] = logits[~seen] @ stack.slopes + stack.intercept
    return stacked


def report(
    names: list[str], training_set: TrainingSet, rows: Mapping[str, Logits]
) -> EvaluationReport:
    """Tabulate each model's ROC-AUC by folder, with wallets' own neighbours and with busy ones."""
    clean, sections = training_set.self_play.clean, []
    for title, view in (
        ("With the neighbours of the crawl", training_set.rows[View.WHOLE]),
        ("Among busy neighbours", training_set.busy_rows),
    ):
        last = view[clean.about["is_last"][view] & (clean.about["activity"][view] > 0)]
        by_folder = [last[clean.about["folder"][last] == number] for number in range(len(names))]
        cells = [
            [model, *(_auc(clean.is_fraud[own], logits[own]) for own in by_folder)]
            for model, logits in rows.items()
        ]
        sections.append(Section(title, [Table(["Model", *names], cells)]))
    introduction = "ROC-AUC at last activity, out of fold, with no self-play."
    return EvaluationReport("What each wallet model adds", introduction, sections)


def _auc(is_fraud: NDArray[np.bool_], logits: Logits) -> str:
    figures = point_estimates(is_fraud, logits)
    return f"{figures['roc_auc']:.4f}" if figures else "-"


def _command(
    paths: Annotated[list[Path], typer.Argument(metavar="FOLDER...")],
    background: Annotated[list[Path], typer.Option(metavar="PATH")],
    chain: Chain = ETHEREUM,
) -> None:
    """Cross-validate the wallet models without each of their parts, and print the figures."""
    names, training_set = read_training_set(paths, background, chain, Recipe(self_play_rounds=0))
    rows = dict([*served_rows(training_set), *own_feature_rows(training_set)])
    typer.echo(to_markdown(report(names, training_set, rows)))


if __name__ == "__main__":
    typer.run(_command)
