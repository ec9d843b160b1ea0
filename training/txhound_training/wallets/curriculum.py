from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.wallets.features import WALLET_FEATURES, OptionalData
from txhound_training.datasets.examples import ExampleLabel, Examples
from txhound_training.datasets.folders import LabelledFolder
from txhound_training.datasets.replay import replay_folders
from txhound_training.datasets.split import FOLDS
from txhound_training.datasets.views import View
from txhound_training.datasets.weights import example_weights, focused
from txhound_training.recipe import Recipe
from txhound_training.wallets.self_play.histories import FraudHistories
from txhound_training.wallets.self_play.self_play import SelfPlay
from txhound_training.wallets.trees import Trees

MIN_WALLETS_PER_CLASS = 20
VIEW_SHARES = {View.WHOLE: 0.65, View.MIDWAY: 0.25, View.MASKED: 0.1}

# Too weak to learn wallets by heart: it only has to rank the milestones within each.
_PILOT_ROUNDS, _PILOT_DEPTH = 150, 4


@dataclass(frozen=True)
class Curriculum:
    """What the wallet models learn from: weighted examples of each view, and attacks on them."""

    self_play: SelfPlay
    rows: Mapping[View, NDArray[np.intp]]
    """The rows of each view among the clean examples, which come first in training."""
    unlabelled_wallets: NDArray[np.intp]
    """[folders, PARTS]: how many unlabelled wallets were tracked."""

    @classmethod
    def of(
        cls,
        folders: Sequence[LabelledFolder],
        chain: Chain,
        recipe: Recipe,
        progress: Progress,
        note: Callable[[str], None],
    ) -> Self:
        """Replay the folders and play the rounds of self-play. The holdout is left out."""
        names = usable_features(folders, note)
        replayed = {v: replay_folders(folders, chain, FOLDS, names, progress, v) for v in View}
        unlabelled_wallets = replayed[View.WHOLE].unlabelled_wallets
        views = {view: replayed.pop(view).examples for view in View}
        _require_both_classes(views[View.WHOLE])
        weights = _weights(views, newest_folder(folders), recipe)
        ends = np.cumsum([len(examples) for examples in views.values()])
        rows = dict(zip(views, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        clean = Examples.joined([views.pop(view) for view in View])

        self_play = SelfPlay.begin(
            clean, weights, FraudHistories.of(folders, chain, FOLDS), names, recipe
        )
        for _ in progress.track(range(recipe.self_play_rounds), description="Self-play"):
            self_play = self_play.after_round(FOLDS)
        return cls(self_play, rows, unlabelled_wallets)


def usable_features(folders: Sequence[LabelledFolder], note: Callable[[str], None]) -> list[str]:
    """Return the features that every folder can supply. Any other would give the folder away."""
    shared = set(OptionalData).intersection(*(folder.extras for folder in folders))
    for extra in OptionalData:
        if extra not in shared:
            note(f"features of {extra} are not used, as not every folder has that data")
    return [name for name, f in WALLET_FEATURES.items() if f.needs is None or f.needs in shared]


def newest_folder(folders: Sequence[LabelledFolder]) -> int:
    """Return the number of the folder whose median transaction is the latest."""
    times = [f.records.transactions["block_timestamp"].to_numpy() for f in folders]
    return int(np.argmax([np.median(each) if len(each) else 0 for each in times]))


def _weights(views: Mapping[View, Examples], newest: int, recipe: Recipe) -> NDArray[np.float64]:
    even = {}
    for view, examples in views.items():
        known = examples.about["activity"] > 0
        even[view] = np.zeros(len(examples))
        even[view][known] = example_weights(examples.take(known), newest)
    pilot = Trees.fit(
        views[View.WHOLE],
        even[View.WHOLE],
        rounds=_PILOT_ROUNDS,
        seed=recipe.seed,
        depth=_PILOT_DEPTH,
    )
    weights = []
    for view, examples in views.items():
        logits = pilot.logits(examples.inputs)
        weights.append(
            VIEW_SHARES[view] * focused(examples, even[view], logits, recipe.least_received)
        )
    return np.concatenate(weights)


def _require_both_classes(examples: Examples) -> None:
    about = examples.about[examples.about["activity"] > 0]
    for label in (ExampleLabel.FRAUD, ExampleLabel.BENIGN):
        wallets = np.unique(about[["address", "part"]][about["label"] == label])
        if len(wallets) < MIN_WALLETS_PER_CLASS or len(np.unique(wallets["part"])) < 2:
            raise InputError(
                f"only {len(wallets)} {label.name.lower()} wallets outside the holdout have any "
                f"activity; training needs at least {MIN_WALLETS_PER_CLASS} of each class"
            )
