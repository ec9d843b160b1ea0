from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch_geometric.nn import GATv2Conv

from txhound_training.tokens.graphs import GraphSet
from txhound_training.tokens.packing import Pack, packs

# In standard deviations. A token far busier than any in training must not extrapolate the logit.
_MAX_DEVIATION = 5.0


class Standardisation(nn.Module):
    """Scales columns to clipped standard scores, by the mean and deviation of a sample."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, sample: NDArray[np.float32]) -> None:
        super().__init__()
        rows = sample if len(sample) else np.zeros((1, sample.shape[1]), np.float32)
        mean, deviation = rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float)
        self.register_buffer("mean", torch.tensor(mean).float())
        self.register_buffer(
            "deviation", torch.tensor(np.where(deviation > 1e-4, deviation, 1)).float()
        )

    def __len__(self) -> int:
        return len(self.mean)

    def forward(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) / self.deviation).clamp(-_MAX_DEVIATION, _MAX_DEVIATION)


class Encoder(nn.Module):
    """Level 1: GATv2 over a token's transfers, and the readout (equations 3 to 7 of the paper).

    It has no dropout, so a part that is run again gives the same result.
    """

    def __init__(
        self,
        nodes: Standardisation,
        edges: Standardisation,
        *,
        hidden: int,
        heads: int,
        layers: int,
        most_nodes: int,
    ) -> None:
        super().__init__()
        self.node_scaling, self.edge_scaling = nodes, edges
        self.hidden, self.most_nodes = hidden, most_nodes
        # PyG's own self-loops would replace the transfers that a wallet makes to itself.
        self.layers = nn.ModuleList(
            GATv2Conv(
                width,
                hidden // heads,
                heads,
                edge_dim=len(edges),
                add_self_loops=False,
                residual=True,
            )
            for width in [len(nodes), *[hidden] * (layers - 1)]
        )

    @property
    def device(self) -> torch.device:
        return self.node_scaling.mean.device

    def tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def forward(self, pack: Pack, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each of `count` graphs' nodes in this pack, and their states' sum and maximum."""
        states = self.node_scaling(self.tensor(pack.graph.nodes))
        loops = torch.arange(len(states), device=self.device).expand(2, -1)
        edge_index = torch.cat([self.tensor(pack.graph.edge_index), loops], dim=1)
        edges = self.edge_scaling(self.tensor(pack.graph.edges))
        edges = nn.functional.pad(edges, (0, 0, 0, len(states)))
        for layer in self.layers:
            states = layer(states, edge_index, edges).relu()

        owners = self.tensor(pack.owners)
        # No state is negative, so a maximum can start from zero.
        zeros = states.new_zeros(count, self.hidden)
        return (
            torch.bincount(owners, minlength=count)[:, None],
            zeros.index_add(0, owners, states),
            zeros.scatter_reduce(0, owners[:, None].expand_as(states), states, "amax"),
        )

    @torch.no_grad()
    def readouts(self, graphs: GraphSet, numbers: NDArray[np.int64]) -> Tensor:
        """Return the mean and the maximum over each graph's nodes, as [numbers, 2 * hidden]."""
        return self._pack_by_pack(packs(graphs, numbers, self.most_nodes), len(numbers))[0]

    def backpropagate(
        self, graphs: GraphSet, numbers: NDArray[np.int64], loss_of: Callable[[Tensor], Tensor]
    ) -> None:
        """Add the exact gradient of a loss on the readouts, with one pack loaded at a time."""
        count, loader = len(numbers), packs(graphs, numbers, self.most_nodes)
        first = next(loader)
        if first.is_last:
            sizes, sums, maxima = self(first, count)
            torch.autograd.backward(loss_of(torch.cat([sums / sizes, maxima], dim=1)))
            return

        with torch.no_grad():
            readouts, sizes, pack_of_maximum = self._pack_by_pack(chain([first], loader), count)
        torch.autograd.backward(loss_of(readouts.requires_grad_()))
        assert readouts.grad is not None
        by_mean, by_maximum = readouts.grad.chunk(2, dim=1)
        for index, pack in enumerate(packs(graphs, numbers, self.most_nodes)):
            gradients = by_mean / sizes, by_maximum * (pack_of_maximum == index)
            torch.autograd.backward(self(pack, count)[1:], gradients)

    def _pack_by_pack(self, loader: Iterator[Pack], count: int) -> tuple[Tensor, Tensor, Tensor]:
        sizes = torch.zeros(count, 1, dtype=torch.int64, device=self.device)
        sums, maxima = torch.zeros(2, count, self.hidden, device=self.device)
        pack_of_maximum = torch.zeros_like(maxima, dtype=torch.int64)
        for index, pack in enumerate(loader):
            pack_sizes, pack_sums, pack_maxima = self(pack, count)
            pack_of_maximum.masked_fill_(pack_maxima > maxima, index)
            sizes, sums, maxima = sizes + pack_sizes, sums + pack_sums, maxima.maximum(pack_maxima)
        return torch.cat([sums / sizes, maxima], dim=1), sizes, pack_of_maximum


class EmbeddingHistory:
    """A cache of each graph's latest readout, which is all that is kept of a purged graph."""

    _GRAPHS_PER_PASS = 128

    def __init__(self, encoder: Encoder, graphs: GraphSet) -> None:
        self._encoder, self._graphs = encoder, graphs
        self._readouts = np.zeros((len(graphs.summaries), 2 * encoder.hidden), np.float32)
        self._made_at = np.full(len(graphs.summaries), -np.inf)

    def put(self, numbers: NDArray[np.int64], readouts: Tensor, step: int) -> None:
        self._readouts[numbers] = readouts.numpy(force=True)
        self._made_at[numbers] = step

    def get(self, numbers: NDArray[np.int64], step: int = 0, max_age: int = 0) -> Tensor:
        """Return readouts, recomputing those that are missing or over `max_age` steps old."""
        stale = np.unique(numbers[self._made_at[numbers] < step - max_age])
        for start in range(0, len(stale), self._GRAPHS_PER_PASS):
            some = stale[start : start + self._GRAPHS_PER_PASS]
            self.put(some, self._encoder.readouts(self._graphs, some), step)
        return self._encoder.tensor(self._readouts[numbers])
