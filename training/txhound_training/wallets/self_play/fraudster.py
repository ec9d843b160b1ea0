"""The fraudster: a PPO policy that learns which moves hide which wallets from a frozen detector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy

from txhound.models.wallet_scorer import sigmoid
from txhound.wallets.tensors import ModelInputs
from txhound_training.wallets.ppo import action_logits
from txhound_training.wallets.self_play.env import FRAUDSTER, Casting, FraudGame
from txhound_training.wallets.self_play.seat import Seat
from txhound_training.wallets.self_play.tables import ACTIONS, TURNS, Tables

Margins: TypeAlias = Callable[[ModelInputs, NDArray[np.intp]], NDArray[np.float64]]
"""How far each of some wallets of the `Histories` is above the detector's threshold, in logits."""
Player: TypeAlias = Callable[[Tables, np.random.Generator], NDArray[np.intp]]

TABLES = 128
# A detector that is unsure over this many logits rewards every step towards its threshold.
_SOFTNESS = 2.0


def random_moves(tables: Tables, rng: np.random.Generator) -> NDArray[np.intp]:
    return rng.integers(ACTIONS, size=len(tables.wallets))


@dataclass(frozen=True)
class Fraudster:
    policy: ActorCriticPolicy

    @classmethod
    def fit(cls, casting: Casting, margins: Margins, steps: int, seed: int) -> Self:
        def detector(game: FraudGame) -> NDArray[np.float64]:
            return sigmoid(margins(game.inputs, game.tables.wallets) / _SOFTNESS)

        ppo = PPO(
            "MlpPolicy",
            Seat(FraudGame(casting, TABLES), FRAUDSTER, detector, seed),
            learning_rate=2e-3,
            n_steps=2 * (TURNS + 1),
            batch_size=TABLES * (TURNS + 1) // 2,
            n_epochs=5,
            gamma=1.0,
            ent_coef=0.01,
            seed=seed,
        )
        return cls(ppo.learn(steps).policy.cpu())

    def moves(self, tables: Tables, rng: np.random.Generator) -> NDArray[np.intp]:
        with torch.no_grad():
            logits = action_logits(self.policy, torch.from_numpy(tables.observe())).numpy()
        return np.asarray(np.argmax(logits + rng.gumbel(size=logits.shape), axis=1))
