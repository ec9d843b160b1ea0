"""Trains the wallet models on labelled folders, and makes a bundle of them."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import xgboost
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.chain.assets import rough_coin_dollars
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.models.bundle import Bundle
from txhound.models.manifest import ATTRIBUTIONS_FILE, FORMAT_VERSION, Manifest
from txhound.models.scorers import NO_EVIDENCE
from txhound.wallets.features import (
    DEFINITIONS_VERSION,
    NEIGHBOURS_TOPIC,
    WALLET_FEATURES,
    OptionalData,
)
from txhound_training.datasets.background import Background
from txhound_training.datasets.examples import ExampleLabel, Examples, example_weights, focused
from txhound_training.datasets.folders import FOLDS, LabelledFolder, class_shortage
from txhound_training.datasets.replay import View, replay_folders
from txhound_training.export import checked_export, feature_entry, provenance
from txhound_training.metrics import Logistic, alert_threshold, point_estimates
from txhound_training.recipe import Recipe
from txhound_training.wallets.gan import MIN_COVERAGE
from txhound_training.wallets.self_play.histories import FraudHistories
from txhound_training.wallets.self_play.rounds import SelfPlay
from txhound_training.wallets.trees import Trees

VIEW_SHARES = {View.WHOLE: 0.65, View.MIDWAY: 0.22, View.MASKED: 0.06, View.STABLECOIN: 0.07}
BUSY_NEIGHBOURS_SHARE = 0.3
"""The share of a whole history's weight that goes to its copy among the background's neighbours."""
BACKGROUND_WEIGHT = 0.15
"""The weight of the background, beside that of the labelled benign wallets."""

# Too weak to learn wallets by heart: it only has to rank the milestones within each.
_PILOT_ROUNDS, _PILOT_DEPTH = 150, 4


def train(
    folders: Sequence[LabelledFolder],
    chain: Chain,
    recipe: Recipe,
    progress: Progress,
    note: Callable[[str], None],
    background: Sequence[ChainBatch] = (),
) -> Bundle:
    """Train a bundle without the holdout. Stacking and the thresholds use out-of-fold scores.

    `background` is whole blocks with no labels, which set the threshold for Medium.
    """
    training_set = TrainingSet.of(folders, chain, recipe, progress, note, background)
    self_play, whole = training_set.self_play, training_set.rows[View.WHOLE]
    names, examples = self_play.population.feature_names, self_play.clean.take(whole)
    logits = self_play.out_of_fold(progress)
    training, weights = self_play.training_examples()
    stack = Logistic.fit(logits, training.is_fraud, weights)
    scores = np.where(examples.about["activity"], stack.probabilities(logits[whole]), NO_EVIDENCE)
    unlabelled = training_set.unlabelled_wallets.sum(axis=1).tolist()
    peaks = examples.peaks(scores, recipe)
    threshold = alert_threshold(examples, peaks, unlabelled, recipe.false_positive_budget)
    medium_threshold = None
    if training_set.background:
        presumed_honest = stack.probabilities(logits[training_set.background_rows])
        quiet = training_set.background.threshold(presumed_honest, recipe.medium_per_million)
        medium_threshold = max(quiet, threshold)

    bar = progress.add_task("Fitting the final models", total=2)
    final = self_play.fit(FOLDS)
    progress.advance(bar)
    if final.gan_coverage < MIN_COVERAGE:
        note(f"the GAN's samples cover {final.gan_coverage:.0%} of the frauds, so none was used")
    files, models = {ATTRIBUTIONS_FILE: final.trees.forest().to_bytes()}, []
    exports = [
        ("xgboost", final.trees.logits, final.trees.to_onnx()),
        ("gcn", final.gcn.logits, final.gcn.to_onnx(examples.inputs)),
        ("ppo", final.ppo.logits, final.ppo.to_onnx(examples.inputs)),
    ]
    for column, (name, original, exported) in enumerate(exports):
        own = Logistic.fit(logits[:, [column]], training.is_fraud, weights)
        error = checked_export(name, exported, original, examples.inputs)
        files[f"{name}.onnx"] = exported
        models.append(own.entry(name, f"{name}.onnx", stack.slopes[column], error))
    progress.advance(bar)

    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    thresholds = threshold, medium_threshold
    identity = msgspec.json.encode([checksums, models, stack.intercept, thresholds, chain, recipe])
    about = examples.about
    benign = (about["label"] == ExampleLabel.BENIGN) & about["is_last"] & (about["activity"] > 0)
    columns = zip(names, examples.inputs.features[benign].T, strict=True)
    made_by = provenance(folders, recipe, "stable-baselines3")
    made_by["libraries"]["xgboost"] = xgboost.__version__
    made_by["background_transactions"] = sum(len(records.transactions) for records in background)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        version=hashlib.sha256(identity).hexdigest()[:12],
        feature_definitions=DEFINITIONS_VERSION,
        features=tuple(feature_entry(name, column, min_share=0) for name, column in columns),
        models=tuple(models),
        intercept=stack.intercept,
        threshold=threshold,
        least_received=recipe.least_received,
        least_payment=recipe.least_payment,
        medium_threshold=medium_threshold,
        coin_dollars=rough_coin_dollars(chain),
        validated_chains=(chain,),
        metrics={
            "out_of_fold": _metrics(examples, scores, peaks >= threshold, folders),
            "self_play": self_play.rounds,
            "gan_coverage": round(final.gan_coverage, 4),
        },
        provenance=made_by,
        sha256=checksums,
    )
    return Bundle(manifest, files)


@dataclass(frozen=True)
class TrainingSet:
    """What the wallet models learn from: weighted examples of each view, and attacks on them."""

    self_play: SelfPlay
    rows: Mapping[View, NDArray[np.intp]]
    """The rows of each view among the clean examples, which come first in training."""
    unlabelled_wallets: NDArray[np.intp]
    """[folders, PARTS]: how many unlabelled wallets were tracked."""
    background: Background | None = None

    @property
    def background_rows(self) -> NDArray[np.intp]:
        """The rows of the background's examples, which are the last of the clean ones."""
        count = len(self.background.examples) if self.background else 0
        return np.arange(len(self.self_play.clean) - count, len(self.self_play.clean))

    @property
    def busy_rows(self) -> NDArray[np.intp]:
        """The rows of the labelled wallets' copies among the background's neighbours."""
        others = np.concatenate([*self.rows.values(), self.background_rows])
        return np.setdiff1d(np.arange(len(self.self_play.clean)), others)

    @classmethod
    def of(
        cls,
        folders: Sequence[LabelledFolder],
        chain: Chain,
        recipe: Recipe,
        progress: Progress,
        note: Callable[[str], None],
        blocks: Sequence[ChainBatch] = (),
    ) -> Self:
        """Replay the folders and play the rounds of self-play. The holdout is left out."""
        names = usable_features(folders, note, has_background=bool(blocks))
        background = Background.of(blocks, folders, chain, names, recipe) if blocks else None
        replayed = {v: replay_folders(folders, chain, FOLDS, names, progress, v) for v in View}
        unlabelled_wallets = replayed[View.WHOLE].unlabelled_wallets
        views = {view: replayed.pop(view).examples for view in View}
        about = views[View.WHOLE].about[views[View.WHOLE].is_labelled]
        labels = about[about["activity"] > 0][["address", "label"]].tolist()
        if reason := class_shortage(labels, "wallets outside the holdout have any activity"):
            raise InputError(reason)
        weights, pilot = _weights(views, folders, recipe)
        ends = np.cumsum([len(examples) for examples in views.values()])
        rows = dict(zip(views, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        clean = Examples.joined([views.pop(view) for view in View])
        if background:
            whole = rows[View.WHOLE][clean.is_labelled[rows[View.WHOLE]]]
            busy = background.as_neighbours_of(clean.take(whole), recipe.seed)
            total, logits = weights[~clean.is_fraud].sum(), pilot.logits(background.examples.inputs)
            added = BUSY_NEIGHBOURS_SHARE * weights[whole]
            weights[whole] -= added
            weights = np.r_[weights, added, background.weights(logits, BACKGROUND_WEIGHT * total)]
            clean = Examples.joined([clean, busy, background.examples])

        histories = FraudHistories.of(folders, chain, FOLDS)
        self_play = SelfPlay.begin(clean, weights, histories, names, recipe)
        for _ in progress.track(range(recipe.self_play_rounds), description="Self-play"):
            self_play = self_play.after_round(FOLDS)
        return cls(self_play, rows, unlabelled_wallets, background)


def usable_features(
    folders: Sequence[LabelledFolder], note: Callable[[str], None], *, has_background: bool = False
) -> list[str]:
    """Return the features that every folder can supply. Any other would give the folder away.

    Those of neighbours need a background, or the trees would learn how the folders were crawled.
    """
    shared = set(OptionalData).intersection(*(folder.extras for folder in folders))
    for extra in OptionalData:
        if extra not in shared:
            note(f"features of {extra} are not used, as not every folder has that data")
    supplied = (it for it in WALLET_FEATURES.values() if it.needs is None or it.needs in shared)
    return [it.name for it in supplied if has_background or it.topic != NEIGHBOURS_TOPIC]


def _weights(
    views: Mapping[View, Examples], folders: Sequence[LabelledFolder], recipe: Recipe
) -> tuple[NDArray[np.float64], Trees]:
    """Weigh the examples of all views by a pilot model's ranking, and return that model too."""
    times = [f.records.transactions["block_timestamp"].to_numpy() for f in folders]
    newest = int(np.argmax([np.median(each) if len(each) else 0 for each in times]))
    even = {view: np.zeros(len(examples)) for view, examples in views.items()}
    for view, examples in views.items():
        known = examples.about["activity"] > 0
        even[view][known] = example_weights(examples.take(known), newest)
    whole, seed = views[View.WHOLE], recipe.seed
    pilot = Trees.fit(whole, even[View.WHOLE], rounds=_PILOT_ROUNDS, seed=seed, depth=_PILOT_DEPTH)
    weights = []
    for view, examples in views.items():
        moved = focused(examples, even[view], pilot.logits(examples.inputs), recipe)
        weights.append(VIEW_SHARES[view] * moved)
    return np.concatenate(weights), pilot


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
