"""The PettingZoo environment of self-play, and its adapter for Stable-Baselines3.

An episode is one fraud wallet, whose plan grows by one move at each step, within a budget. Each
agent acts in many episodes at once.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray
from pettingzoo import ParallelEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvStepReturn

from txhound.chain.columns import Records, concatenate_records
from txhound.wallets.layout import WALLET
from txhound.wallets.tensors import ModelInputs, resolutions
from txhound_training.wallets.self_play.histories import HISTORY_EVENT, FraudHistories
from txhound_training.wallets.self_play.moves import TOP_LEVEL, EvasionMove, rewrite

TP, FN, FP, TN = 1.0, -2.0, -0.5, 0.1
"""The detector's reward for a true positive, false negative, false positive and true negative."""

BEST_CUT = (TN - FP) / (TN - FP + TP - FN)
"""The probability of fraud, 1/6, above which flagging earns more than passing."""

BUDGET = 0.05
"""The share of its proceeds that a fraudster may spend on hiding."""
EPISODE_STEPS = 6
HOLD = len(EvasionMove)
"""The action that changes nothing. Each lower action raises the move of that number."""
ACTIONS = HOLD + 1

FRAUDSTER, DETECTOR = "fraudster", "detector"

_PRICE_OF_WHOLE_BUDGET = 0.05
"""What spending the whole budget costs the fraudster, where passing unflagged earns 1."""

Observations: TypeAlias = dict[str, NDArray[np.float32]]
Sampler: TypeAlias = Callable[[np.random.Generator], tuple[ModelInputs, NDArray[np.bool_]]]
"""Draws a fixed number of other wallets for the detector to judge, and says which are fraud."""


def detector_rewards(is_fraud: ArrayLike, flagged: ArrayLike) -> NDArray[np.float64]:
    """Return the reward for each wallet. `flagged` is a decision, or the probability of one."""
    chance = np.asarray(flagged, np.float64)
    return chance * np.where(is_fraud, TP, FP) + (1 - chance) * np.where(is_fraud, FN, TN)


class Episodes:
    """A batch of episodes: fraud wallets, each with its plan, its cost and its rewritten state."""

    def __init__(
        self,
        histories: FraudHistories,
        wallets: NDArray[np.intp],
        feature_names: Sequence[str],
        rng: np.random.Generator,
    ) -> None:
        self.wallets, self.steps_taken = wallets, 0
        self._histories, self._names, self._rng = histories, feature_names, rng
        self.plans = np.zeros((len(wallets), len(EvasionMove)), np.intp)
        self.costs = np.zeros(len(wallets))
        self.events = histories.events_of(wallets)
        self.states = histories.replay(wallets, self.events)[0]
        self.inputs = ModelInputs.of(self.states, feature_names)

    def step(self, actions: NDArray[np.integer]) -> None:
        """Raise one move by a level in each episode, unless it holds or cannot afford that."""
        self.steps_taken += 1
        raised = self.plans + (actions[:, None] == np.arange(len(EvasionMove)))
        plans = np.minimum(raised, TOP_LEVEL)
        changed = np.flatnonzero((plans != self.plans).any(axis=1))
        if not len(changed):
            return
        events, costs = rewrite(self._histories, self.wallets[changed], plans[changed], self._rng)
        is_affordable = costs <= BUDGET
        events = events.compress(is_affordable[events["wallet"]])
        states = self._histories.replay(self.wallets[changed], events)[0]
        adopted = changed[is_affordable]
        self.plans[adopted], self.costs[adopted] = plans[adopted], costs[is_affordable]
        self.states.put(adopted, states.compress(is_affordable))
        events["wallet"] = changed[events["wallet"]]
        kept = self.events.compress(~np.isin(self.events["wallet"], adopted, kind="table"))
        self.events = concatenate_records([kept, events], HISTORY_EVENT)
        self.inputs = ModelInputs.of(self.states, self._names)

    def after_action(self, action: int) -> Self:
        """Return a copy in which every episode has taken `action`."""
        tried = copy.copy(self)
        tried.plans, tried.costs = self.plans.copy(), self.costs.copy()
        tried.states = concatenate_records([self.states], WALLET)
        tried.step(np.full(len(self.wallets), action))
        return tried

    def milestones(self) -> tuple[Records, NDArray[np.int64]]:
        """Return the wallets whenever production would score them, and the episode of each."""
        return self._histories.replay(self.wallets, self.events, with_milestones=True)[1:]

    def observe(self) -> NDArray[np.float32]:
        """Return the fraudster's observation: its own wallet and plan, but no model's score."""
        logarithms = np.log1p(np.nan_to_num(self.inputs.features) / resolutions(self._names))
        progress = [self.costs / BUDGET, np.full(len(self.costs), self.steps_taken / EPISODE_STEPS)]
        columns = [logarithms / 5 - 1, self.plans / 1.5 - 1, np.column_stack(progress)]
        return np.hstack(columns, dtype=np.float32)


@dataclass(frozen=True)
class FraudPopulation:
    """The fraud wallets that episodes are drawn from, and the relative chance of each."""

    histories: FraudHistories
    chances: NDArray[np.float64]
    feature_names: Sequence[str]


class SelfPlayEnv(ParallelEnv):  # type: ignore[misc]
    """At each step the detector judges the wallets as they are, and the fraudster acts.

    The detector's action is its probability of flagging each wallet: those of the episodes, then
    fresh background wallets. An agent's reward is its mean over wallets, and `infos` has the
    "rewards" of each.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "txhound_fraud_v0", "render_modes": []}
    render_mode = None

    def __init__(
        self,
        population: FraudPopulation,
        episodes: int,
        observe: Callable[[ModelInputs], NDArray[np.float32]] = lambda each: each.neighbour_weight,
        background: Sampler | None = None,
    ) -> None:
        """`observe` makes the detector's observation. One that reads `inputs` needs none."""
        self.possible_agents = [FRAUDSTER, DETECTOR]
        self._population, self._count = population, episodes
        self._observe, self._background = observe, background
        first, _ = self.reset(seed=0)
        self._observation_spaces = {a: spaces.Box(-np.inf, np.inf, first[a].shape) for a in first}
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
        self.episodes = Episodes(population.histories, wallets, population.feature_names, self._rng)
        self._worth: NDArray[np.float64] | None = None
        self.agents = list(self.possible_agents)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(
        self, actions: dict[str, NDArray[Any]]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], dict[str, Any]]:
        flagged = np.asarray(actions[DETECTOR], np.float64)
        # The fraudster is paid for what it has gained since the last step.
        worth = 1 - flagged[: self._count] - _PRICE_OF_WHOLE_BUDGET * self.episodes.costs / BUDGET
        rewards = {
            FRAUDSTER: worth - (worth if self._worth is None else self._worth),
            DETECTOR: detector_rewards(self._is_fraud, flagged),
        }
        self._worth = worth
        is_over = self.episodes.steps_taken == EPISODE_STEPS
        if is_over:
            self.agents = []
        else:
            self.episodes.step(actions[FRAUDSTER])
        return (
            self._observations(),
            {agent: float(each.mean()) for agent, each in rewards.items()},
            dict.fromkeys(rewards, is_over),
            dict.fromkeys(rewards, False),
            {agent: {"rewards": each} for agent, each in rewards.items()},
        )

    def _observations(self) -> Observations:
        self.inputs, self._is_fraud = self.episodes.inputs, np.ones(self._count, np.bool_)
        if self._background:
            others, is_fraud = self._background(self._rng)
            self.inputs = ModelInputs.joined([self.inputs, others])
            self._is_fraud = np.concatenate([self._is_fraud, is_fraud])
        return {FRAUDSTER: self.episodes.observe(), DETECTOR: self._observe(self.inputs)}


class SingleAgentEnv(VecEnv):
    """The environment as Stable-Baselines3 needs it: one agent learns and its opponent is frozen.

    Each wallet that the agent acts on counts as one of the vectorised environments.
    """

    def __init__(
        self,
        env: SelfPlayEnv,
        agent: str,
        opponent: Callable[[SelfPlayEnv], NDArray[Any]],
        seed: int,
    ) -> None:
        self._env, self._agent, self._opponent, self._seed = env, agent, opponent, seed
        count, width = env.observation_space(agent).shape
        choices: spaces.Space[Any] = spaces.Discrete(ACTIONS if agent == FRAUDSTER else 2)
        super().__init__(count, spaces.Box(-np.inf, np.inf, (width,)), choices)

    def reset(self) -> NDArray[np.float32]:
        return self._env.reset(self._seed)[0][self._agent]

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        env, agent = self._env, self._agent
        other = DETECTOR if agent == FRAUDSTER else FRAUDSTER
        actions = {agent: self._actions, other: self._opponent(env)}
        observations, _, terminated, _, infos = env.step(actions)
        if terminated[agent]:
            observations, _ = env.reset()
        rewards, count = infos[agent]["rewards"].astype(np.float32), self.num_envs
        return observations[agent], rewards, np.full(count, terminated[agent]), [{}] * count

    def close(self) -> None:
        pass

    def get_attr(self, attr_name: str, indices: object = None) -> list[Any]:
        return [getattr(self._env, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: object, indices: object = None) -> None:
        setattr(self._env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        return [getattr(self._env, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: object, indices: object = None) -> list[bool]:
        return [False] * self.num_envs
