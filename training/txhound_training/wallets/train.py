"""Trains the wallet models on labelled folders, and makes a bundle of them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np
import xgboost
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.chain.networks import Chain
from txhound.models.bundle import Bundle
from txhound.models.manifest import (
    ATTRIBUTIONS_FILE,
    FORMAT_VERSION,
    FeatureEntry,
    Manifest,
    ModelEntry,
)
from txhound.models.scorers import NO_EVIDENCE
from txhound.wallets.features import DEFINITIONS_VERSION
from txhound_training.calibration import Logistic, alert_threshold
from txhound_training.datasets.examples import ExampleLabel, Examples
from txhound_training.datasets.folders import LabelledFolder
from txhound_training.datasets.split import FOLDS
from txhound_training.datasets.views import View
from txhound_training.export import checked_export
from txhound_training.metrics import point_estimates
from txhound_training.recipe import Recipe
from txhound_training.wallets.curriculum import Curriculum
from txhound_training.wallets.gcn_export import gcn_to_onnx, network_to_onnx
from txhound_training.wallets.self_play.synthetic import MIN_COVERAGE


def train(
    folders: Sequence[LabelledFolder],
    chain: Chain,
    recipe: Recipe,
    progress: Progress,
    note: Callable[[str], None],
) -> Bundle:
    """Train a bundle without the holdout. Stacking and the threshold use out-of-fold scores."""
    training_set = Curriculum.of(folders, chain, recipe, progress, note)
    self_play, whole = training_set.self_play, training_set.rows[View.WHOLE]
    names, examples = self_play.population.feature_names, self_play.clean.take(whole)
    logits = self_play.out_of_fold(progress)
    training, weights = self_play.training_examples()
    stack = Logistic.fit(logits, training.is_fraud, weights)
    scores = np.where(examples.about["activity"], stack.probabilities(logits[whole]), NO_EVIDENCE)
    unlabelled = training_set.unlabelled_wallets.sum(axis=1).tolist()
    peaks = examples.peaks(scores, recipe.least_received)
    threshold = alert_threshold(examples, peaks, unlabelled, recipe.false_positive_budget)

    bar = progress.add_task("Fitting the final models", total=2)
    final = self_play.fit(FOLDS)
    progress.advance(bar)
    if final.gan_coverage < MIN_COVERAGE:
        note(f"the GAN's samples cover {final.gan_coverage:.0%} of the frauds, so none was used")
    files, models = {ATTRIBUTIONS_FILE: final.trees.forest().to_bytes()}, []
    exports = [
        ("xgboost", final.trees.logits, final.trees.to_onnx()),
        ("gcn", final.gcn.logits, gcn_to_onnx(final.gcn, examples.inputs)),
        ("ppo", final.ppo.logits, network_to_onnx(final.ppo.actor, examples.inputs)),
    ]
    for column, (name, original, exported) in enumerate(exports):
        own = Logistic.fit(logits[:, [column]], training.is_fraud, weights)
        error = checked_export(name, exported, original, examples.inputs)
        files[f"{name}.onnx"] = exported
        models.append(
            ModelEntry(
                name=name,
                file=f"{name}.onnx",
                slope=own.slopes[0],
                intercept=own.intercept,
                weight=stack.slopes[column],
                export_error=error,
            )
        )
    progress.advance(bar)

    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    identity = msgspec.json.encode([checksums, models, stack.intercept, threshold, chain, recipe])
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        version=hashlib.sha256(identity).hexdigest()[:12],
        feature_definitions=DEFINITIONS_VERSION,
        features=_describe_features(examples, names),
        models=tuple(models),
        intercept=stack.intercept,
        threshold=threshold,
        least_received=recipe.least_received,
        validated_chains=(chain,),
        metrics={
            "out_of_fold": _metrics(examples, scores, peaks >= threshold, folders),
            "self_play": self_play.rounds,
            "gan_coverage": round(final.gan_coverage, 4),
        },
        provenance=_provenance(folders, recipe),
        sha256=checksums,
    )
    return Bundle(manifest, files)


def _describe_features(examples: Examples, names: Sequence[str]) -> tuple[FeatureEntry, ...]:
    about = examples.about
    benign = (about["label"] == ExampleLabel.BENIGN) & about["is_last"] & (about["activity"] > 0)
    entries = []
    for name, column in zip(names, examples.inputs.features[benign].T, strict=True):
        defined = column[~np.isnan(column)]
        typical = float(f"{np.median(defined):.4g}") if len(defined) else None
        entries.append(FeatureEntry(name, typical))
    return tuple(entries)


def _metrics(
    examples: Examples,
    scores: NDArray[np.float64],
    flagged: NDArray[np.bool_],
    folders: Sequence[LabelledFolder],
) -> dict[str, dict[str, float]]:
    results = {}
    for number, folder in enumerate(folders):
        rows = (examples.about["folder"] == number) & examples.about["is_last"]
        is_fraud = examples.is_fraud[rows]
        figures = point_estimates(is_fraud, scores[rows])
        for label, among in (("fraud", is_fraud), ("benign", ~is_fraud)):
            if among.any():
                figures[f"{label}_ever_flagged"] = float(flagged[rows][among].mean())
        results[folder.name] = {name: round(value, 4) for name, value in figures.items()}
    return results


def _provenance(folders: Sequence[LabelledFolder], recipe: Recipe) -> dict[str, Any]:
    packages = ("txhound", "torch", "torch-geometric", "stable-baselines3")
    libraries = {name: version(name) for name in packages}
    return {
        "recipe": asdict(recipe),
        "libraries": libraries | {"xgboost": xgboost.__version__},
        "folders": [
            {
                "name": folder.name,
                "transactions": len(folder.records.transactions),
                "fraud_wallets": sum(folder.labels.values()),
                "benign_wallets": len(folder.labels) - sum(folder.labels.values()),
            }
            for folder in folders
        ],
    }
