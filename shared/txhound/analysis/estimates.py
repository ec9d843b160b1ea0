"""Figures with 95% intervals."""

import math
from dataclasses import dataclass

Z = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def proportion(count: int, total: int) -> Estimate | None:
    """With Wilson's interval, which still has a width at 0 and at 1."""
    if total == 0:
        return None
    middle, reach = count + Z**2 / 2, Z * math.sqrt(count * (total - count) / total + Z**2 / 4)
    low, high = ((middle + side * reach) / (total + Z**2) for side in (-1, 1))
    return Estimate(count / total, low if count else 0.0, high if count < total else 1.0)


def rate(count: int, exposure: float) -> Estimate:
    """With the score interval of a Poisson count. Events that come in bursts vary more."""
    middle, reach = count + Z**2 / 2, Z * math.sqrt(count + Z**2 / 4)
    return Estimate(count / exposure, (middle - reach) / exposure, (middle + reach) / exposure)
