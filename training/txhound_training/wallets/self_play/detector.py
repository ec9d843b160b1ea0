"""The PPO detector, whose policy observes the GCN's embedding and the wallet's features.

It trains against a pool of past fraudsters, among real wallets and synthetic frauds.
"""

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

_EPISODES, _REAL, _SYNTHETIC = 64, 432, 16
# Keeps the log-odds of flagging in proportion to the reward at stake, so that they rank wallets
# and do not just saturate on either side of the decision.
_ENTROPY = 0.1


def fit_detector(
    gcn: Gcn,
    examples: Examples,
    weights: NDArray[np.float64],
    synthetic: ModelInputs | None,
    population: Casting,
    pool: Sequence[Fraudster],
    *,
    steps: int,
    seed: int,
) -> PpoDetector:
    """Train the detector's policy against the fraudsters of `pool`."""
    # Unlabelled wallets are left out, as they are for the GCN.
    cumulative = np.cumsum(weights * examples.is_labelled)
    is_fraud, pool_rng = examples.is_fraud, np.random.default_rng(seed)

    def background(rng: np.random.Generator) -> tuple[ModelInputs, NDArray[np.bool_]]:
        rows = np.searchsorted(cumulative, rng.uniform(0, cumulative[-1], _REAL), side="right")
        if synthetic is None:
            return examples.inputs.take(rows), is_fraud[rows]
        invented = synthetic.take(rng.integers(len(synthetic), size=_SYNTHETIC))
        inputs = ModelInputs.joined([examples.inputs.take(rows), invented])
        return inputs, np.concatenate([is_fraud[rows], np.ones(_SYNTHETIC, np.bool_)])

    def opponent(env: FraudGame) -> NDArray[np.intp]:
        """Choose an action in each episode. The pool's fraudsters share the episodes out."""
        actions = np.full(_EPISODES, HOLD)
        for position, fraudster in enumerate(pool):
            own = slice(position, None, len(pool))
            actions[own] = fraudster.actions(env.tables, pool_rng)[own]
        return actions

    env = FraudGame(population, _EPISODES, partial(observe, DenseNetwork(gcn.network)), background)
    ppo = PPO(
        "MlpPolicy",
        Seat(env, DETECTOR, opponent, seed),
        learning_rate=lambda remaining: 2e-3 * remaining + 1e-5,
        n_steps=8,
        batch_size=4 * len(env.inputs) // 2,
        n_epochs=3,
        gamma=0.0,  # flagging changes nothing that comes after it
        ent_coef=_ENTROPY,
        policy_kwargs={"net_arch": {"pi": [64, 64], "vf": [32]}},
        seed=seed,
    )
    return PpoDetector(Actor(gcn, ppo.learn(steps).policy).eval())
