"""PPO agents in the paper's game: the detector alone, or taking turns with the fraudster."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from txhound_training.research.gcn_ppo.game import ACT, DETECTOR, FRAUDSTER, PaperGame, PaperSeat
from txhound_training.research.gcn_ppo.preset import Preset

_GAMES = 25
_BATCH_STEPS = 100


class Agent:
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
        self._other_chances = np.zeros(len(observations))
        seats = DummyVecEnv(
            [lambda: PaperSeat(PaperGame(observations, is_fraud), name, self._other_chances)]
            * _GAMES
        )
        self.ppo = PPO(
            "MlpPolicy",
            seats,
            n_steps=preset.rollout_steps // _GAMES,
            batch_size=_BATCH_STEPS,
            # A choice changes nothing later, so later rewards would only add noise.
            gamma=0,
            seed=seed,
            device="cpu",
        )
        # The default logger leaves a folder behind in the temporary directory.
        self.ppo.set_logger(Logger(None, []))

    def learn(self, against: "Agent | None" = None) -> None:
        """From one rollout, during which the other's policy is frozen."""
        if against:
            self._other_chances[:] = against.chances(self._observations)
        self.ppo.learn(self._rollout_steps, reset_num_timesteps=False)
        self.rewards.append(float(self.ppo.rollout_buffer.rewards.mean()))

    def chances(self, observations: NDArray[np.float32]) -> NDArray[np.float64]:
        """The policy's probability of acting: for the detector, its score."""
        with torch.no_grad():
            policy = self.ppo.policy.get_distribution(torch.tensor(observations))
            return policy.log_prob(torch.tensor(ACT)).double().exp().numpy()


def train_alone(
    observations: NDArray[np.float32], is_fraud: NDArray[np.bool_], preset: Preset, seed: int
) -> Agent:
    detector = Agent(DETECTOR, observations, is_fraud, preset, seed)
    for _ in range(_rollouts(preset)):
        detector.learn()
    return detector


def train_together(
    observations: NDArray[np.float32], is_fraud: NDArray[np.bool_], preset: Preset, seed: int
) -> tuple[Agent, Agent]:
    detector = Agent(DETECTOR, observations, is_fraud, preset, seed)
    fraudster = Agent(FRAUDSTER, observations, is_fraud, preset, seed + _GAMES)
    for _ in range(_rollouts(preset)):
        detector.learn(against=fraudster)
        fraudster.learn(against=detector)
    return detector, fraudster


def _rollouts(preset: Preset) -> int:
    return math.ceil(preset.ppo_steps / preset.rollout_steps)
