import copy

import numpy as np
import torch
from torch import Tensor, nn

from txhound.wallets.tensors import ModelInputs
from txhound_training.export import module_to_onnx
from txhound_training.wallets.gcn import Gcn, GcnNetwork, tensors


class DenseNetwork(nn.Module):
    """The GCN in the dense form that is exported.

    It computes in double precision and rounds once, at the end. Matrix kernels order their sums by
    the size of the batch, and in single precision that would show in a wallet's score.
    """

    def __init__(self, network: GcnNetwork) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).double()

    def forward(
        self,
        features: Tensor,
        neighbour_weight: Tensor,
        neighbour_profile: Tensor,
        second_hop_weight: Tensor,
        second_hop_profile: Tensor,
    ) -> Tensor:
        scaling, first, second = self.network.scaling, self.network.first, self.network.second
        embedding, to_root, root_degree = self._root(
            features, neighbour_weight, neighbour_profile, second_hop_weight
        )
        degree = 1 + second_hop_weight.double()
        to_neighbour = second_hop_weight.double() / degree.sqrt()
        profile = scaling.profile(neighbour_profile.double())
        further = scaling.profile(second_hop_profile.double())
        gathered = profile / degree[..., None] + to_neighbour[..., None] * further
        neighbour_hidden = (gathered @ (scaling.placement @ first.lin.weight.T) + first.bias).relu()

        own = second.lin(embedding) / root_degree
        theirs = (to_root * second.lin(neighbour_hidden)[..., 0]).sum(dim=1)
        logits: Tensor = own[:, 0] + theirs + second.bias
        return logits.float()

    def observation(
        self,
        features: Tensor,
        neighbour_weight: Tensor,
        neighbour_profile: Tensor,
        second_hop_weight: Tensor,
    ) -> Tensor:
        """Return what the PPO detector observes: the hidden layer, then the scaled features."""
        embedding = self._root(features, neighbour_weight, neighbour_profile, second_hop_weight)[0]
        return torch.cat([embedding, self.network.scaling.root(features)], dim=1)

    def _root(
        self,
        features: Tensor,
        neighbour_weight: Tensor,
        neighbour_profile: Tensor,
        second_hop_weight: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        scaling, first = self.network.scaling, self.network.first
        # Degrees count the self-loop. A second-hop node has nothing else, so its degree is 1.
        root_degree = 1 + neighbour_weight.double().sum(dim=1, keepdim=True)
        to_root = neighbour_weight / (root_degree * (1 + second_hop_weight.double())).sqrt()
        gathered = (to_root[..., None] * scaling.profile(neighbour_profile.double())).sum(dim=1)
        own = scaling.root(features) / root_degree
        hidden = first.lin(own + gathered @ scaling.placement) + first.bias
        return hidden.relu(), to_root, root_degree


def gcn_to_onnx(gcn: Gcn, sample: ModelInputs) -> bytes:
    return network_to_onnx(DenseNetwork(gcn.network), sample)


def network_to_onnx(network: nn.Module, sample: ModelInputs) -> bytes:
    """Export a network whose arguments are the arrays of `ModelInputs`."""
    # The exporter takes a dimension of 0 or 1 in the sample to be fixed.
    arguments = tensors(sample.take(np.zeros(3, np.intp)))
    return module_to_onnx(network, arguments, [{0: "wallets"}] * len(arguments), ["logit"])
