"""Drift: the population stability index of a bundle's recent scores against its first ones."""

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

# Even in logit, since most scores crowd at 0 and the ones that matter at 1.
_EDGES = 1 / (1 + np.exp(-np.arange(-6, 7, 1.5)))


class Drift(Struct):
    bundle: str = ""
    reference: list[int] | None = None
    window: list[int] = field(default_factory=lambda: [0] * (len(_EDGES) + 1))
    psi: float = 0
    """Of the last full window."""

    def add(self, scores: NDArray[np.float64], window_scores: int) -> None:
        counts = np.bincount(np.searchsorted(_EDGES, scores), minlength=len(self.window))
        self.window = (counts + self.window).tolist()
        if sum(self.window) >= window_scores:
            self.reference = self.reference or self.window
            then, now = _shares(self.reference), _shares(self.window)
            self.psi = float((now - then) @ np.log(now / then))
            self.window = [0] * len(self.window)


def _shares(counts: list[int]) -> NDArray[np.float64]:
    """Half a count in each bin keeps an empty one from giving infinity."""
    smoothed = np.array(counts, np.float64) + 0.5
    return np.asarray(smoothed / smoothed.sum())
