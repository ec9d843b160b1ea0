import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from txhound.models.drift import SCORE_EDGES, binned, psi


class Drift(Struct):
    """The population stability index (PSI) of a bundle's recent scores against its first ones."""

    bundle: str = ""
    reference: list[int] | None = None
    window: list[int] = field(default_factory=lambda: [0] * (len(SCORE_EDGES) + 1))
    psi: float = 0
    """The index of the last full window."""

    def add(self, scores: NDArray[np.float64], window_scores: int) -> None:
        """Count scores into the window, and update the index once it holds `window_scores`."""
        self.window = (binned(scores, SCORE_EDGES) + self.window).tolist()
        if sum(self.window) >= window_scores:
            self.reference = self.reference or self.window
            self.psi = psi(self.reference, self.window)
            self.window = [0] * len(self.window)
