"""A two-layer, edge-weighted graph convolutional network (Kipf and Welling), in PyG.

Each wallet is the root of a small tree whose edges point at it: its listed neighbours, and behind
each neighbour one node that stands for all of that neighbour's own. An edge's weight is its share
of the turnover of the wallet that it points at. Every node has the features of `PROFILE`; the
root has the others too, and elsewhere they are zero, which is their mean.

The network is exported in a dense form that shares its weights, because PyG's scatter operations
are slow in ONNX Runtime. With a fixed fan-out the same sums are a few products of whole tensors,
in which an empty slot has weight zero.
"""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch_geometric.nn import GCNConv

from txhound.wallets.layout import FANOUT, PROFILE
from txhound.wallets.tensors import ModelInputs, resolutions
from txhound_training.datasets.examples import Examples
from txhound_training.export import module_to_onnx

HIDDEN = 128
DROPOUT = 0.2
NOISE = 0.15
"""The noise added to a wallet's own features in training, in standard deviations."""
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.05
BATCH_WALLETS = 256
# In standard deviations. A hub with millions of payments must not extrapolate the logit.
_MAX_DEVIATION = 5.0
WALLETS_PER_PASS = 4096


class WalletTensors(NamedTuple):
    """The arrays of `ModelInputs`, for torch."""

    features: Tensor
    neighbour_weight: Tensor
    neighbour_profile: Tensor
    second_hop_weight: Tensor
    second_hop_profile: Tensor

    @classmethod
    def of(cls, inputs: ModelInputs, device: torch.device | None = None) -> Self:
        return cls(**{n: torch.as_tensor(a, device=device) for n, a in inputs.arrays().items()})


class WalletNetwork(nn.Module):
    """A network whose `forward` maps `WalletTensors` to a logit for each wallet."""

    @torch.no_grad()
    def logits(self, inputs: ModelInputs) -> NDArray[np.float64]:
        """Run the network, on a bounded number of wallets at a time."""
        logits = np.empty(len(inputs))
        for start in range(0, len(inputs), WALLETS_PER_PASS):
            rows = slice(start, start + WALLETS_PER_PASS)
            logits[rows] = self(WalletTensors.of(inputs.take(rows))).numpy()
        return logits

    def to_onnx(self, sample: ModelInputs) -> bytes:
        # The exporter takes a dimension of 0 or 1 in the sample to be fixed.
        tensors = WalletTensors.of(sample.take(np.zeros(3, np.intp)))
        axes = WalletTensors._make([{0: "wallets"}] * len(tensors))
        return module_to_onnx(self, (tensors,), [axes], inputs=tensors._fields, outputs=["logit"])


class Scaling(nn.Module):
    """Scales features by logarithm and then to standard scores. It is exported with the model."""

    def __init__(self, feature_names: Sequence[str], sample: Tensor) -> None:
        super().__init__()
        self.resolution = nn.Buffer(torch.from_numpy(resolutions(feature_names)))
        logarithms = self._logarithms(sample)
        deviation = logarithms.std(dim=0, correction=0)
        self.mean = nn.Buffer(logarithms.mean(dim=0))
        self.deviation = nn.Buffer(torch.where(deviation > 1e-4, deviation, 1.0))
        placement = [[float(shown == name) for name in feature_names] for shown in PROFILE]
        self.placement = nn.Buffer(torch.tensor(placement))

    def root(self, features: Tensor) -> Tensor:
        standard = (self._logarithms(features) - self.mean) / self.deviation
        return standard.clamp(-_MAX_DEVIATION, _MAX_DEVIATION)

    def profile(self, profiles: Tensor) -> Tensor:
        """Scale neighbours' profiles. Multiply by `placement` to get the root's columns."""
        standard = (profiles - self.placement @ self.mean) * (self.placement @ (1 / self.deviation))
        return standard.clamp(-_MAX_DEVIATION, _MAX_DEVIATION)

    def _logarithms(self, features: Tensor) -> Tensor:
        return torch.log1p(torch.where(features.isnan(), 0.0, features) / self.resolution)


class Gcn(WalletNetwork):
    """The network as it is trained, on PyG's sparse layers."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling
        self.first = GCNConv(len(scaling.mean), HIDDEN)
        self.second = GCNConv(HIDDEN, 1)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, wallets: WalletTensors) -> Tensor:
        count, device = len(wallets.features), wallets.features.device
        listed = wallets.neighbour_weight > 0
        hops = [wallets.neighbour_profile[listed], wallets.second_hop_profile[listed]]
        own = self.scaling.root(wallets.features)
        if self.training:
            own = own + NOISE * torch.randn_like(own)
        nodes = torch.cat([own, self.scaling.profile(torch.cat(hops)) @ self.scaling.placement])
        roots = torch.arange(count, device=device)[:, None].expand(count, FANOUT)[listed]
        neighbours = count + torch.arange(len(roots), device=device)
        sources = torch.cat([neighbours, neighbours + len(neighbours)])
        edges = torch.stack([sources, torch.cat([roots, neighbours])])
        weights = torch.cat([wallets.neighbour_weight[listed], wallets.second_hop_weight[listed]])
        hidden = self.dropout(self.first(nodes, edges, weights).relu())
        logits: Tensor = self.second(hidden, edges, weights)[:count, 0]
        return logits

    def to_onnx(self, sample: ModelInputs) -> bytes:
        return DenseGcn(self).to_onnx(sample)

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
        batches, scaling = batches_and_scaling(
            examples, weights, feature_names, steps=steps, seed=seed
        )
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        network, targets = cls(scaling).to(device), torch.from_numpy(examples.is_fraud).float()

        def loss(rows: NDArray[np.int64]) -> Tensor:
            logits = network(WalletTensors.of(examples.inputs.take(rows), device))
            return nn.functional.binary_cross_entropy_with_logits(logits, targets[rows].to(device))

        optimise(network, batches, loss)
        return network.cpu().eval()


def batches_and_scaling(
    examples: Examples,
    weights: NDArray[np.float64],
    feature_names: Sequence[str],
    *,
    steps: int,
    seed: int,
) -> tuple[NDArray[np.int64], Scaling]:
    """Seed torch, draw the rows of every batch, and fit a scaling to the first batches."""
    torch.manual_seed(seed)
    # Unlabelled wallets are left out. In a crawl they are just the labelled wallets'
    # neighbours, and the network would learn to see that instead of behaviour.
    chances = weights * examples.is_labelled
    batches = np.random.default_rng(seed).choice(
        len(examples), (steps, BATCH_WALLETS), p=chances / chances.sum()
    )
    sample = torch.from_numpy(examples.inputs.features[batches[:100].ravel()])
    return batches, Scaling(feature_names, sample)


def optimise(
    network: nn.Module, batches: NDArray[np.int64], loss: Callable[[NDArray[np.int64]], Tensor]
) -> None:
    """Take one step for each batch of rows, in one cycle of the learning rate."""
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, len(batches))
    for rows in batches:
        optimiser.zero_grad()
        torch.autograd.backward(loss(rows))
        optimiser.step()
        schedule.step()


class DenseGcn(WalletNetwork):
    """The GCN in the dense form that is exported.

    It is stored in double precision and rounds once, at the end, as matrix kernels order their sums
    by the size of the batch. Scorers run it in single precision, and this form for what may alert.
    """

    def __init__(self, network: Gcn) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).double()

    def forward(self, wallets: WalletTensors) -> Tensor:
        scaling, first, second = self.network.scaling, self.network.first, self.network.second
        embedding, to_root, root_degree = self._root(wallets)
        degree = 1 + wallets.second_hop_weight.double()
        to_neighbour = wallets.second_hop_weight.double() / degree.sqrt()
        profile = scaling.profile(wallets.neighbour_profile.double())
        further = scaling.profile(wallets.second_hop_profile.double())
        gathered = profile / degree[..., None] + to_neighbour[..., None] * further
        neighbour_hidden = (gathered @ (scaling.placement @ first.lin.weight.T) + first.bias).relu()

        own = second.lin(embedding) / root_degree
        theirs = (to_root * second.lin(neighbour_hidden)[..., 0]).sum(dim=1)
        logits: Tensor = own[:, 0] + theirs + second.bias
        return logits.float()

    def observation(self, wallets: WalletTensors) -> Tensor:
        """Return what the PPO detector observes: the hidden layer, then the scaled features."""
        embedding = self._root(wallets)[0]
        return torch.cat([embedding, self.network.scaling.root(wallets.features)], dim=1)

    def _root(self, wallets: WalletTensors) -> tuple[Tensor, Tensor, Tensor]:
        """Return the root's hidden layer, the weights of the edges to it, and its degree."""
        scaling, first, weight = self.network.scaling, self.network.first, wallets.neighbour_weight
        # Degrees count the self-loop. A second-hop node has nothing else, so its degree is 1.
        root_degree = 1 + weight.double().sum(dim=1, keepdim=True)
        to_root = weight / (root_degree * (1 + wallets.second_hop_weight.double())).sqrt()
        weighted = to_root[..., None] * scaling.profile(wallets.neighbour_profile.double())
        gathered = weighted.sum(dim=1)
        own = scaling.root(wallets.features) / root_degree
        hidden = first.lin(own + gathered @ scaling.placement) + first.bias
        return hidden.relu(), to_root, root_degree
