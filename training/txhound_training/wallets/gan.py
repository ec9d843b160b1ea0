"""Generates synthetic frauds with a GAN, and checks its samples for mode collapse."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn.functional import softplus

from txhound.wallets.tensors import ModelInputs, resolutions
from txhound_training.datasets.examples import Examples

BATCH_ROWS = 256
LEARNING_RATE = 0.005
CLUSTERS = 8
FAIR_PART = 0.25
"""A cluster is covered when its share of the samples is this much of its share of real rows."""

_BETAS = (0.5, 0.9)
# Blur keeps the discriminator from winning on a column that takes few values, and the penalty on
# its slope (R1, of Mescheder et al.) keeps modes from being dropped.
_INSTANCE_NOISE = 0.1
_PENALTY_PER_COLUMN = 0.02
# The generator circles its optimum. Its running average lies much closer to it.
_AVERAGE_RATE = 0.02
_MAX_CLUSTERED_ROWS = 20_000

MIN_COVERAGE = 0.8
_SAMPLES = 4096


@dataclass(frozen=True)
class Gan:
    """A fitted generator, with the mean and deviation of the columns that it was fitted on."""

    generator: nn.Module
    noise: int
    mean: NDArray[np.float32]
    deviation: NDArray[np.float32]

    @classmethod
    def fit(
        cls,
        rows: NDArray[np.float32],
        *,
        steps: int,
        seed: int,
        noise: int = 16,
        hidden: int = 32,
        batch_rows: int = BATCH_ROWS,
        learning_rate: float = LEARNING_RATE,
    ) -> Self:
        """Fit to rows whose columns may be in any units. Torch's global random state is kept."""
        if rows.ndim != 2 or rows.size == 0 or not np.isfinite(rows).all():
            raise ValueError("a GAN needs a matrix of finite numbers, with at least one row")
        width = rows.shape[1]
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        mean = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        deviation = rows.std(axis=0, dtype=np.float64).astype(np.float32)
        standard = (rows - mean) / np.where(deviation > 0, deviation, 1)
        data = torch.as_tensor(standard, dtype=torch.float32, device=device)

        with torch.random.fork_rng():
            torch.manual_seed(seed)
            generator = _perceptron(noise, hidden, width).to(device)
            discriminator = _perceptron(width, hidden, 1).to(device)
            average = copy.deepcopy(generator).requires_grad_(False)
            generating, discriminating = (
                torch.optim.Adam(network.parameters(), learning_rate, _BETAS, fused=True)
                for network in (generator, discriminator)
            )
            for _ in range(steps):
                x = _blurred(data[torch.randint(len(data), (batch_rows,), device=device)])
                fake = _blurred(generator(torch.randn(batch_rows, noise, device=device)))
                on_real = discriminator(x.requires_grad_())
                (slope,) = torch.autograd.grad(on_real.sum(), x, create_graph=True)
                penalty = _PENALTY_PER_COLUMN * width * slope.square().sum(dim=1, keepdim=True)
                # -log D(x) - log(1 - D(G(z))), from logits.
                loss = softplus(-on_real) + softplus(discriminator(fake.detach()))
                _descend(discriminating, loss + penalty)
                # -log D(G(z)) has the min-max game's optimum, and a gradient while G is losing.
                _descend(generating, softplus(-discriminator(fake)))
                for slow, fast in zip(average.parameters(), generator.parameters(), strict=True):
                    slow.lerp_(fast.detach(), _AVERAGE_RATE)
        return cls(average.cpu(), noise, mean, deviation)

    def sample(self, count: int, seed: int) -> NDArray[np.float32]:
        """Generate rows in the units of the real ones, though not always within their range."""
        z = torch.randn(count, self.noise, generator=torch.Generator().manual_seed(seed))
        standard: NDArray[np.float32] = self.generator(z).numpy()
        return standard * self.deviation + self.mean


def synthetic_frauds(
    examples: Examples,
    weights: NDArray[np.float64],
    feature_names: Sequence[str],
    *,
    steps: int,
    seed: int,
) -> tuple[ModelInputs | None, float]:
    """Generate frauds, each in a real fraud's neighbourhood, and return them with their `coverage`.

    Samples that cover too little are withheld: they would pass a few kinds of fraud off as all.
    """
    chances = weights * examples.is_fraud
    rows = np.random.default_rng(seed).choice(len(examples), _SAMPLES, p=chances / chances.sum())
    real, resolution = examples.inputs.take(rows), resolutions(feature_names)
    logarithms = np.log1p(np.nan_to_num(real.features) / resolution)
    gan = Gan.fit(logarithms, steps=steps, seed=seed, noise=32, hidden=128)
    generated = np.clip(gan.sample(_SAMPLES, seed), logarithms.min(axis=0), logarithms.max(axis=0))
    inputs = replace(real, features=np.expm1(generated) * resolution)
    covered = coverage(logarithms, generated, seed)
    return (None if covered < MIN_COVERAGE else inputs), covered


def coverage(real: NDArray[np.float32], generated: NDArray[np.float32], seed: int) -> float:
    """Return the share of real rows whose k-means cluster gets a fair part of the samples.

    A sample counts for its nearest cluster only if it is no farther out than that cluster's real
    rows are, give or take a standard deviation of one column. So scattered noise covers nothing.
    """
    real = np.random.default_rng(seed).permutation(real)[:_MAX_CLUSTERED_ROWS]
    deviation = real.std(axis=0, dtype=np.float64)
    scale = np.where(deviation > 0, deviation, 1)
    count = min(CLUSTERS, len(np.unique(real, axis=0)))
    clusters = KMeans(count, n_init=3, random_state=seed).fit(real / scale)

    radius = np.zeros(count)
    np.maximum.at(radius, clusters.labels_, clusters.transform(real / scale).min(axis=1))
    distances = clusters.transform(generated / scale)
    nearest = distances.argmin(axis=1)
    inside = distances.min(axis=1) <= radius[nearest] + 1
    sizes = np.bincount(clusters.labels_, minlength=count)
    shares = np.bincount(nearest[inside], minlength=count) / len(generated)
    return float(sizes[shares >= FAIR_PART * sizes / len(real)].sum() / len(real))


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.LeakyReLU(0.2), nn.Linear(hidden, outputs))


def _blurred(rows: Tensor) -> Tensor:
    return rows + _INSTANCE_NOISE * torch.randn_like(rows)


def _descend(optimiser: torch.optim.Optimizer, losses: Tensor) -> None:
    optimiser.zero_grad()
    torch.autograd.backward(losses.mean())
    optimiser.step()
