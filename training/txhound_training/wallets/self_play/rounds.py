"""The rounds of self-play: a new fraudster attacks, and the detectors learn from every attack."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.chain.columns import Records
from txhound.wallets.layout import WALLET
from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.examples import ExampleLabel, Examples, describe_wallets
from txhound_training.datasets.folders import FOLDS
from txhound_training.metrics import FALSE_POSITIVE_RATE, Logistic
from txhound_training.recipe import Recipe
from txhound_training.wallets.gan import synthetic_frauds
from txhound_training.wallets.gcn import Gcn
from txhound_training.wallets.self_play.agents import (
    ActionChooser,
    Fraudster,
    Margins,
    PpoDetector,
    fit_detector,
    random_moves,
)
from txhound_training.wallets.self_play.env import EPISODE_STEPS, Episodes, FraudPopulation
from txhound_training.wallets.self_play.histories import FraudHistories
from txhound_training.wallets.trees import Trees

ATTACKED_SHARE = 0.2
"""The share of a fraud wallet's weight that goes to its rewritten histories."""

# The detectors of a round are thrown away, and weaker ones have much the same blind spots.
_ROUND_EFFORT = 0.4

_TRIES = 2
# Earlier milestones of an aged wallet can be all decoys, with no fraud yet to be seen.
_LATE_SHARE = 1 / 3


@dataclass(frozen=True)
class Detectors:
    """The three wallet models, fitted together."""

    trees: Trees
    gcn: Gcn
    ppo: PpoDetector
    gan_coverage: float

    def logits(self, inputs: ModelInputs) -> NDArray[np.float64]:
        """Return a column of logits for each model."""
        return np.column_stack([model.logits(inputs) for model in (self.trees, self.gcn, self.ppo)])


@dataclass(frozen=True)
class SelfPlay:
    """All that the detectors learn from. It grows by a fraudster and its attacks in each round."""

    clean: Examples
    clean_weights: NDArray[np.float64]
    population: FraudPopulation
    recipe: Recipe
    pool: tuple[Fraudster, ...] = ()
    attacks: tuple[Examples, ...] = ()
    """Each has a row for every wallet of the population."""
    rounds: tuple[dict[str, float], ...] = ()

    @classmethod
    def begin(
        cls,
        clean: Examples,
        weights: NDArray[np.float64],
        histories: FraudHistories,
        feature_names: Sequence[str],
        recipe: Recipe,
    ) -> Self:
        """Start with no attacks. A fraud is drawn in proportion to its examples' weight."""
        keys = np.concatenate([a[["folder", "address"]] for a in (clean.about, histories.about)])
        wallets = np.unique(keys, return_inverse=True)[1]
        totals = np.bincount(wallets[: len(clean)], weights, wallets.max() + 1).astype(np.float64)
        population = FraudPopulation(histories, totals[wallets[len(clean) :]], feature_names)
        return cls(clean, weights, population, recipe)

    def training_examples(self) -> tuple[Examples, NDArray[np.float64]]:
        """Return the clean examples and then the attacked ones, with their weights."""
        if not self.attacks:
            return self.clean, self.clean_weights
        kept = self.clean_weights * np.where(self.clean.is_fraud, 1 - ATTACKED_SHARE, 1)
        shared = self.population.chances * ATTACKED_SHARE / len(self.attacks)
        weights = np.concatenate([kept, *[shared] * len(self.attacks)])
        return Examples.joined([self.clean, *self.attacks]), weights

    def fit(self, parts: Sequence[int]) -> Detectors:
        """Fit the detectors on the wallets of `parts` alone, attacked or not."""
        recipe, seed, names = self.recipe, self.recipe.seed, self.population.feature_names
        examples, weights = self.training_examples()
        training = np.isin(examples.about["part"], parts) & (weights > 0)
        examples, weights = examples.take(training), weights[training]
        trees = Trees.fit(
            examples, weights, rounds=recipe.tree_rounds, seed=seed, feature_names=names
        )
        gcn = Gcn.fit(examples, weights, names, steps=recipe.gcn_steps, seed=seed)
        fakes, share = synthetic_frauds(examples, weights, names, steps=recipe.gan_steps, seed=seed)
        is_eligible = np.isin(self.population.histories.about["part"], parts)
        ppo = fit_detector(
            gcn,
            self.clean,
            self.clean_weights * np.isin(self.clean.about["part"], parts),
            fakes,
            replace(self.population, chances=self.population.chances * is_eligible),
            self.pool,
            steps=recipe.detector_steps,
            seed=seed,
        )
        return Detectors(trees, gcn, ppo, gan_coverage=share)

    def out_of_fold(self, progress: Progress) -> NDArray[np.float64]:
        """Return each training example's logits from detectors that never saw its wallet."""
        examples, _ = self.training_examples()
        logits = np.empty((len(examples), 3))
        for fold in progress.track(FOLDS, description="Cross-validating"):
            tested = examples.about["part"] == fold
            others = [part for part in FOLDS if part != fold]
            logits[tested] = self.fit(others).logits(examples.inputs.take(tested))
        return logits

    def after_round(self, parts: Sequence[int]) -> Self:
        """Train a fraudster against fresh detectors, and add it and its attacks."""
        recipe = self.recipe
        reduced = replace(
            recipe,
            tree_rounds=math.ceil(_ROUND_EFFORT * recipe.tree_rounds),
            gcn_steps=math.ceil(_ROUND_EFFORT * recipe.gcn_steps),
            detector_steps=math.ceil(_ROUND_EFFORT * recipe.detector_steps),
            gan_steps=math.ceil(_ROUND_EFFORT * recipe.gan_steps),
        )
        detectors = replace(self, recipe=reduced).fit(parts)
        seed = self.recipe.seed + len(self.pool)
        margins, rng = self._margins(detectors), np.random.default_rng(seed)
        fraudster = Fraudster.fit(self.population, margins, steps=recipe.fraudster_steps, seed=seed)
        hardest = self._hardest_found(fraudster.actions, margins, rng)
        midway = self._at_a_late_milestone(fraudster.actions, rng)
        # Random moves keep the detectors from unlearning what no fraudster plays any more.
        *_, played = self._rollout(random_moves, rng)
        passed = margins(hardest.inputs, np.arange(len(hardest))) < 0
        figures = {"evaded": round(float(np.average(passed, weights=self.population.chances)), 4)}
        return replace(
            self,
            pool=(*self.pool, fraudster),
            attacks=(*self.attacks, hardest, midway, self._examples(played.states)),
            rounds=(*self.rounds, figures),
        )

    def _margins(self, detectors: Detectors) -> Margins:
        """Average the models equally, as stacking on their own examples would favour the trees."""
        rows = self.clean.about["is_last"] & (self.clean_weights > 0)
        last, weights = self.clean.take(rows), self.clean_weights[rows]
        logits = detectors.logits(last.inputs)
        ppo_slope = Logistic.fit(logits[:, 2:], last.is_fraud, weights).slopes[0]
        shares = np.array([1, 1, ppo_slope]) / 3
        benign = logits[last.about["label"] == ExampleLabel.BENIGN] @ shares
        threshold = np.quantile(benign, 1 - FALSE_POSITIVE_RATE)
        return lambda inputs, _: detectors.logits(inputs) @ shares - threshold

    def _rollout(self, policy: ActionChooser, rng: np.random.Generator) -> Iterator[Episodes]:
        """Play an episode for each wallet, and yield the same `Episodes` after each step."""
        histories, names = self.population.histories, self.population.feature_names
        episodes = Episodes(histories, np.arange(len(histories)), names, rng)
        for _ in range(EPISODE_STEPS):
            episodes.step(policy(episodes, rng))
            yield episodes

    def _hardest_found(
        self, policy: ActionChooser, margins: Margins, rng: np.random.Generator
    ) -> Examples:
        """Make an example of each wallet's lowest-scoring state over a few episodes."""
        count = len(self.population.histories)
        hardest, lowest = np.zeros(count, WALLET), np.full(count, np.inf)
        for _ in range(_TRIES):
            for episodes in self._rollout(policy, rng):
                margin = margins(episodes.inputs, episodes.wallets)
                rows = np.flatnonzero(margin < lowest)
                lowest[rows] = margin[rows]
                hardest.put(rows, episodes.states.take(rows))
        return self._examples(hardest)

    def _at_a_late_milestone(self, policy: ActionChooser, rng: np.random.Generator) -> Examples:
        """Make an example of each attacked wallet at a late milestone, where alerts are raised."""
        *_, episodes = self._rollout(policy, rng)
        milestones, owners = episodes.milestones()
        wallets, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
        back = (rng.random(len(counts)) * counts * _LATE_SHARE).astype(np.intp)
        episodes.states.put(wallets, milestones.take(firsts + counts - 1 - back))
        return self._examples(episodes.states)

    def _examples(self, states: Records) -> Examples:
        about = self.population.histories.about.copy()
        describe_wallets(about, states)
        return Examples(ModelInputs.of(states, self.population.feature_names), about)
