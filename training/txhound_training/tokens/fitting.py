"""Trains DLG-GNN by load, process and purge: a step sees a few tokens, a pack at a time.

A related token enters by its latest readout, which takes no gradient and may be some steps old
(historical embeddings). Encoding every neighbour at every step would cost several times more. So
level 1's attention layers learn only from what a token's own graph says of its label.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from txhound_training.tokens.graphs import (
    HIDDEN,
    LAYERS,
    MEMORY_BYTES,
    GraphSet,
    Neighbourhoods,
    most_nodes,
)
from txhound_training.tokens.network import (
    DlgGnn,
    EmbeddingHistory,
    Encoder,
    Standardisation,
    Variant,
)

FOCAL_GAMMA = 2

_SAMPLED_EXAMPLES = 4096
_SAMPLED_GRAPHS = 256
_SAMPLED_ROWS_PER_GRAPH = 256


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
    encoder = Encoder(
        Standardisation(np.concatenate(nodes)),
        Standardisation(np.concatenate(edges)),
        hidden=plan.hidden,
        heads=plan.heads,
        layers=plan.layers,
        most_nodes=plan.most_nodes,
    )
    summaries = Standardisation(graphs.summaries[sample.own])
    links = Standardisation(sample.links[sample.related >= 0])
    return DlgGnn(plan.variant, encoder, summaries, links, heads=plan.heads, dropout=plan.dropout)
