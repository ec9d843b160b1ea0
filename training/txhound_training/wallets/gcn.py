"""A two-layer, edge-weighted graph convolutional network (Kipf and Welling), in PyG.

Each wallet is the root of a small tree whose edges point at it: its listed neighbours, and behind
each neighbour one node that stands for all of that neighbour's own. An edge's weight is its share
of the turnover of the wallet that it points at. Every node has the features of `PROFILE`; the
root has the others too, and elsewhere they are zero, which is their mean.

The network is exported in a dense form that shares its weights, because PyG's scatter operations
are slow in ONNX Runtime. With a fixed fan-out the same sums are a few products of whole tensors,
in which an empty slot has weight zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch_geometric.nn import GCNConv

from txhound.wallets.layout import FANOUT, PROFILE
from txhound.wallets.tensors import ModelInputs, resolutions
from txhound_training.datasets.examples import Examples

HIDDEN = 128
DROPOUT = 0.2
NOISE = 0.15
"""The noise added to a wallet's own features in training, in standard deviations."""
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.05
BATCH_WALLETS = 256
# In standard deviations. A hub with millions of payments must not extrapolate the logit.
_MAX_DEVIATION = 5.0
_WALLETS_PER_PASS = 4096


class Scaling(nn.Module):
    """Scales features by logarithm and then to standard scores. It is exported with the model."""

    resolution: Tensor
    mean: Tensor
    deviation: Tensor
    placement: Tensor

    def __init__(self, feature_names: Sequence[str], sample: Tensor) -> None:
        super().__init__()
        self.register_buffer("resolution", torch.from_numpy(resolutions(feature_names)))
        logarithms = self._logarithms(sample)
        deviation = logarithms.std(dim=0, correction=0)
        self.register_buffer("mean", logarithms.mean(dim=0))
        self.register_buffer("deviation", torch.where(deviation > 1e-4, deviation, 1.0))
        placement = [[float(shown == name) for name in feature_names] for shown in PROFILE]
        self.register_buffer("placement", torch.tensor(placement))

    def root(self, features: Tensor) -> Tensor:
        standard = (self._logarithms(features) - self.mean) / self.deviation
        return standard.clamp(-_MAX_DEVIATION, _MAX_DEVIATION)

    def profile(self, profiles: Tensor) -> Tensor:
        """Scale neighbours' profiles. Multiply by `placement` to get the root's columns."""
        standard = (profiles - self.placement @ self.mean) * (self.placement @ (1 / self.deviation))
        return standard.clamp(-_MAX_DEVIATION, _MAX_DEVIATION)

    def _logarithms(self, features: Tensor) -> Tensor:
        return torch.log1p(torch.where(features.isnan(), 0.0, features) / self.resolution)


class GcnNetwork(nn.Module):
    """The network as it is trained, on PyG's sparse layers."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling
        self.first = GCNConv(len(scaling.mean), HIDDEN)
        self.second = GCNConv(HIDDEN, 1)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(
        self,
        features: Tensor,
        neighbour_weight: Tensor,
        neighbour_profile: Tensor,
        second_hop_weight: Tensor,
        second_hop_profile: Tensor,
    ) -> Tensor:
        wallets = len(features)
        listed = neighbour_weight > 0
        profiles = torch.cat([neighbour_profile[listed], second_hop_profile[listed]])
        own = self.scaling.root(features)
        if self.training:
            own = own + NOISE * torch.randn_like(own)
        nodes = torch.cat([own, self.scaling.profile(profiles) @ self.scaling.placement])
        numbers = torch.arange(wallets, device=features.device)
        roots = numbers[:, None].expand(wallets, FANOUT)[listed]
        neighbours = wallets + torch.arange(len(roots), device=features.device)
        sources = torch.cat([neighbours, neighbours + len(neighbours)])
        edges = torch.stack([sources, torch.cat([roots, neighbours])])
        weights = torch.cat([neighbour_weight[listed], second_hop_weight[listed]])
        hidden = self.dropout(self.first(nodes, edges, weights).relu())
        logits: Tensor = self.second(hidden, edges, weights)[:wallets, 0]
        return logits


@dataclass(frozen=True)
class Gcn:
    """A fitted GCN."""

    network: GcnNetwork

    @classmethod
    def fit(
        cls,
        examples: Examples,
        weights: NDArray[np.float64],
        feature_names: Sequence[str],
        *,
        steps: int,
        seed: int,
    ) -> Self:
        """Train on batches of labelled examples, drawn in proportion to `weights`."""
        torch.manual_seed(seed)
        # Unlabelled wallets are left out. In a crawl they are just the labelled wallets'
        # neighbours, and the network would learn to see that instead of behaviour.
        chances = weights * examples.is_labelled
        batches = np.random.default_rng(seed).choice(
            len(examples), (steps, BATCH_WALLETS), p=chances / chances.sum()
        )
        sample = torch.from_numpy(examples.inputs.features[batches[:100].ravel()])
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        network = GcnNetwork(Scaling(feature_names, sample)).to(device)
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=steps)
        targets = torch.from_numpy(examples.is_fraud).float()
        for rows in batches:
            logits = network(**tensors(examples.inputs.take(rows), device))
            loss = nn.functional.binary_cross_entropy_with_logits(logits, targets[rows].to(device))
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()
        return cls(network.cpu().eval())

    def logits(self, inputs: ModelInputs) -> NDArray[np.float64]:
        return in_passes(self.network, inputs)


def in_passes(network: nn.Module, inputs: ModelInputs) -> NDArray[np.float64]:
    """Run a network on the inputs, a bounded number of wallets at a time."""
    logits = np.empty(len(inputs))
    with torch.no_grad():
        for start in range(0, len(inputs), _WALLETS_PER_PASS):
            rows = slice(start, start + _WALLETS_PER_PASS)
            logits[rows] = network(**tensors(inputs.take(rows))).numpy()
    return logits


def tensors(inputs: ModelInputs, device: torch.device | None = None) -> dict[str, Tensor]:
    return {name: torch.as_tensor(array, device=device) for name, array in inputs.arrays().items()}
