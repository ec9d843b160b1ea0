from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvStepReturn

from txhound_training.wallets.self_play.env import DETECTOR, FRAUDSTER, FraudGame
from txhound_training.wallets.self_play.tables import ACTIONS


class Seat(VecEnv):
    """The environment as Stable-Baselines3 needs it: one agent learns and its opponent is frozen.

    Each wallet that the agent acts on counts as one of the vectorised environments.
    """

    def __init__(
        self, env: FraudGame, agent: str, opponent: Callable[[FraudGame], NDArray[Any]], seed: int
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
        observations, _, terminated, _, infos = env.step(
            {agent: self._actions, other: self._opponent(env)}
        )
        if terminated[agent]:
            observations, _ = env.reset()
        dones = np.full(self.num_envs, terminated[agent])
        return (
            observations[agent],
            infos[agent]["rewards"].astype(np.float32),
            dones,
            [{}] * self.num_envs,
        )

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
