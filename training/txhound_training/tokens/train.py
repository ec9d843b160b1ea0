"""Trains the token model on labelled tokens, and puts it into a bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.models.bundle import Bundle, with_token_model
from txhound.models.manifest import FeatureEntry, ModelEntry, TokenModel
from txhound.models.scorers import TokenScorer
from txhound.tokens.features import DEFINITIONS_VERSION, Roles, token_values
from txhound_training.calibration import Logistic, precise_threshold
from txhound_training.datasets.split import FOLDS, HOLDOUT, part_of
from txhound_training.export import MAX_LOGIT_ERROR, ExportError
from txhound_training.forest_export import forest_to_onnx
from txhound_training.metrics import point_estimates
from txhound_training.recipe import ContractRecipe
from txhound_training.tokens.dense import to_onnx
from txhound_training.tokens.ensemble import MODELS, NAMES, Learned, Lessons
from txhound_training.tokens.folders import TokenFolder
from txhound_training.tokens.replay import without

MIN_TOKENS_PER_CLASS = 20

_ENCODER_FILE, _ATTRIBUTIONS_FILE = "dlg_gnn_level1.onnx", "token_attributions.npz"
_FILES = {"token_trees": "token_trees.onnx", "dlg_gnn": "dlg_gnn_level2.onnx"}


def train_contracts(
    base: Bundle,
    folders: Sequence[TokenFolder],
    chains: Sequence[Chain],
    recipe: ContractRecipe,
    progress: Progress,
) -> Bundle:
    """Return `base` with a new token model, validated on `chains`. The holdout is never seen."""
    labels = teaching_labels(folders)
    held = [token for folder in folders for token in folder.labels if part_of(token) == HOLDOUT]
    bar = progress.add_task("Fitting the contract models", total=len(FOLDS) + 2)
    examples = Lessons.of([without(folder.transfers, held) for folder in folders], labels)
    ensemble = Learned.of(examples, recipe, lambda: progress.advance(bar))
    scores = ensemble.stack.probabilities(ensemble.out_of_fold)
    peaks = examples.replayed.peaks(np.where(examples.is_early, 0, scores))
    is_fraud, peak = np.array([labels[token] for token in peaks]), np.array([*peaks.values()])
    threshold = precise_threshold(is_fraud, peak, recipe.precision)

    forest = ensemble.final.trees.forest()
    level1, level2 = to_onnx(ensemble.final.network)
    files = {
        _ENCODER_FILE: level1,
        _ATTRIBUTIONS_FILE: forest.to_bytes(),
        _FILES["token_trees"]: forest_to_onnx(forest, len(NAMES)),
        _FILES["dlg_gnn"]: level2,
    }
    model = TokenModel(
        feature_definitions=DEFINITIONS_VERSION,
        features=_describe_features(examples),
        encoder_file=_ENCODER_FILE,
        attributions_file=_ATTRIBUTIONS_FILE,
        models=tuple(_entry(column, examples, ensemble) for column in range(len(MODELS))),
        intercept=ensemble.stack.intercept,
        threshold=threshold,
        validated_chains=tuple(chains),
        metrics={"out_of_fold": _metrics(examples, scores, is_fraud, peak >= threshold)},
        provenance=_provenance(folders, recipe),
    )
    errors = _export_errors(with_token_model(base, model, files), examples, ensemble)
    entries = (
        replace(e, export_error=error) for e, error in zip(model.models, errors, strict=True)
    )
    progress.advance(bar)
    return with_token_model(base, replace(model, models=tuple(entries)), files)


def teaching_labels(folders: Sequence[TokenFolder]) -> dict[bytes, bool]:
    """Return the labels outside the holdout. Raise InputError if they are too few."""
    labels = {token: y for token, y in agreed_labels(folders).items() if part_of(token) != HOLDOUT}
    if reason := shortage(labels):
        raise InputError(reason)
    return labels


def agreed_labels(folders: Sequence[TokenFolder]) -> dict[bytes, bool]:
    """Merge the folders' labels, without tokens that are fraud in one and benign in another."""
    pairs = {pair for folder in folders for pair in folder.labels.items()}
    return {
        token: is_fraud for token, is_fraud in sorted(pairs) if (token, not is_fraud) not in pairs
    }


def shortage(labels: Mapping[bytes, bool]) -> str | None:
    """Return why these labels are too few to learn from, or None if they are enough."""
    for wanted, kind in ((True, "fraud"), (False, "benign")):
        parts = [part_of(token) for token, is_fraud in labels.items() if is_fraud == wanted]
        if len(parts) < MIN_TOKENS_PER_CLASS or len(set(parts)) < 2:
            return (
                f"only {len(parts)} {kind} tokens outside the holdout have transfers; training "
                f"needs at least {MIN_TOKENS_PER_CLASS} of each class"
            )
    return None


def _entry(column: int, examples: Lessons, ensemble: Learned) -> ModelEntry:
    name = MODELS[column]
    own = Logistic.fit(ensemble.out_of_fold[:, [column]], examples.is_fraud, examples.weights)
    return ModelEntry(
        name=name,
        file=_FILES[name],
        slope=own.slopes[0],
        intercept=own.intercept,
        weight=ensemble.stack.slopes[column],
        export_error=0,
    )


def _export_errors(bundle: Bundle, examples: Lessons, ensemble: Learned) -> list[float]:
    served = TokenScorer(bundle).outputs(examples.replayed.captured)[0]
    errors: list[float] = np.abs(served.T - ensemble.final.logits(examples.graphs)).max(0).tolist()
    for name, error in zip(MODELS, errors, strict=True):
        if not error <= MAX_LOGIT_ERROR:
            raise ExportError(f"the exported {name} differs by {error:.3g} in logit")
    return errors


def _describe_features(examples: Lessons) -> tuple[FeatureEntry, ...]:
    benign = examples.replayed.captured.take(examples.ends_history & ~examples.is_fraud)
    values = token_values(Roles(benign.tokens), NAMES)
    # What most benign tokens lack has no typical value.
    return tuple(
        FeatureEntry(
            name, None if np.isnan(column).mean() > 0.5 else float(f"{np.nanmedian(column):.4g}")
        )
        for name, column in zip(NAMES, values.T, strict=True)
    )


def _metrics(
    examples: Lessons,
    scores: NDArray[np.float64],
    is_fraud: NDArray[np.bool_],
    flagged: NDArray[np.bool_],
) -> dict[str, float]:
    figures = {}
    for name, rows in (
        ("roc_auc", examples.ends_history),
        ("first_day_roc_auc", examples.is_early),
    ):
        figures[name] = point_estimates(examples.is_fraud[rows], scores[rows])["roc_auc"]
    figures["fraud_ever_flagged"] = float(flagged[is_fraud].mean())
    figures["benign_ever_flagged"] = float(flagged[~is_fraud].mean())
    return {name: round(value, 4) for name, value in figures.items()}


def _provenance(folders: Sequence[TokenFolder], recipe: ContractRecipe) -> dict[str, object]:
    packages = ("txhound", "torch", "torch-geometric", "scikit-learn")
    return {
        "recipe": asdict(recipe),
        "libraries": {name: version(name) for name in packages},
        "folders": [
            {
                "name": folder.name,
                "transfers": len(folder.transfers),
                "fraud_tokens": sum(folder.labels.values()),
                "benign_tokens": len(folder.labels) - sum(folder.labels.values()),
            }
            for folder in folders
        ],
    }
