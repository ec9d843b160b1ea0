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


def observe(encoder: DenseNetwork, inputs: ModelInputs) -> NDArray[np.float32]:
    """Return the detector's observation of each wallet."""
    arguments = tensors(inputs)
    del arguments["second_hop_profile"]
    with torch.no_grad():
        return encoder.observation(**arguments).float().numpy()


class Actor(nn.Module):
    """The policy as a model. It gives the log-odds of flagging, which can be calibrated.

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
        logits: Tensor = self.layers(
            self.encoder.observation(
                features, neighbour_weight, neighbour_profile, second_hop_weight
            )
        )
        return (logits[:, FLAG] - logits[:, PASS]).float()


@dataclass(frozen=True)
class PpoDetector:
    """A trained detector policy, which scores wallets as the other models do."""

    actor: Actor

    def logits(self, inputs: ModelInputs) -> NDArray[np.float64]:
        return in_passes(self.actor, inputs)
