from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from txhound.wallets.tensors import ModelInputs, resolutions
from txhound_training.datasets.examples import Examples
from txhound_training.wallets.gan import Gan, coverage

MIN_COVERAGE = 0.8
_SAMPLES = 4096


@dataclass(frozen=True)
class Synthetic:
    """Fraud wallets that a GAN generated, and how much of the real frauds they cover."""

    inputs: ModelInputs
    coverage: float

    @property
    def has_collapsed(self) -> bool:
        """Whether the samples would teach a few kinds of fraud as if they were all."""
        return self.coverage < MIN_COVERAGE


def synthetic_frauds(
    examples: Examples,
    weights: NDArray[np.float64],
    feature_names: Sequence[str],
    *,
    steps: int,
    seed: int,
) -> Synthetic:
    """Generate frauds' features with a GAN, and set each in a real fraud's neighbourhood."""
    chances = weights * examples.is_fraud
    rows = np.random.default_rng(seed).choice(len(examples), _SAMPLES, p=chances / chances.sum())
    real, resolution = examples.inputs.take(rows), resolutions(feature_names)
    logarithms = np.log1p(np.nan_to_num(real.features) / resolution)
    gan = Gan.fit(logarithms, steps=steps, seed=seed, noise=32, hidden=128)
    generated = np.clip(gan.sample(_SAMPLES, seed), logarithms.min(axis=0), logarithms.max(axis=0))
    return Synthetic(
        replace(real, features=np.expm1(generated) * resolution),
        coverage(logarithms, generated, seed),
    )
