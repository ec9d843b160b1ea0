"""Trains the PPO detector against a pool of past fraudsters, among real and synthetic wallets."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from stable_baselines3 import PPO

from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.examples import Examples
from txhound_training.wallets.gcn import Gcn
from txhound_training.wallets.gcn_export import DenseNetwork
from txhound_training.wallets.ppo import Actor, PpoDetector, observe
from txhound_training.wallets.self_play.env import DETECTOR, Casting, FraudGame
from txhound_training.wallets.self_play.fraudster import Fraudster
from txhound_training.wallets.self_play.seat import Seat
from txhound_training.wallets.self_play.tables import HOLD

_TABLES, _REAL, _SYNTHETIC = 64, 432, 16
# Keeps the log-odds of flagging in proportion to the reward at stake, so that they rank wallets
# and do not just saturate on either side of the decision.
_ENTROPY = 0.1


def fit_detector(
    gcn: Gcn,
    examples: Examples,
    weights: NDArray[np.float64],
    synthetic: ModelInputs | None,
    casting: Casting,
    pool: Sequence[Fraudster],
    steps: int,
    seed: int,
) -> PpoDetector:
    # Unlabelled wallets are left out, as they are for the GCN.
    cumulative = np.cumsum(weights * examples.is_labelled)
    is_fraud, pool_rng = examples.is_fraud, np.random.default_rng(seed)

    def crowd(rng: np.random.Generator) -> tuple[ModelInputs, NDArray[np.bool_]]:
        rows = np.searchsorted(cumulative, rng.uniform(0, cumulative[-1], _REAL), side="right")
        if synthetic is None:
            return examples.inputs.take(rows), is_fraud[rows]
        invented = synthetic.take(rng.integers(len(synthetic), size=_SYNTHETIC))
        inputs = ModelInputs.joined([examples.inputs.take(rows), invented])
        return inputs, np.concatenate([is_fraud[rows], np.ones(_SYNTHETIC, np.bool_)])

    def fraudsters(game: FraudGame) -> NDArray[np.intp]:
        """The pool shares the tables out."""
        moves = np.full(_TABLES, HOLD)
        for position, fraudster in enumerate(pool):
            own = slice(position, None, len(pool))
            moves[own] = fraudster.moves(game.tables, pool_rng)[own]
        return moves

    game = FraudGame(casting, _TABLES, partial(observe, DenseNetwork(gcn.network)), crowd)
    ppo = PPO(
        "MlpPolicy",
        Seat(game, DETECTOR, fraudsters, seed),
        learning_rate=lambda remaining: 2e-3 * remaining + 1e-5,
        n_steps=8,
        batch_size=4 * len(game.inputs) // 2,
        n_epochs=3,
        gamma=0.0,  # a flag changes nothing that comes after it
        ent_coef=_ENTROPY,
        policy_kwargs={"net_arch": {"pi": [64, 64], "vf": [32]}},
        seed=seed,
    )
    return PpoDetector(Actor(gcn, ppo.learn(steps).policy).eval())
