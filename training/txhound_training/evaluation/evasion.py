"""How much of a frozen bundle's recall a fraudster can take away, on wallets that it never saw."""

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
from txhound.models.wallet_scorer import WalletScorer
from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.examples import ExampleLabel, Examples
from txhound_training.datasets.folders import LabelledFolder
from txhound_training.datasets.replay import replay_folders
from txhound_training.datasets.split import HOLDOUT
from txhound_training.metrics import FALSE_POSITIVE_RATE
from txhound_training.recipe import ATTACK_STEPS
from txhound_training.wallets.self_play.env import Casting
from txhound_training.wallets.self_play.fraudster import Fraudster, Player, random_moves
from txhound_training.wallets.self_play.histories import FraudHistories
from txhound_training.wallets.self_play.moves import EvasionMove
from txhound_training.wallets.self_play.tables import ACTIONS, BUDGET, TURNS, Tables

TRIES = 8
_SUREST = 1e-15


@dataclass(frozen=True)
class Recalls:
    """Shares of fraud wallets that score above all but 1% of their folder's benign ones."""

    name: str
    fraud_wallets: int
    clean: Estimate
    random_search: Estimate
    ppo: Estimate
    greedy: Estimate
    strongest: Estimate
    """Each wallet takes the best of the three attacks."""
    alerted_clean: Estimate
    """Not at 1%: the share that passes the bundle's own threshold at any milestone."""
    alerted_attacked: Estimate


@dataclass(frozen=True)
class Evasion:
    bundle_version: str
    budget: float
    folders: list[Recalls]
    pooled: Recalls
    mean_levels: dict[str, float]
    """Of each move, in the plans that the PPO fraudster ended with."""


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
    """A fresh fraudster trains on the very wallets that it then hides, as their owner could.

    It and the random search get the same budget and the same number of looks at the score.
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
    evasion = attack(bundle, histories, benign, [f.name for f in folders], fraudster_steps, seed)
    progress.remove_task(bar)
    return evasion


def attack(
    bundle: Bundle,
    histories: FraudHistories,
    benign: Examples,
    folder_names: Sequence[str],
    fraudster_steps: int,
    seed: int,
) -> Evasion:
    target = _Target(bundle, histories, benign)
    casting = Casting(histories, np.ones(len(histories)), bundle.manifest.feature_names)
    fraudster = Fraudster.fit(casting, target.margins, fraudster_steps, seed)
    rng = np.random.default_rng(seed)
    clean = target.under(None, rng)
    ppo, random = (target.under(player, rng) for player in (fraudster.moves, random_moves))
    greedy = target.caught_under_greedy_search(rng)
    outcomes = (
        *(clean.caught, random.caught, ppo.caught, greedy, random.caught & ppo.caught & greedy),
        *(clean.alerted, clean.alerted & ppo.alerted & random.alerted),
    )

    def recalls(name: str, rows: NDArray[np.bool_]) -> Recalls:
        shares = (proportion(int(each[rows].sum()), int(rows.sum())) for each in outcomes)
        return Recalls(name, int(rows.sum()), *filter(None, shares))

    numbers = histories.about["folder"]
    return Evasion(
        bundle.manifest.version,
        BUDGET,
        [recalls(folder_names[n], numbers == n) for n in np.unique(numbers)],
        recalls("all folders, pooled", numbers >= 0),
        {move.name.lower(): round(float(ppo.mean_levels[move]), 2) for move in EvasionMove},
    )


class _Target:
    def __init__(self, bundle: Bundle, histories: FraudHistories, benign: Examples) -> None:
        self._scorer, self._manifest, self._histories = (
            WalletScorer(bundle),
            bundle.manifest,
            histories,
        )
        logits, self._thresholds = self._logits(benign.inputs), np.empty(len(histories))
        for folder in np.unique(histories.about["folder"]):
            own = logits[benign.about["folder"] == folder]
            ranked = np.sort(own if len(own) else logits)[::-1]
            highest_passed = ranked[math.floor(FALSE_POSITIVE_RATE * len(ranked))]
            self._thresholds[histories.about["folder"] == folder] = highest_passed

    def margins(self, inputs: ModelInputs, wallets: NDArray[np.intp]) -> NDArray[np.float64]:
        return self._logits(inputs) - self._thresholds[wallets]

    def under(self, player: Player | None, rng: np.random.Generator) -> _Attack:
        """A wallet escapes if any plan that was tried on it does."""
        wallets, names = np.arange(len(self._histories)), self._manifest.feature_names
        caught, alerted, levels = np.ones(len(wallets), np.bool_), [], []
        for _ in range(TRIES if player else 1):
            tables = Tables(self._histories, wallets, names, rng)
            caught &= self.margins(tables.inputs, wallets) > 0
            for _ in range(TURNS if player else 0):
                assert player
                tables.play(player(tables, rng))
                caught &= self.margins(tables.inputs, wallets) > 0
            alerted.append(self._alerted(tables))
            levels.append(tables.plans.mean(axis=0))
        return _Attack(caught, np.all(alerted, axis=0), np.mean(levels, axis=0))

    def caught_under_greedy_search(self, rng: np.random.Generator) -> NDArray[np.bool_]:
        """Tries every move at each turn. A check on PPO, which may settle on one kind of plan."""
        wallets = np.arange(len(self._histories))
        tables = Tables(self._histories, wallets, self._manifest.feature_names, rng)
        caught = np.ones(len(wallets), np.bool_)
        for _ in range(TURNS):
            tried = np.array(
                [self.margins(tables.trying(a).inputs, wallets) for a in range(ACTIONS)]
            )
            caught &= (tried > 0).all(axis=0)
            tables.play(tried.argmin(axis=0))
        return caught

    def _alerted(self, tables: Tables) -> NDArray[np.bool_]:
        states, owners = tables.milestones()
        is_material = states["incoming"]["total"] >= self._manifest.least_received
        scores = self._scorer.score(states.compress(is_material)).combined
        flagged = owners[is_material][scores >= self._manifest.threshold]
        return np.isin(np.arange(len(tables.wallets)), flagged)

    def _logits(self, inputs: ModelInputs) -> NDArray[np.float64]:
        has_activity = np.asarray(np.nan_to_num(inputs.features).any(axis=1))
        scores = self._scorer.score_inputs(inputs, has_activity).combined
        return np.asarray(logit(np.clip(scores, _SUREST, 1 - _SUREST)))
