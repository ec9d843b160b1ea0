from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from txhound_training.research.gcn_ppo.graph import TransactionGraph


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
