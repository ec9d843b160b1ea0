"""The paper's game and its PPO agents. Both see the same wallet, and each makes a binary choice."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from pettingzoo import ParallelEnv
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from txhound_training.research.gcn_ppo.preset import Preset
from txhound_training.wallets.self_play.env import detector_rewards

DETECTOR, FRAUDSTER = AGENTS = ("detector", "fraudster")
PASS, ACT = 0, 1
"""To act is to flag, for the detector, and to strike, for the fraudster."""

EPISODE_WALLETS = 100
_ENVS = 25
_BATCH_STEPS = 100

Observation = NDArray[np.float32]
Infos = dict[str, dict[str, Any]]


class PaperGame(ParallelEnv):  # type: ignore[misc]
    """The game as a PettingZoo environment. Wallets are drawn at random, whatever the actions."""

    metadata: ClassVar = {"name": "paper_fraud_game_v0", "render_modes": []}

    def __init__(self, observations: NDArray[np.float32], is_fraud: NDArray[np.bool_]) -> None:
        self.possible_agents = list(AGENTS)
        self.agents: list[str] = []
        self.wallet = 0
        self._observations, self._is_fraud = observations, is_fraud
        self._observation_space = Box(-np.inf, np.inf, observations.shape[1:], np.float32)
        self._action_spaces: dict[str, Discrete[np.int64]] = {a: Discrete(2) for a in AGENTS}
        self._rng = np.random.default_rng()
        self._played = 0

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self._observation_space

    def action_space(self, agent: str) -> gymnasium.Space[np.int64]:
        return self._action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Observation], Infos]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.agents, self._played = list(AGENTS), 0
        return self._next_wallet(), {agent: {} for agent in AGENTS}

    def step(
        self, actions: dict[str, int]
    ) -> tuple[dict[str, Observation], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        is_fraud, flagged = bool(self._is_fraud[self.wallet]), actions[DETECTOR] == ACT
        payoff = -1.0 if flagged else 1.0
        rewards = {
            DETECTOR: float(detector_rewards(is_fraud, flagged)),
            # The paper has no such reward: it pays a bet on a fraud that the detector will miss.
            FRAUDSTER: payoff if is_fraud and actions[FRAUDSTER] == ACT else 0.0,
        }
        self._played += 1
        is_over = self._played == EPISODE_WALLETS
        if is_over:
            self.agents = []
        terminations, truncations = dict.fromkeys(AGENTS, is_over), dict.fromkeys(AGENTS, False)
        return self._next_wallet(), rewards, terminations, truncations, {a: {} for a in AGENTS}

    def _next_wallet(self) -> dict[str, Observation]:
        self.wallet = int(self._rng.integers(len(self._observations)))
        return dict.fromkeys(AGENTS, self._observations[self.wallet])


class OneAgentGame(gymnasium.Env[Observation, np.int64]):
    """The game as one agent sees it. The opponent acts on each wallet with a given probability."""

    def __init__(
        self, env: PaperGame, agent: str, opponent_probabilities: NDArray[np.float64]
    ) -> None:
        self.observation_space = env.observation_space(agent)
        self.action_space = env.action_space(agent)
        self._env, self._agent, self._opponent_probabilities = env, agent, opponent_probabilities

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        # With one seed for both, the opponent's actions would follow from the wallets drawn.
        observations, _ = self._env.reset(int(self.np_random.integers(2**31)))
        return observations[self._agent], {}

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        acts = self.np_random.random() < self._opponent_probabilities[self._env.wallet]
        actions = dict.fromkeys(AGENTS, ACT if acts else PASS) | {self._agent: int(action)}
        observations, rewards, terminations, _, _ = self._env.step(actions)
        return observations[self._agent], rewards[self._agent], terminations[self._agent], False, {}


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

        def make_env() -> OneAgentGame:
            return OneAgentGame(
                PaperGame(observations, is_fraud), name, self._opponent_probabilities
            )

        self.ppo = PPO(
            "MlpPolicy",
            DummyVecEnv([make_env] * _ENVS),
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
    for _ in range(0, preset.ppo_steps, preset.rollout_steps):
        detector.learn()
    return detector


def train_together(
    observations: NDArray[np.float32], is_fraud: NDArray[np.bool_], preset: Preset, seed: int
) -> tuple[Agent, Agent]:
    """Train a detector and a fraudster, in alternate rollouts."""
    detector = Agent(DETECTOR, observations, is_fraud, preset, seed)
    fraudster = Agent(FRAUDSTER, observations, is_fraud, preset, seed + _ENVS)
    for _ in range(0, preset.ppo_steps, preset.rollout_steps):
        detector.learn(opponent=fraudster)
        fraudster.learn(opponent=detector)
    return detector, fraudster
