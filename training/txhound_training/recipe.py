"""The choices that a training run is given."""

from dataclasses import dataclass

ATTACK_STEPS = 150_000
"""For the fresh fraudster that a finished bundle is measured against."""


@dataclass(frozen=True)
class Recipe:
    seed: int = 0
    tree_rounds: int = 500
    gcn_steps: int = 2000
    false_positive_budget: float = 0.0175
    """The share of any folder's benign wallets that may ever be flagged."""
    least_received: float = 0.5
    """Coins. A wallet that has taken in less raises no alert, whatever its score."""
    self_play_rounds: int = 6
    """Each adds a fraudster to the pool. With 0, nothing is hardened."""
    fraudster_steps: int = 40_000
    detector_steps: int = 200_000
    gan_steps: int = 1000


@dataclass(frozen=True)
class ContractRecipe:
    seed: int = 0
    trees: int = 120
    dlg_steps: int = 200
    precision: float = 0.8
    """The share of the tokens ever flagged, out of fold, that must be labelled fraud."""
