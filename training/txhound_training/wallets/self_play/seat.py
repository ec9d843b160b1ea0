"""Seats one agent of the game for Stable-Baselines3, and plays the other from a frozen copy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvStepReturn

from txhound_training.wallets.self_play.env import DETECTOR, FRAUDSTER, FraudGame
from txhound_training.wallets.self_play.tables import ACTIONS


class Seat(VecEnv):
    """Each wallet that the agent acts on is one of its environments."""

    def __init__(
        self, game: FraudGame, agent: str, opponent: Callable[[FraudGame], NDArray[Any]], seed: int
    ) -> None:
        self._game, self._agent, self._opponent, self._seed = game, agent, opponent, seed
        count, width = game.observation_space(agent).shape
        choices: spaces.Space[Any] = spaces.Discrete(ACTIONS if agent == FRAUDSTER else 2)
        super().__init__(count, spaces.Box(-np.inf, np.inf, (width,)), choices)

    def reset(self) -> NDArray[np.float32]:
        return self._game.reset(self._seed)[0][self._agent]

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        game, agent = self._game, self._agent
        other = DETECTOR if agent == FRAUDSTER else FRAUDSTER
        seen, _, over, _, infos = game.step({agent: self._actions, other: self._opponent(game)})
        if over[agent]:
            seen, _ = game.reset()
        dones = np.full(self.num_envs, over[agent])
        return seen[agent], infos[agent]["rewards"].astype(np.float32), dones, [{}] * self.num_envs

    def close(self) -> None:
        pass

    def get_attr(self, attr_name: str, indices: object = None) -> list[Any]:
        return [getattr(self._game, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: object, indices: object = None) -> None:
        setattr(self._game, attr_name, value)

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        return [getattr(self._game, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: object, indices: object = None) -> list[bool]:
        return [False] * self.num_envs
