"""Toy tasks and simulated wallets prove that the players learn and repeat, and nothing more."""

import re
from dataclasses import replace

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test
from rich.progress import Progress

from tests.training.conftest import QUICK
from tests.training.wallets.self_play.conftest import NAMES
from txhound.chain.networks import ETHEREUM
from txhound.errors import InputError
from txhound_training.datasets.examples import example_weights
from txhound_training.datasets.folders import FOLDS
from txhound_training.datasets.replay import replay_folders
from txhound_training.evaluation.evasion import measure_evasion
from txhound_training.wallets.gan import synthetic_frauds
from txhound_training.wallets.self_play.agents import Fraudster, random_moves
from txhound_training.wallets.self_play.env import (
    DETECTOR,
    EPISODE_STEPS,
    FRAUDSTER,
    HOLD,
    Episodes,
    SelfPlayEnv,
)
from txhound_training.wallets.self_play.histories import FraudHistories
from txhound_training.wallets.self_play.rounds import SelfPlay

QUIET = Progress(disable=True)


def never_calls(inputs, _wallets):
    """A toy detector, which one kind of move gets past."""
    return 3 - 20 * np.nan_to_num(inputs.features[:, NAMES.index("empty_share")]).astype(float)


def played(population, policy, seed=0):
    rng = np.random.default_rng(seed)
    episodes = Episodes(population.histories, np.arange(len(population.histories)), NAMES, rng)
    for _ in range(EPISODE_STEPS):
        episodes.step(policy(episodes, rng))
    return episodes


@pytest.fixture(scope="module")
def self_play(folders):
    examples = replay_folders(folders, ETHEREUM, FOLDS, NAMES, QUIET).examples
    histories = FraudHistories.of(folders, ETHEREUM, FOLDS)
    return SelfPlay.begin(examples, example_weights(examples), histories, NAMES, QUICK)


def test_the_environment_passes_pettingzoos_tests(population):
    parallel_api_test(SelfPlayEnv(population, episodes=4))
    parallel_seed_test(lambda: SelfPlayEnv(population, episodes=4))


def test_the_detector_gets_the_papers_rewards_and_the_fraudster_what_it_gains(population):
    def background(_rng):
        return Episodes(population.histories, np.arange(2), NAMES, None).inputs, np.zeros(2, bool)

    env, hold = SelfPlayEnv(population, episodes=2, background=background), np.full(2, HOLD)

    first = env.step({FRAUDSTER: hold, DETECTOR: [1, 0, 1, 0]})[4]
    second = env.step({FRAUDSTER: hold, DETECTOR: [0, 1, 0, 0]})[4]

    assert first[DETECTOR]["rewards"].tolist() == [1, -2, -0.5, 0.1]
    assert second[FRAUDSTER]["rewards"].tolist() == [1, -1]


def test_a_fraudster_learns_the_move_that_gets_past_a_toy_detector(population):
    fraudster = Fraudster.fit(population, never_calls, steps=12_000, seed=0)

    learnt = played(population, fraudster.actions)
    random = [played(population, random_moves, seed) for seed in range(8)]

    assert (never_calls(learnt.inputs, None) < 0).mean() > 0.8
    assert np.mean([never_calls(it.inputs, None) < 0 for it in random]) < 0.4


def test_one_seed_gives_one_fraudster(population):
    plans = [
        played(population, Fraudster.fit(population, never_calls, steps=1, seed=s).actions).plans
        for s in (0, 0, 1)
    ]

    assert (plans[0] == plans[1]).all()
    assert (plans[0] != plans[2]).any()


def test_a_round_of_self_play_raises_each_models_score_of_attacks_on_unseen_wallets(self_play):
    before = self_play.fit([1, 2, 3])

    later = self_play.after_round([1, 2, 3])

    unseen = later.attacks[0].take(later.attacks[0].about["part"] == 4).inputs
    weakest = [np.quantile(d.logits(unseen), 0.25, axis=0) for d in (before, later.fit([1, 2, 3]))]
    assert (weakest[1] > weakest[0]).all()
    assert later.training_examples()[1].sum() == pytest.approx(self_play.clean_weights.sum())


def test_a_gan_is_used_only_once_it_covers_the_frauds(self_play):
    untrained, trained = (
        synthetic_frauds(self_play.clean, self_play.clean_weights, NAMES, steps=steps, seed=0)[0]
        for steps in (1, 300)
    )

    assert (untrained is None, trained is None) == (True, False)
    assert (trained.features >= 0).all()


def test_an_attack_takes_recall_from_a_bundle_and_needs_both_classes(fixed_bundle, folders):
    bundle = fixed_bundle
    recalls = measure_evasion(bundle, folders, ETHEREUM, QUIET, fraudster_steps=1).pooled

    assert recalls.strongest.value <= min(recalls.ppo.value, recalls.random_search.value)
    assert recalls.strongest.value < recalls.clean.value
    assert recalls.alerted_attacked.value < recalls.alerted_clean.value
    frauds = {address: True for address, is_fraud in folders[0].labels.items() if is_fraud}
    with pytest.raises(InputError, match="both fraud and benign"):
        measure_evasion(bundle, [replace(folders[0], labels=frauds)], ETHEREUM, QUIET)


def test_the_command_prints_each_attack(txhound, labelled_root):
    code, out, _ = txhound("evaluate", labelled_root / "first", "--attack", "--fraudster-steps", 1)

    assert code == 0
    assert re.search(r"Clean +\| Random search +\| Greedy search +\| PPO", out)
    assert re.search(r"\| first +\| \d+ +\| \d+\.\d%", out)
