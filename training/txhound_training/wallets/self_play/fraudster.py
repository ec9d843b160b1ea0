"""The fraudster, a PPO policy that learns which moves hide which wallets from a detector.

Its attacks become training examples: one of each fraud wallet, as the policy has rewritten it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy

from txhound.models.scorers import sigmoid
from txhound.wallets.tensors import ModelInputs
from txhound_training.wallets.self_play.env import FRAUDSTER, Casting, FraudGame
from txhound_training.wallets.self_play.seat import Seat
from txhound_training.wallets.self_play.tables import ACTIONS, TURNS, Tables

Margins: TypeAlias = Callable[[ModelInputs, NDArray[np.intp]], NDArray[np.float64]]
"""Gives how far some wallets of `FraudHistories` are above the detector's threshold, in logits."""
Player: TypeAlias = Callable[[Tables, np.random.Generator], NDArray[np.intp]]
"""Chooses the fraudster's action in each episode."""

TABLES = 128
# A detector that is unsure over this many logits rewards every step towards its threshold.
_SOFTNESS = 2.0


def random_moves(episodes: Tables, rng: np.random.Generator) -> NDArray[np.intp]:
    return rng.integers(ACTIONS, size=len(episodes.wallets))


@dataclass(frozen=True)
class Fraudster:
    """A trained fraudster policy."""

    policy: ActorCriticPolicy

    @classmethod
    def fit(cls, population: Casting, margins: Margins, *, steps: int, seed: int) -> Self:
        """Train against a frozen detector, which is known only by its margins."""

        def detector(env: FraudGame) -> NDArray[np.float64]:
            return sigmoid(margins(env.inputs, env.tables.wallets) / _SOFTNESS)

        ppo = PPO(
            "MlpPolicy",
            Seat(FraudGame(population, TABLES), FRAUDSTER, detector, seed),
            learning_rate=2e-3,
            n_steps=2 * (TURNS + 1),
            batch_size=TABLES * (TURNS + 1) // 2,
            n_epochs=5,
            gamma=1.0,
            ent_coef=0.01,
            seed=seed,
        )
        return cls(ppo.learn(steps).policy.cpu())

    def actions(self, episodes: Tables, rng: np.random.Generator) -> NDArray[np.intp]:
        """Sample an action for each episode from the policy."""
        with torch.no_grad():
            hidden = self.policy.mlp_extractor.forward_actor(torch.from_numpy(episodes.observe()))
            logits = self.policy.action_net(hidden).numpy()
        return np.asarray(np.argmax(logits + rng.gumbel(size=logits.shape), axis=1))
