"""The PettingZoo environment of self-play, and its adapter for Stable-Baselines3.

An episode is one fraud wallet, whose plan grows by one move at each step, within a budget. Each
agent acts in many episodes at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from txhound.wallets.tensors import ModelInputs
from txhound_training.wallets.self_play.histories import FraudHistories
from txhound_training.wallets.self_play.rewards import FN, FP, TN, TP
from txhound_training.wallets.self_play.tables import ACTIONS, BUDGET, TURNS, Tables

FRAUDSTER, DETECTOR = "fraudster", "detector"

_PRICE_OF_WHOLE_BUDGET = 0.05
"""What spending the whole budget costs the fraudster, where passing unflagged earns 1."""

Observations: TypeAlias = dict[str, NDArray[np.float32]]
BackgroundSampler: TypeAlias = Callable[
    [np.random.Generator], tuple[ModelInputs, NDArray[np.bool_]]
]
"""Draws a fixed number of other wallets for the detector to judge, and says which are fraud."""


@dataclass(frozen=True)
class Casting:
    """The fraud wallets that episodes are drawn from, and the relative chance of each."""

    histories: FraudHistories
    chances: NDArray[np.float64]
    feature_names: Sequence[str]


class FraudGame(ParallelEnv):  # type: ignore[misc]
    """At each step the detector judges the wallets as they are, and the fraudster acts.

    The detector's action is its probability of flagging each wallet: those of the episodes, then
    fresh background wallets. An agent's reward is its mean over wallets, and `infos` has the
    "rewards" of each.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "txhound_fraud_v0", "render_modes": []}
    render_mode = None

    def __init__(
        self,
        population: Casting,
        episodes: int,
        observe: Callable[[ModelInputs], NDArray[np.float32]] = lambda inputs: (
            inputs.neighbour_weight
        ),
        background: BackgroundSampler | None = None,
    ) -> None:
        """`observe` makes the detector's observation. One that reads `inputs` needs none."""
        self.possible_agents = [FRAUDSTER, DETECTOR]
        self._population, self._count = population, episodes
        self._observe, self._background = observe, background
        first, _ = self.reset(seed=0)
        self._observation_spaces = {
            agent: spaces.Box(-np.inf, np.inf, observation.shape)
            for agent, observation in first.items()
        }
        self._action_spaces = {
            FRAUDSTER: spaces.MultiDiscrete([ACTIONS] * episodes),
            DETECTOR: spaces.Box(0, 1, (len(self.inputs),)),
        }

    def observation_space(self, agent: str) -> spaces.Box:
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: object = None
    ) -> tuple[Observations, dict[str, dict[str, Any]]]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        population = self._population
        chances = population.chances / population.chances.sum()
        wallets = self._rng.choice(len(chances), self._count, p=chances)
        self.tables = Tables(population.histories, wallets, population.feature_names, self._rng)
        self._worth: NDArray[np.float64] | None = None
        self.agents = list(self.possible_agents)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(
        self, actions: dict[str, NDArray[Any]]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], dict[str, Any]]:
        flagged = np.asarray(actions[DETECTOR], np.float64)
        if_flagged = np.where(self._is_fraud, TP, FP)
        if_passed = np.where(self._is_fraud, FN, TN)
        # The fraudster is paid for what it has gained since the last step.
        worth = 1 - flagged[: self._count] - _PRICE_OF_WHOLE_BUDGET * self.tables.costs / BUDGET
        rewards = {
            FRAUDSTER: worth - (worth if self._worth is None else self._worth),
            DETECTOR: flagged * if_flagged + (1 - flagged) * if_passed,
        }
        self._worth = worth
        is_over = self.tables.steps_taken == TURNS
        if is_over:
            self.agents = []
        else:
            self.tables.step(actions[FRAUDSTER])
        return (
            self._observations(),
            {agent: float(each.mean()) for agent, each in rewards.items()},
            dict.fromkeys(rewards, is_over),
            dict.fromkeys(rewards, False),
            {agent: {"rewards": each} for agent, each in rewards.items()},
        )

    def _observations(self) -> Observations:
        self.inputs, self._is_fraud = self.tables.inputs, np.ones(self._count, np.bool_)
        if self._background:
            others, is_fraud = self._background(self._rng)
            self.inputs = ModelInputs.joined([self.inputs, others])
            self._is_fraud = np.concatenate([self._is_fraud, is_fraud])
        return {FRAUDSTER: self.tables.observe(), DETECTOR: self._observe(self.inputs)}
