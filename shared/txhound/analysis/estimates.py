"""Proportions and rates with 95% confidence intervals."""

import math
from dataclasses import dataclass

Z = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


def proportion(count: int, total: int) -> Estimate | None:
    """Estimate a share, with Wilson's interval, which still has a width at 0 and at 1."""
    if total == 0:
        return None
    middle, margin = count + Z**2 / 2, Z * math.sqrt(count * (total - count) / total + Z**2 / 4)
    low, high = ((middle + side * margin) / (total + Z**2) for side in (-1, 1))
    return Estimate(count / total, low if count else 0.0, high if count < total else 1.0)


def rate(count: int, exposure: float) -> Estimate:
    """Estimate a rate, with the score interval of a Poisson count. Bursts of events vary more."""
    middle, margin = count + Z**2 / 2, Z * math.sqrt(count + Z**2 / 4)
    return Estimate(count / exposure, (middle - margin) / exposure, (middle + margin) / exposure)
