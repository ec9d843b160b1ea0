import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from txhound_training.research.gcn_ppo.game import (
    ACT,
    DETECTOR,
    FRAUDSTER,
    PASS,
    Agent,
    PaperGame,
    train_together,
)
from txhound_training.research.gcn_ppo.preset import Preset
from txhound_training.wallets.self_play.env import BEST_CUT

BENIGN_AND_FRAUD = np.eye(2, 4, dtype=np.float32), np.array([False, True])


@pytest.mark.filterwarnings("error")
def test_the_game_passes_pettingzoos_tests():
    parallel_api_test(PaperGame(*BENIGN_AND_FRAUD), num_cycles=250)
    parallel_seed_test(lambda: PaperGame(*BENIGN_AND_FRAUD))


@pytest.mark.parametrize(
    ("is_fraud", "flag", "strike", "rewards"),
    [
        (True, ACT, ACT, (1, -1)),
        (True, PASS, ACT, (-2, 1)),
        (True, PASS, PASS, (-2, 0)),
        (False, ACT, ACT, (-0.5, 0)),
        (False, PASS, ACT, (0.1, 0)),
    ],
)
def test_rewards(is_fraud, flag, strike, rewards):
    env = PaperGame(np.zeros((1, 4), np.float32), np.array([is_fraud]))
    env.reset()

    earned = env.step({DETECTOR: flag, FRAUDSTER: strike})[1]

    assert (earned[DETECTOR], earned[FRAUDSTER]) == rewards


def test_the_rewards_make_one_sixth_the_best_cut():
    assert pytest.approx(1 / 6) == BEST_CUT


@pytest.mark.training
def test_the_detector_learns_to_flag_fraud_and_the_fraudster_then_lies_low():
    preset = Preset(ppo_steps=2500, rollout_steps=500)

    detector, fraudster = train_together(*BENIGN_AND_FRAUD, preset, seed=0)

    benign, fraud = detector.probabilities(BENIGN_AND_FRAUD[0])
    assert benign < 0.3 < 0.7 < fraud
    assert fraudster.probabilities(BENIGN_AND_FRAUD[0])[1] < 0.4
    assert detector.rewards[-1] > detector.rewards[0]
    assert detector.ppo.num_timesteps == fraudster.ppo.num_timesteps == 2500


@pytest.mark.training
def test_the_fraudster_learns_to_strike_when_nothing_is_flagged():
    fraudster = Agent(FRAUDSTER, *BENIGN_AND_FRAUD, Preset(rollout_steps=500), seed=0)

    fraudster.learn()
    fraudster.learn()

    assert fraudster.probabilities(BENIGN_AND_FRAUD[0])[1] > 0.6
