"""The population stability index (PSI) of two histograms with the same bins."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# Even in logit, since most scores crowd at 0 and the ones that matter at 1.
SCORE_EDGES: tuple[float, ...] = tuple((1 / (1 + np.exp(-np.arange(-6, 7, 1.5)))).tolist())


def binned(values: NDArray[np.floating], edges: Sequence[float]) -> NDArray[np.intp]:
    """How many are up to and including each edge, and above the last."""
    return np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)


def psi(then: Sequence[int], now: Sequence[int]) -> float:
    before, after = _shares(then), _shares(now)
    return float((after - before) @ np.log(after / before))


def _shares(counts: Sequence[int]) -> NDArray[np.float64]:
    """Half a count in each bin keeps an empty one from giving infinity."""
    smoothed = np.array(counts, np.float64) + 0.5
    return np.asarray(smoothed / smoothed.sum())
