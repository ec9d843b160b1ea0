"""A graph network whose uses of the graph can be switched on one at a time, for the ablations."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from txhound.wallets.layout import PROFILE
from txhound_training.datasets.examples import Examples
from txhound_training.wallets import gcn

_MASKED_SHARE = 0.3
_MAX_LOG_AGE = 18


@dataclass(frozen=True)
class Variant:
    """What a network makes of a wallet's graph."""

    edges: bool = True
    direction: bool = False
    """Payers and payees are weighed apart, as in a relational GCN."""
    time: bool = False
    """Each edge has the age of its largest payment."""
    pretrained: bool = False
    """It first learns to restore the masked features of wallets in unlabelled blocks."""


class VariantNetwork(nn.Module):
    """Sums a message from each neighbour, and feeds that and the wallet's features to one layer."""

    def __init__(self, scaling: gcn.Scaling, variant: Variant) -> None:
        super().__init__()
        self.scaling, self.variant = scaling, variant
        self.own = nn.Linear(len(scaling.mean), gcn.HIDDEN)
        self.message = nn.Sequential(nn.Linear(3 * len(PROFILE) + 2, gcn.HIDDEN), nn.ReLU())
        self.gathered = nn.Linear(gcn.HIDDEN, gcn.HIDDEN, bias=False)
        self.classifier = nn.Sequential(nn.Dropout(gcn.DROPOUT), nn.Linear(gcn.HIDDEN, 1))
        self.restorer = nn.Linear(gcn.HIDDEN, len(scaling.mean))

    @classmethod
    def fit(
        cls,
        examples: Examples,
        weights: NDArray[np.float64],
        unlabelled: Examples,
        names: list[str],
        variant: Variant,
        *,
        steps: int,
        seed: int,
    ) -> Self:
        """Train with the batches and the optimiser of the served GCN."""
        batches, scaling = gcn.batches_and_scaling(examples, weights, names, steps=steps, seed=seed)
        network = cls(scaling, variant)
        if variant.pretrained:
            rows = np.random.default_rng(seed).integers(len(unlabelled), size=batches.shape)
            gcn.optimise(network, rows, lambda it: network._restoring_loss(unlabelled.take(it)))
        gcn.optimise(network, batches, lambda it: network._loss(examples.take(it)))
        return network.eval()

    @torch.no_grad()
    def logits(self, examples: Examples) -> NDArray[np.float64]:
        parts = np.array_split(np.arange(len(examples)), len(examples) // gcn.WALLETS_PER_PASS + 1)
        return np.concatenate([self(examples.take(rows)).double().numpy() for rows in parts])

    def forward(self, examples: Examples) -> Tensor:
        own = self._features(examples)
        own = own + self.training * gcn.NOISE * torch.randn_like(own)
        logits: Tensor = self.classifier(self._hidden(own, examples))[:, 0]
        return logits

    def _loss(self, examples: Examples) -> Tensor:
        targets = torch.from_numpy(examples.is_fraud).float()
        return nn.functional.binary_cross_entropy_with_logits(self(examples), targets)

    def _restoring_loss(self, examples: Examples) -> Tensor:
        own = self._features(examples)
        is_masked = torch.rand_like(own) < _MASKED_SHARE
        restored: Tensor = self.restorer(self._hidden(own * ~is_masked, examples))
        return (restored - own)[is_masked].square().mean()

    def _features(self, examples: Examples) -> Tensor:
        return self.scaling.root(torch.from_numpy(examples.inputs.features))

    def _hidden(self, own: Tensor, examples: Examples) -> Tensor:
        hidden: Tensor = self.own(own)
        if not self.variant.edges:
            return hidden.relu()
        wallets = gcn.WalletTensors.of(examples.inputs)
        inflow, age = (
            torch.from_numpy(examples.about[name].astype(np.float32))[..., None]
            for name in ("edge_inflow", "edge_age")
        )
        direction = (2 * inflow - 1) * self.variant.direction
        age = (2 * age / _MAX_LOG_AGE - 1) * self.variant.time
        near = self.scaling.profile(wallets.neighbour_profile)
        far = (
            self.scaling.profile(wallets.second_hop_profile) * wallets.second_hop_weight[..., None]
        )
        messages = self.message(torch.cat([near, far, near * direction, direction, age], dim=2))
        hidden += self.gathered((wallets.neighbour_weight[..., None] * messages).sum(dim=1))
        return hidden.relu()
