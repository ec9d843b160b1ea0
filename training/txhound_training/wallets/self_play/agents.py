"""The two PPO agents of self-play: the fraudster and the detector.

The fraudster learns which moves hide which wallets. The detector observes the GCN's embedding and
the wallet's features, and trains against past fraudsters, among real wallets and synthetic frauds.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn

from txhound.models.scorers import sigmoid
from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.examples import Examples
from txhound_training.wallets.gcn import DenseGcn, Gcn, WalletNetwork, WalletTensors
from txhound_training.wallets.self_play.env import (
    ACTIONS,
    DETECTOR,
    EPISODE_STEPS,
    FRAUDSTER,
    HOLD,
    Episodes,
    FraudPopulation,
    SelfPlayEnv,
    SingleAgentEnv,
)

Margins: TypeAlias = Callable[[ModelInputs, NDArray[np.intp]], NDArray[np.float64]]
"""Gives how far some wallets of `FraudHistories` are above the detector's threshold, in logits."""
ActionChooser: TypeAlias = Callable[[Episodes, np.random.Generator], NDArray[np.intp]]
"""Chooses the fraudster's action in each episode."""

PARALLEL_EPISODES = 128
# A detector that is unsure over this many logits rewards every step towards its threshold.
_SOFTNESS = 2.0

FLAG, PASS = 1, 0

_EPISODES, _REAL, _SYNTHETIC = 64, 432, 16
# Keeps the log-odds of flagging in proportion to the reward at stake, so that they rank wallets
# and do not just saturate on either side of the decision.
_ENTROPY = 0.1


def random_moves(episodes: Episodes, rng: np.random.Generator) -> NDArray[np.intp]:
    return rng.integers(ACTIONS, size=len(episodes.wallets))


@dataclass(frozen=True)
class Fraudster:
    """A trained fraudster policy."""

    policy: ActorCriticPolicy

    @classmethod
    def fit(cls, population: FraudPopulation, margins: Margins, *, steps: int, seed: int) -> Self:
        """Train against a frozen detector, which is known only by its margins."""

        def detector(env: SelfPlayEnv) -> NDArray[np.float64]:
            return sigmoid(margins(env.inputs, env.episodes.wallets) / _SOFTNESS)

        ppo = PPO(
            "MlpPolicy",
            SingleAgentEnv(SelfPlayEnv(population, PARALLEL_EPISODES), FRAUDSTER, detector, seed),
            learning_rate=2e-3,
            n_steps=2 * (EPISODE_STEPS + 1),
            batch_size=PARALLEL_EPISODES * (EPISODE_STEPS + 1) // 2,
            n_epochs=5,
            gamma=1.0,
            ent_coef=0.01,
            seed=seed,
        )
        return cls(ppo.learn(steps).policy.cpu())

    def actions(self, episodes: Episodes, rng: np.random.Generator) -> NDArray[np.intp]:
        """Sample an action for each episode from the policy."""
        with torch.no_grad():
            hidden = self.policy.mlp_extractor.forward_actor(torch.from_numpy(episodes.observe()))
            logits = self.policy.action_net(hidden).numpy()
        return np.asarray(np.argmax(logits + rng.gumbel(size=logits.shape), axis=1))


class PpoDetector(WalletNetwork):
    """The detector's policy as a model. It gives the log-odds of flagging, which can be calibrated.

    In double precision, for the same reason as the exported GCN.
    """

    def __init__(self, gcn: Gcn, policy: ActorCriticPolicy) -> None:
        super().__init__()
        self.encoder = DenseGcn(gcn)
        layers = nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net)
        self.layers = copy.deepcopy(layers).cpu().double()

    def forward(self, wallets: WalletTensors) -> Tensor:
        logits: Tensor = self.layers(self.encoder.observation(wallets))
        return (logits[:, FLAG] - logits[:, PASS]).float()


def fit_detector(
    gcn: Gcn,
    examples: Examples,
    weights: NDArray[np.float64],
    synthetic: ModelInputs | None,
    population: FraudPopulation,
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

    def opponent(env: SelfPlayEnv) -> NDArray[np.intp]:
        """Choose an action in each episode. The pool's fraudsters share the episodes out."""
        actions = np.full(_EPISODES, HOLD)
        for position, fraudster in enumerate(pool):
            own = slice(position, None, len(pool))
            actions[own] = fraudster.actions(env.episodes, pool_rng)[own]
        return actions

    def observe(inputs: ModelInputs) -> NDArray[np.float32]:
        return encoder.observation(WalletTensors.of(inputs)).float().numpy()

    encoder = DenseGcn(gcn).requires_grad_(False)
    env = SelfPlayEnv(population, _EPISODES, observe, background)
    ppo = PPO(
        "MlpPolicy",
        SingleAgentEnv(env, DETECTOR, opponent, seed),
        learning_rate=lambda remaining: 2e-3 * remaining + 1e-5,
        n_steps=8,
        batch_size=4 * len(env.inputs) // 2,
        n_epochs=3,
        gamma=0.0,  # flagging changes nothing that comes after it
        ent_coef=_ENTROPY,
        policy_kwargs={"net_arch": {"pi": [64, 64], "vf": [32]}},
        seed=seed,
    )
    return PpoDetector(gcn, ppo.learn(steps).policy).eval()
