"""DLG-GNN and its training: a token's own embedding, its context, and their fusion.

Level 2 (equation 8 of the paper) is one hop on each token's own neighbourhood, so a token that was
never seen in training is scored like any other.

Training loads, processes and purges: a step sees a few tokens, a pack at a time. A related token
enters by its latest readout, which takes no gradient and may be some steps old (historical
embeddings). Encoding every neighbour at every step would cost several times more. So level 1's
attention layers learn only from what a token's own graph says of its label.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch_geometric.nn import GATv2Conv

from txhound_training.tokens.graphs import (
    HIDDEN,
    LAYERS,
    MEMORY_BYTES,
    GraphSet,
    Neighbourhoods,
    Pack,
    most_nodes,
    packs,
)

# In standard deviations. A token far busier than any in training must not extrapolate the logit.
_MAX_DEVIATION = 5.0

_TOKENS_PER_PASS = 256

FOCAL_GAMMA = 2

_SAMPLED_EXAMPLES = 4096
_SAMPLED_GRAPHS = 256
_SAMPLED_ROWS_PER_GRAPH = 256


class Variant(StrEnum):
    """The three variants of the paper's ablation."""

    L1 = "L1"
    """A classifier on the level-1 embedding."""
    L1_L2 = "L1+L2"
    """A classifier on the level-2 embedding."""
    FULL = "Full"
    """The fusion head on both (equation 9), trained by the joint loss."""


class Loss(StrEnum):
    """The two losses that the paper offers for either level."""

    WEIGHTED_BCE = "bce"
    FOCAL = "focal"

    def of(self, logits: Tensor, targets: Tensor, fraud_share: float) -> Tensor:
        """Return the mean loss, with the classes weighed equally."""
        losses = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        if self is Loss.FOCAL:
            losses = losses * (targets - logits.sigmoid()) ** FOCAL_GAMMA
        class_share = targets * fraud_share + (1 - targets) * (1 - fraud_share)
        return (losses / (2 * class_share)).mean()


@dataclass(frozen=True)
class FitPlan:
    """The hyperparameters of DLG-GNN and of its training."""

    variant: Variant = Variant.FULL
    hidden: int = HIDDEN
    """The width of a layer, over all its heads."""
    heads: int = 4
    layers: int = LAYERS
    """The number of layers in level 1."""
    dropout: float = 0.2
    steps: int = 300
    contracts_per_step: int = 64
    learning_rate: float = 0.01
    """The peak of the one-cycle schedule."""
    loss: Loss = Loss.WEIGHTED_BCE
    lambda1: float = 0.5
    """With `lambda2` and `eta`, the weights of equation 10. Only Full has two losses to weigh."""
    lambda2: float = 1.0
    eta: float = 1e-4
    stale_steps: int = 100
    """How many steps old a related token's readout may be."""
    memory_bytes: int = MEMORY_BYTES
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.hidden, self.heads, self.layers, self.steps, self.contracts_per_step) < 1:
            raise ValueError("hidden, heads, layers, steps and contracts_per_step must be positive")
        if self.hidden % self.heads:
            raise ValueError(f"{self.heads} heads cannot share a hidden size of {self.hidden}")

    @property
    def most_nodes(self) -> int:
        """The paper's K: how many nodes a part may have within the memory budget."""
        return most_nodes(self.memory_bytes, self.hidden, self.layers)


class Standardisation(nn.Module):
    """Scales columns to clipped standard scores, by the mean and deviation of a sample."""

    def __init__(self, sample: NDArray[np.float32]) -> None:
        super().__init__()
        rows = sample if len(sample) else np.zeros((1, sample.shape[1]), np.float32)
        mean, deviation = rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float)
        self.mean = nn.Buffer(torch.tensor(mean).float())
        self.deviation = nn.Buffer(torch.tensor(np.where(deviation > 1e-4, deviation, 1)).float())

    def __len__(self) -> int:
        return len(self.mean)

    def forward(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) / self.deviation).clamp(-_MAX_DEVIATION, _MAX_DEVIATION)


class Encoder(nn.Module):
    """Level 1: GATv2 over a token's transfers, and the readout (equations 3 to 7 of the paper).

    It has no dropout, so a part that is run again gives the same result.
    """

    def __init__(self, nodes: Standardisation, edges: Standardisation, plan: FitPlan) -> None:
        super().__init__()
        self.node_scaling, self.edge_scaling = nodes, edges
        self.hidden, self.most_nodes, heads = plan.hidden, plan.most_nodes, plan.heads
        # PyG's own self-loops would replace the transfers that a wallet makes to itself.
        layer = partial(GATv2Conv, edge_dim=len(edges), add_self_loops=False, residual=True)
        widths = [len(nodes), *[self.hidden] * (plan.layers - 1)]
        self.layers = nn.ModuleList(layer(width, self.hidden // heads, heads) for width in widths)

    def tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.as_tensor(array, device=self.node_scaling.mean.device)

    def forward(self, pack: Pack, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each of `count` graphs' nodes in this pack, and their states' sum and maximum."""
        states = self.node_scaling(self.tensor(pack.graph.nodes))
        loops = torch.arange(len(states), device=states.device).expand(2, -1)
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
        sums, maxima = self.node_scaling.mean.new_zeros(2, count, self.hidden)
        sizes = sums.new_zeros(count, 1, dtype=torch.int64)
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


class DlgGnn(nn.Module):
    """The whole network: the encoder of level 1, the attention of level 2, and the heads."""

    def __init__(
        self, encoder: Encoder, summaries: Standardisation, links: Standardisation, plan: FitPlan
    ) -> None:
        super().__init__()
        hidden, heads = plan.hidden, plan.heads
        self.variant, self.encoder = plan.variant, encoder
        self.summary_scaling, self.link_scaling = summaries, links
        self.dropout = nn.Dropout(plan.dropout)
        self.from_readout = nn.Linear(2 * hidden, hidden)
        self.from_summary = nn.Linear(len(summaries), hidden) if len(summaries) else None
        self.embedding_width = width = 2 * hidden if len(summaries) else hidden
        self.local_head = nn.Linear(width, 1)
        self.relational = GATv2Conv(
            width, hidden // heads, heads, edge_dim=len(links), add_self_loops=False
        )
        self.head: nn.Module = (
            nn.Sequential(nn.Linear(width + hidden, hidden), nn.ReLU(), nn.Linear(hidden, 1))
            if plan.variant is Variant.FULL
            else nn.Linear(hidden, 1)
        )

    def embed(self, readouts: Tensor, summaries: Tensor) -> Tensor:
        """Return each token's level-1 embedding, the paper's z1."""
        halves = [self.from_readout(readouts)]
        if self.from_summary is not None:
            halves.append(self.from_summary(self.summary_scaling(summaries)))
        return torch.cat(halves, dim=1).relu()

    def relate(
        self, own: Tensor, related: Tensor, links: Tensor, receivers: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the level-2 embeddings (z2), and each head's attention on each related row."""
        senders = torch.cat([related, own])
        receivers = torch.cat([receivers, torch.arange(len(own), device=own.device)])
        edge_index = torch.stack([torch.arange(len(senders), device=own.device), receivers])
        links = nn.functional.pad(self.link_scaling(links), (0, 0, 0, len(own)))
        context, (_, attention) = self.relational(
            (senders, own), edge_index, links, return_attention_weights=True
        )
        return context.relu(), attention[: len(related)]

    def classify(self, own: Tensor, context: Tensor) -> Tensor:
        seen = torch.cat([own, context], dim=1) if self.variant is Variant.FULL else context
        logits: Tensor = self.head(seen)[:, 0]
        return logits

    def related_graphs(self, examples: Neighbourhoods) -> NDArray[np.int64]:
        """Return the graphs whose readouts `forward` needs, in its order."""
        related = examples.related[examples.related >= 0]
        return related[:0] if self.variant is Variant.L1 else related

    def forward(
        self,
        examples: Neighbourhoods,
        summaries: NDArray[np.float32],
        own_readouts: Tensor,
        related_readouts: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the logits of level 1 alone, and those of the whole variant."""
        tensor = self.encoder.tensor
        own = self.dropout(self.embed(own_readouts, tensor(summaries[examples.own])))
        local = self.local_head(own)[:, 0]
        if self.variant is Variant.L1:
            return local, local
        present = examples.related >= 0
        related = self.embed(related_readouts, tensor(summaries[examples.related[present]]))
        links, receivers = tensor(examples.links[present]), tensor(present.nonzero()[0])
        context, _ = self.relate(own, self.dropout(related), links, receivers)
        return local, self.classify(own, context)

    @torch.no_grad()
    def logits(self, graphs: GraphSet, examples: Neighbourhoods) -> NDArray[np.float64]:
        """Score tokens, loading each graph once. Zero is even odds if half of all were fraud."""
        history, summaries = EmbeddingHistory(self.encoder, graphs), graphs.summaries
        logits = np.empty(len(examples))
        for start in range(0, len(examples), _TOKENS_PER_PASS):
            rows = slice(start, start + _TOKENS_PER_PASS)
            some = examples.take(rows)
            readouts = history.get(some.own), history.get(self.related_graphs(some))
            logits[rows] = self(some, summaries, *readouts)[1].numpy(force=True)
        return logits


def fit(
    graphs: GraphSet,
    examples: Neighbourhoods,
    is_fraud: NDArray[np.bool_],
    weights: NDArray[np.float64],
    plan: FitPlan,
    device: str | torch.device = "cpu",
) -> DlgGnn:
    """Train on examples drawn in proportion to `weights`. The model stays on `device`.

    On a CPU one seed gives one result. CUDA adds up a node's messages in no fixed order.
    """
    torch.manual_seed(plan.seed)
    random = np.random.default_rng(plan.seed)
    chances = np.divide(weights, weights.sum(dtype=float), dtype=float)
    sample = examples.take(random.choice(len(examples), _SAMPLED_EXAMPLES, p=chances))
    model = untrained(graphs, sample, plan).to(device)
    history, summaries = EmbeddingHistory(model.encoder, graphs), graphs.summaries
    targets, fraud_share = is_fraud.astype(np.float32), float(chances @ is_fraud)

    def loss_of(step: int, rows: NDArray[np.int64], related: Tensor, readouts: Tensor) -> Tensor:
        batch, wanted = examples.take(rows), model.encoder.tensor(targets[rows])
        numbers, places = np.unique(batch.own, return_inverse=True)
        history.put(numbers, readouts, step)
        own = readouts.index_select(0, model.encoder.tensor(places))
        local, final = model(batch, summaries, own, related)
        loss = plan.loss.of(final, wanted, fraud_share)
        if plan.variant is Variant.FULL:
            return plan.lambda1 * plan.loss.of(local, wanted, fraud_share) + plan.lambda2 * loss
        return loss

    # Adam's weight decay adds the gradient of eta times the squared norm.
    optimiser = torch.optim.Adam(model.parameters(), weight_decay=2 * plan.eta, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, plan.learning_rate, plan.steps)
    batches = random.choice(len(examples), (plan.steps, plan.contracts_per_step), p=chances)
    for step, rows in enumerate(batches):
        related = history.get(model.related_graphs(examples.take(rows)), step, plan.stale_steps)
        optimiser.zero_grad()
        numbers = np.unique(examples.own[rows])
        model.encoder.backpropagate(graphs, numbers, partial(loss_of, step, rows, related))
        optimiser.step()
        schedule.step()
    optimiser.zero_grad()
    return model.eval()


def untrained(graphs: GraphSet, sample: Neighbourhoods, plan: FitPlan) -> DlgGnn:
    """Make a network with random weights, which standardises its features by `sample`."""
    random = np.random.default_rng(plan.seed)

    def some(rows: NDArray[np.float32]) -> NDArray[np.float32]:
        return rows[random.permutation(len(rows))[:_SAMPLED_ROWS_PER_GRAPH]]

    parts = (next(graphs.parts(n)) for n in np.unique(sample.own[:_SAMPLED_GRAPHS]).tolist())
    nodes, edges = zip(*[(some(part.nodes), some(part.edges)) for part in parts], strict=True)
    node_scaling, edge_scaling = (Standardisation(np.concatenate(rows)) for rows in (nodes, edges))
    summaries = Standardisation(graphs.summaries[sample.own])
    links = Standardisation(sample.links[sample.related >= 0])
    return DlgGnn(Encoder(node_scaling, edge_scaling, plan), summaries, links, plan)
