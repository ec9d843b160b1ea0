"""The two-layer GCN and GAT. PyG's layers hold the parameters, and define the right answer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import softmax

from txhound_training.research.gcn_ppo.graph import PaperFeature, TransactionGraph
from txhound_training.research.gcn_ppo.preset import Preset

_BENIGN, _FRAUD = _CLASSES = (0, 1)


@dataclass(frozen=True)
class NeighbourhoodHop:
    """A sparse matrix: every edge into some nodes, self-loops included.

    Values are [channels, nodes]. With so few channels that is quicker than the usual layout.
    """

    sources: Tensor
    """Each edge's sender, among the nodes read."""
    targets: Tensor
    """Each edge's receiver, among the nodes written."""
    weights: Tensor
    """D^-1/2 (A + I) D^-1/2, with the degrees of the whole graph."""
    own: Tensor
    """Each node written, among the nodes read."""

    @classmethod
    def into(cls, nodes: Tensor, edges: Tensor, weights: Tensor, size: int) -> tuple[Self, Tensor]:
        """Return the hop into `nodes`, and the nodes that it reads."""
        place = torch.full((size,), -1)
        place[nodes] = torch.arange(len(nodes))
        kept = place[edges[1]] >= 0
        read, sources = torch.unique(edges[0, kept], return_inverse=True)
        own = torch.searchsorted(read, nodes)
        return cls(sources, place[edges[1, kept]], weights[kept], own), read

    def aggregate(self, values: Tensor, coefficients: Tensor) -> Tensor:
        channels = len(values)
        messages = values.gather(1, self.sources.expand(channels, -1)) * coefficients
        total = values.new_zeros(channels, len(self.own))
        return total.scatter_add(1, self.targets.expand(channels, -1), messages)


@dataclass(frozen=True)
class Neighbourhood:
    """The part of a graph that two layers need, to give some wallets their whole-graph logits."""

    features: Tensor
    first: NeighbourhoodHop
    """The hop into the wallets and those who paid them."""
    second: NeighbourhoodHop
    """The hop into the wallets."""

    @classmethod
    def of(cls, graph: TransactionGraph, wallets: NDArray[np.int64]) -> Self:
        size = len(graph.features)
        edges, weights = gcn_norm(torch.tensor(graph.edges), torch.tensor(graph.weights), size)
        second, one_hop = NeighbourhoodHop.into(torch.tensor(wallets), edges, weights, size)
        first, two_hops = NeighbourhoodHop.into(one_hop, edges, weights, size)
        return cls(torch.tensor(graph.features)[two_hops].T.contiguous(), first, second)

    @classmethod
    def isolated(cls, features: NDArray[np.float32]) -> Self:
        """Make the neighbourhood of wallets that nobody has paid."""
        nodes = torch.arange(len(features))
        loops = NeighbourhoodHop(nodes, nodes, torch.ones(len(nodes)), nodes)
        return cls(torch.tensor(features).T.contiguous(), loops, loops)

    @cached_property
    def aggregated(self) -> Tensor:
        """A GCN's first aggregation, which has no parameters and so is the same in every epoch."""
        return self.first.aggregate(self.features, self.first.weights)


class PaperNetwork(nn.Module, ABC):
    """Two graph layers. A subclass says how each layer weighs a node's neighbours."""

    def __init__(self, layer: type[GCNConv | GATConv], hidden: int) -> None:
        super().__init__()
        self.first = layer(len(PaperFeature), hidden)
        self.second = layer(hidden, len(_CLASSES))

    @abstractmethod
    def first_aggregation(self, around: Neighbourhood) -> Tensor: ...

    @abstractmethod
    def second_coefficients(self, hop: NeighbourhoodHop, values: Tensor) -> Tensor: ...

    def encode(self, around: Neighbourhood) -> Tensor:
        """H1 = ReLU(Â X W0 + b0). Aggregating before W0 moves 4 numbers an edge, not 16 or 32."""
        bias, weight = self.first.bias[:, None], self.first.lin.weight
        return torch.addmm(bias, weight, self.first_aggregation(around)).relu_()

    def classify(self, hidden: Tensor, hop: NeighbourhoodHop) -> Tensor:
        """H2 = Â H1 W1 + b1, as [wallets, classes]."""
        values = self.second.lin.weight @ hidden
        logits: Tensor = hop.aggregate(values, self.second_coefficients(hop, values)).T
        return logits.add(self.second.bias)

    def fit(self, around: Neighbourhood, is_fraud: NDArray[np.bool_], preset: Preset) -> Self:
        """Train on the whole neighbourhood in each epoch. This uses torch's global random state."""
        optimiser = torch.optim.Adam(
            self.parameters(), preset.learning_rate, weight_decay=preset.weight_decay
        )
        classes = torch.tensor(np.where(is_fraud, _FRAUD, _BENIGN))
        # Drawing a dropout mask costs more than the rest of an epoch. So each epoch takes a
        # window, at a random place, of one long mask.
        units = self.first.out_channels * len(around.first.own)
        masks = nn.functional.dropout(torch.ones(2 * units), preset.dropout)
        for start in torch.randint(units, (preset.epochs,)).tolist():
            hidden = self.encode(around)
            hidden = hidden * masks[start : start + units].view_as(hidden)
            loss = nn.functional.cross_entropy(self.classify(hidden, around.second), classes)
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
        return self.requires_grad_(False)

    def probabilities(self, around: Neighbourhood) -> NDArray[np.float64]:
        logits = self.classify(self.encode(around), around.second)
        return logits.double().softmax(dim=1)[:, _FRAUD].numpy()

    def embeddings(self, around: Neighbourhood) -> NDArray[np.float32]:
        return self.encode(around)[:, around.second.own].T.contiguous().numpy()


class PaperGcn(PaperNetwork):
    """The GCN, which weighs neighbours by the normalised edge weights."""

    def __init__(self, hidden: int) -> None:
        super().__init__(GCNConv, hidden)

    def first_aggregation(self, around: Neighbourhood) -> Tensor:
        return around.aggregated

    def second_coefficients(self, hop: NeighbourhoodHop, values: Tensor) -> Tensor:
        return hop.weights


class PaperGat(PaperNetwork):
    """The GAT, with one head over every neighbour. Attention replaces the edge weights."""

    def __init__(self, hidden: int) -> None:
        super().__init__(GATConv, hidden)

    def first_aggregation(self, around: Neighbourhood) -> Tensor:
        scores = _attention_vectors(self.first) @ self.first.lin.weight @ around.features
        return around.first.aggregate(around.features, _attention(self.first, around.first, scores))

    def second_coefficients(self, hop: NeighbourhoodHop, values: Tensor) -> Tensor:
        return _attention(self.second, hop, _attention_vectors(self.second) @ values)


def _attention_vectors(layer: GATConv) -> Tensor:
    return torch.stack([layer.att_src.flatten(), layer.att_dst.flatten()])


def _attention(layer: GATConv, hop: NeighbourhoodHop, scores: Tensor) -> Tensor:
    as_source, as_target = scores
    e = as_source.gather(0, hop.sources) + as_target.gather(0, hop.own).gather(0, hop.targets)
    e = nn.functional.leaky_relu(e, layer.negative_slope)
    alpha: Tensor = softmax(e, hop.targets, num_nodes=len(hop.own))
    return alpha
