"""The PPO detector as a model: its policy, on the GCN's embedding and the wallet's features."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn

from txhound.wallets.tensors import ModelInputs
from txhound_training.wallets.gcn import Gcn, in_passes, tensors
from txhound_training.wallets.gcn_export import DenseNetwork

FLAG, PASS = 1, 0


def action_logits(policy: ActorCriticPolicy, observations: Tensor) -> Tensor:
    logits: Tensor = policy.action_net(policy.mlp_extractor.forward_actor(observations))
    return logits


def observe(encoder: DenseNetwork, inputs: ModelInputs) -> NDArray[np.float32]:
    arguments = tensors(inputs)
    del arguments["second_hop_profile"]
    with torch.no_grad():
        return encoder.observation(**arguments).float().numpy()


class Actor(nn.Module):
    """The log-odds of flagging, not the action, so that it can be calibrated like any model.

    In double precision, for the same reason as the exported GCN.
    """

    def __init__(self, gcn: Gcn, policy: ActorCriticPolicy) -> None:
        super().__init__()
        self.encoder = DenseNetwork(gcn.network)
        layers = nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net)
        self.layers = copy.deepcopy(layers).cpu().double()

    def forward(
        self,
        features: Tensor,
        neighbour_weight: Tensor,
        neighbour_profile: Tensor,
        second_hop_weight: Tensor,
        second_hop_profile: Tensor,
    ) -> Tensor:
        graph = neighbour_weight, neighbour_profile, second_hop_weight
        logits: Tensor = self.layers(self.encoder.observation(features, *graph))
        return (logits[:, FLAG] - logits[:, PASS]).float()


@dataclass(frozen=True)
class PpoDetector:
    actor: Actor

    def logits(self, inputs: ModelInputs) -> NDArray[np.float64]:
        return in_passes(self.actor, inputs)
