import math

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from txhound_training.research.gcn_ppo.game import ACT, DETECTOR, FRAUDSTER, PaperGame, PaperSeat
from txhound_training.research.gcn_ppo.preset import Preset

_ENVS = 25
_BATCH_STEPS = 100


class Agent:
    """A PPO agent in one role of the game."""

    def __init__(
        self,
        name: str,
        observations: NDArray[np.float32],
        is_fraud: NDArray[np.bool_],
        preset: Preset,
        seed: int,
    ) -> None:
        self.rewards: list[float] = []
        """The mean reward of a step, in each rollout."""
        self._observations, self._rollout_steps = observations, preset.rollout_steps
        self._opponent_probabilities = np.zeros(len(observations))
        envs = DummyVecEnv(
            [
                lambda: PaperSeat(
                    PaperGame(observations, is_fraud), name, self._opponent_probabilities
                )
            ]
            * _ENVS
        )
        self.ppo = PPO(
            "MlpPolicy",
            envs,
            n_steps=preset.rollout_steps // _ENVS,
            batch_size=_BATCH_STEPS,
            # A choice changes nothing later, so later rewards would only add noise.
            gamma=0,
            seed=seed,
            device="cpu",
        )
        # The default logger leaves a folder behind in the temporary directory.
        self.ppo.set_logger(Logger(None, []))

    def learn(self, opponent: "Agent | None" = None) -> None:
        """Learn from one rollout, during which the opponent's policy is frozen."""
        if opponent:
            self._opponent_probabilities[:] = opponent.probabilities(self._observations)
        self.ppo.learn(self._rollout_steps, reset_num_timesteps=False)
        self.rewards.append(float(self.ppo.rollout_buffer.rewards.mean()))

    def probabilities(self, observations: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return the policy's probability of acting, which for the detector is its score."""
        with torch.no_grad():
            policy = self.ppo.policy.get_distribution(torch.tensor(observations))
            return policy.log_prob(torch.tensor(ACT)).double().exp().numpy()


def train_alone(
    observations: NDArray[np.float32], is_fraud: NDArray[np.bool_], preset: Preset, seed: int
) -> Agent:
    """Train a detector with no opponent."""
    detector = Agent(DETECTOR, observations, is_fraud, preset, seed)
    for _ in range(_rollouts(preset)):
        detector.learn()
    return detector


def train_together(
    observations: NDArray[np.float32], is_fraud: NDArray[np.bool_], preset: Preset, seed: int
) -> tuple[Agent, Agent]:
    """Train a detector and a fraudster, in alternate rollouts."""
    detector = Agent(DETECTOR, observations, is_fraud, preset, seed)
    fraudster = Agent(FRAUDSTER, observations, is_fraud, preset, seed + _ENVS)
    for _ in range(_rollouts(preset)):
        detector.learn(opponent=fraudster)
        fraudster.learn(opponent=detector)
    return detector, fraudster


def _rollouts(preset: Preset) -> int:
    return math.ceil(preset.ppo_steps / preset.rollout_steps)
