"""Measures how much of a frozen bundle's recall a fraudster can take away on unseen wallets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress
from scipy.special import logit

from txhound.analysis.estimates import Estimate, proportion
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.models.bundle import Bundle
from txhound.models.eligibility import can_alert
from txhound.models.scorers import WalletScorer
from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.examples import ExampleLabel, Examples
from txhound_training.datasets.folders import HOLDOUT, LabelledFolder
from txhound_training.datasets.replay import replay_folders
from txhound_training.evaluation.report import EvaluationReport, Section, Table
from txhound_training.metrics import FALSE_POSITIVE_RATE
from txhound_training.recipe import ATTACK_STEPS
from txhound_training.wallets.self_play.agents import ActionChooser, Fraudster, random_moves
from txhound_training.wallets.self_play.env import (
    ACTIONS,
    BUDGET,
    EPISODE_STEPS,
    Episodes,
    FraudPopulation,
)
from txhound_training.wallets.self_play.histories import FraudHistories
from txhound_training.wallets.self_play.moves import EvasionMove

TRIES = 8
_MIN_SCORE = 1e-15


@dataclass(frozen=True)
class Recalls:
    """The shares of fraud wallets that score above 99% of their folder's benign ones."""

    name: str
    fraud_wallets: int
    clean: Estimate
    random_search: Estimate
    ppo: Estimate
    greedy: Estimate
    strongest: Estimate
    """The recall when each wallet takes the best of the three attacks."""
    alerted_clean: Estimate
    """The share that passes the bundle's own threshold, not the 1% one, at any milestone."""
    alerted_attacked: Estimate


@dataclass(frozen=True)
class Evasion:
    """A bundle's recall under attack, in each folder and pooled."""

    bundle_version: str
    budget: float
    folders: list[Recalls]
    pooled: Recalls
    mean_levels: dict[str, float]
    """The mean level of each move, in the plans that the PPO fraudster ended with."""


@dataclass(frozen=True)
class _Attack:
    caught: NDArray[np.bool_]
    alerted: NDArray[np.bool_]
    mean_levels: NDArray[np.float64]


def measure_evasion(
    bundle: Bundle,
    folders: Sequence[LabelledFolder],
    chain: Chain,
    progress: Progress,
    *,
    fraudster_steps: int = ATTACK_STEPS,
    seed: int = 0,
    parts: Sequence[int] = (HOLDOUT,),
) -> Evasion:
    """Attack a bundle with PPO, random search and greedy search, and measure its recall.

    A fresh fraudster trains on the very wallets that it then hides, as their owner could. It and
    the random search get the same budget and the same number of looks at the score.
    """
    examples = replay_folders(
        folders, chain, parts, bundle.manifest.feature_names, progress
    ).examples
    histories = FraudHistories.of(folders, chain, parts)
    benign = examples.take(
        examples.about["is_last"] & (examples.about["label"] == ExampleLabel.BENIGN)
    )
    if not (len(benign) and len(histories)):
        raise InputError("an attack needs both fraud and benign wallets in the holdout")
    bar = progress.add_task("Attacking", total=None)
    target = _Target(bundle, histories, benign)
    population = FraudPopulation(histories, np.ones(len(histories)), bundle.manifest.feature_names)
    fraudster = Fraudster.fit(population, target.margins, steps=fraudster_steps, seed=seed)
    rng = np.random.default_rng(seed)
    clean = target.attack(None, rng)
    ppo, random = (target.attack(policy, rng) for policy in (fraudster.actions, random_moves))
    greedy = target.caught_under_greedy_search(rng)
    progress.remove_task(bar)
    outcomes = {
        "clean": clean.caught,
        "random_search": random.caught,
        "ppo": ppo.caught,
        "greedy": greedy,
        "strongest": random.caught & ppo.caught & greedy,
        "alerted_clean": clean.alerted,
        "alerted_attacked": clean.alerted & ppo.alerted & random.alerted,
    }

    def recalls(name: str, rows: NDArray[np.bool_]) -> Recalls:
        total = int(rows.sum())
        shares = {key: proportion(int(hit[rows].sum()), total) for key, hit in outcomes.items()}
        return Recalls(name, total, **{key: share for key, share in shares.items() if share})

    numbers = histories.about["folder"]
    return Evasion(
        bundle_version=bundle.manifest.version,
        budget=BUDGET,
        folders=[recalls(folders[n].name, numbers == n) for n in np.unique(numbers)],
        pooled=recalls("all folders, pooled", numbers >= 0),
        mean_levels={
            move.name.lower(): round(float(ppo.mean_levels[move]), 2) for move in EvasionMove
        },
    )


class _Target:
    """The bundle under attack, with each folder's threshold for 1% false positives."""

    def __init__(self, bundle: Bundle, histories: FraudHistories, benign: Examples) -> None:
        self._scorer, self._manifest = WalletScorer(bundle), bundle.manifest
        self._histories = histories
        logits, self._thresholds = self._logits(benign.inputs), np.empty(len(histories))
        for folder in np.unique(histories.about["folder"]):
            own = logits[benign.about["folder"] == folder]
            ranked = np.sort(own if len(own) else logits)[::-1]
            highest_passed = ranked[math.floor(FALSE_POSITIVE_RATE * len(ranked))]
            self._thresholds[histories.about["folder"] == folder] = highest_passed

    def margins(self, inputs: ModelInputs, wallets: NDArray[np.intp]) -> NDArray[np.float64]:
        return self._logits(inputs) - self._thresholds[wallets]

    def attack(self, policy: ActionChooser | None, rng: np.random.Generator) -> _Attack:
        """Attack with a policy, or with none. A wallet escapes if any plan tried on it does."""
        wallets, names = np.arange(len(self._histories)), self._manifest.feature_names
        caught, alerted, levels = np.ones(len(wallets), np.bool_), [], []
        for _ in range(TRIES if policy else 1):
            episodes = Episodes(self._histories, wallets, names, rng)
            caught &= self.margins(episodes.inputs, wallets) > 0
            if policy:
                for _ in range(EPISODE_STEPS):
                    episodes.step(policy(episodes, rng))
                    caught &= self.margins(episodes.inputs, wallets) > 0
            alerted.append(self._alerted(episodes))
            levels.append(episodes.plans.mean(axis=0))
        return _Attack(caught, np.all(alerted, axis=0), np.mean(levels, axis=0))

    def caught_under_greedy_search(self, rng: np.random.Generator) -> NDArray[np.bool_]:
        """Try every action at each step. This checks PPO, which may settle on one kind of plan."""
        wallets = np.arange(len(self._histories))
        episodes = Episodes(self._histories, wallets, self._manifest.feature_names, rng)
        caught = np.ones(len(wallets), np.bool_)
        for _ in range(EPISODE_STEPS):
            tried = np.array(
                [self.margins(episodes.after_action(a).inputs, wallets) for a in range(ACTIONS)]
            )
            caught &= (tried > 0).all(axis=0)
            episodes.step(tried.argmin(axis=0))
        return caught

    def _alerted(self, episodes: Episodes) -> NDArray[np.bool_]:
        states, owners = episodes.milestones()
        is_material = can_alert(states, self._manifest)
        scores = self._scorer.score(states.compress(is_material)).combined
        flagged = owners[is_material][scores >= self._manifest.threshold]
        return np.isin(np.arange(len(episodes.wallets)), flagged)

    def _logits(self, inputs: ModelInputs) -> NDArray[np.float64]:
        has_activity = np.asarray(np.nan_to_num(inputs.features).any(axis=1))
        scores = self._scorer.score_inputs(inputs, has_activity).combined
        return np.asarray(logit(np.clip(scores, _MIN_SCORE, 1 - _MIN_SCORE)))


def evasion_report(evasion: Evasion) -> EvaluationReport:
    folders = evasion.folders + ([evasion.pooled] if len(evasion.folders) > 1 else [])
    recall = Table(
        ["Folder", "Frauds", "Clean", "Random search", "Greedy search", "PPO", "Best of the three"],
        [_row(f, f.clean, f.random_search, f.greedy, f.ppo, f.strongest) for f in folders],
    )
    alerted = Table(
        ["Folder", "Frauds", "Clean", "Attacked"],
        [_row(f, f.alerted_clean, f.alerted_attacked) for f in folders],
    )
    levels = Table(list(evasion.mean_levels), [[f"{x:.2f}" for x in evasion.mean_levels.values()]])
    return EvaluationReport(
        f"Bundle {evasion.bundle_version} under attack",
        f"Each fraud wallet may spend {evasion.budget:.0%} of its takings on hiding. "
        "Brackets hold 95% intervals.",
        [
            Section("Recall at 1% false positives, at last activity", [recall]),
            Section("Ever flagged, at the bundle's own threshold", [alerted]),
            Section("The PPO fraudster's mean level of each move, from 0 to 3", [levels]),
        ],
    )


def _row(folder: Recalls, *shares: Estimate) -> list[str]:
    cells = (f"{share.value:.1%} [{share.low:.1%}, {share.high:.1%}]" for share in shares)
    return [folder.name, f"{folder.fraud_wallets:,}", *cells]
