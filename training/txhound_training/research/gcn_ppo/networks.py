"""The two-layer GCN and GAT. PyG's layers hold the parameters, and define the right answer."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.utils import softmax

from txhound_training.research.gcn_ppo.graph import PaperFeature
from txhound_training.research.gcn_ppo.neighbourhood import Neighbourhood, NeighbourhoodHop
from txhound_training.research.gcn_ppo.preset import Preset

_BENIGN, _FRAUD = _CLASSES = (0, 1)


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
