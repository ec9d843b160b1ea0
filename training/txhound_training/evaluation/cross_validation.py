"""Repeats a cross-validation of all that `train` does for wallets, outside the holdout.

Run as `python -m txhound_training.evaluation.cross_validation FOLDER...`.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import astuple, fields, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.analysis.estimates import Estimate
from txhound.chain.networks import ETHEREUM, Chain
from txhound.errors import InputError
from txhound.models.scorers import NO_EVIDENCE
from txhound_training.datasets.background import read_background
from txhound_training.datasets.examples import Examples
from txhound_training.datasets.folders import FOLDS, read_folders
from txhound_training.datasets.replay import View
from txhound_training.evaluation.evaluate import KeyMetrics, key_metrics, key_metrics_table
from txhound_training.evaluation.report import EvaluationReport, Section, to_markdown
from txhound_training.metrics import Logistic, alert_threshold
from txhound_training.recipe import Recipe
from txhound_training.wallets.self_play.rounds import SelfPlay
from txhound_training.wallets.train import TrainingSet

Figures = list[dict[str, KeyMetrics]]
"""The key metrics of each folder, by view."""


def reshuffle_folds(self_play: SelfPlay, salt: int) -> SelfPlay:
    """Assign wallets to new folds. A wallet's views and attacks stay together in every folder."""

    def reassigned(about: NDArray[np.void]) -> NDArray[np.void]:
        addresses, rows = np.unique(about["address"], return_inverse=True)
        draws = [hashlib.sha256(b"%d:%s" % (salt, a)).digest()[0] for a in addresses.tolist()]
        about = about.copy()
        about["part"] = np.take(FOLDS, draws, mode="wrap")[rows]
        return about

    clean, *attacks = (
        Examples(e.inputs, reassigned(e.about)) for e in (self_play.clean, *self_play.attacks)
    )
    histories = replace(
        self_play.population.histories, about=reassigned(self_play.population.histories.about)
    )
    population = replace(self_play.population, histories=histories)
    return replace(self_play, clean=clean, attacks=tuple(attacks), population=population)


def evaluate_folds(training_set: TrainingSet, logits: NDArray[np.float64]) -> Figures:
    """Evaluate each fold with a stacking and a threshold that were fitted on the other folds."""
    self_play, recipe = training_set.self_play, training_set.self_play.recipe
    examples, weights = self_play.training_examples()
    views = {view: self_play.clean.take(rows) for view, rows in training_set.rows.items()}
    scores, flagged = np.empty(len(self_play.clean)), np.empty(len(self_play.clean), np.bool_)
    for fold in FOLDS:
        training = examples.about["part"] != fold
        stack = Logistic.fit(logits[training], examples.is_fraud[training], weights[training])
        combined = np.where(examples.about["activity"], stack.probabilities(logits), NO_EVIDENCE)
        peaks = {
            view: views[view].peaks(combined[rows], recipe)
            for view, rows in training_set.rows.items()
        }
        others = training[training_set.rows[View.WHOLE]]
        threshold = alert_threshold(
            views[View.WHOLE].take(others),
            peaks[View.WHOLE][others],
            np.delete(training_set.unlabelled_wallets, fold, axis=1).sum(axis=1).tolist(),
            recipe.false_positive_budget,
        )
        for view, rows in training_set.rows.items():
            own = ~training[rows]
            scores[rows[own]] = combined[rows[own]]
            flagged[rows[own]] = peaks[view][own] >= threshold

    def of(folder: int, view: View) -> KeyMetrics:
        about = views[view].about
        rows = training_set.rows[view][about["is_last"] & (about["folder"] == folder)]
        return key_metrics(self_play.clean.is_fraud[rows], scores[rows], flagged[rows], recipe.seed)

    folders = range(len(training_set.unlabelled_wallets))
    return [{view.value: of(folder, view) for view in views} for folder in folders]


def report(names: Sequence[str], results: Sequence[Figures]) -> EvaluationReport:
    """Tabulate the mean figures of each folder, and those of each repeat."""
    sections = []
    for name, runs in zip(names, zip(*results, strict=True), strict=True):
        means = {view: _mean([run[view] for run in runs]) for view in runs[0]}
        singly = {f"whole, repeat {n}": run[View.WHOLE] for n, run in enumerate(runs, start=1)}
        sections.append(Section(name, [key_metrics_table(means | singly)]))
    return EvaluationReport(
        f"{len(FOLDS)}-fold cross-validation outside the holdout, {len(results)} times",
        "Figures and their 95% intervals are means over the repeats. Repeats test the same "
        "wallets, so they steady a figure but do not narrow its interval.",
        sections,
    )


def _mean(runs: Sequence[KeyMetrics]) -> KeyMetrics:
    def of(name: str) -> Estimate | None:
        estimates = [astuple(e) for run in runs if (e := getattr(run, name))]
        return Estimate(*np.mean(estimates, axis=0).tolist()) if estimates else None

    return KeyMetrics(**{field.name: of(field.name) for field in fields(KeyMetrics)})


def read_training_set(
    paths: Sequence[Path], background: Sequence[Path], chain: Chain, recipe: Recipe
) -> tuple[list[str], TrainingSet]:
    """Return the folders' names and their training set, for a command. Bad input ends it."""

    def note(text: str) -> None:
        typer.echo(f"note: {text}", err=True)

    try:
        folders = read_folders(paths, chain, skip_bad_rows=False, note=note)
        blocks = read_background(background, chain, skip_bad_rows=False, note=note)
        training_set = TrainingSet.of(folders, chain, recipe, Progress(disable=True), note, blocks)
    except InputError as error:
        raise SystemExit(f"error: {error}") from error
    return [folder.name for folder in folders], training_set


def _command(
    paths: Annotated[list[Path], typer.Argument(metavar="FOLDER...")],
    count: Annotated[int, typer.Option("--repeats", min=1)] = 3,
    chain: Chain = ETHEREUM,
    background: Annotated[list[Path] | None, typer.Option(metavar="PATH")] = None,
) -> None:
    """Cross-validate the default recipe for wallets, and print the figures with intervals."""
    names, training_set = read_training_set(paths, background or (), chain, Recipe())
    results, original = [], training_set.self_play
    for repeat in range(count):
        # The first repeat has the very folds of `train`.
        self_play = reshuffle_folds(original, repeat) if repeat else original
        logits = self_play.out_of_fold(Progress(disable=True))
        results.append(evaluate_folds(replace(training_set, self_play=self_play), logits))
    typer.echo(to_markdown(report(names, results)))


if __name__ == "__main__":
    typer.run(_command)
