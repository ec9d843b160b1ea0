"""The settings of a comparison."""

from dataclasses import dataclass
from enum import StrEnum


class Scaling(StrEnum):
    """How features and amounts are brought to between 0 and 1."""

    MIN_MAX = "min-max"
    LOG = "log"
    """Min-max, after taking logarithms."""
    QUANTILE = "quantile"


@dataclass(frozen=True)
class Preset:
    """The hyperparameters of every pipeline."""

    # The paper's.
    scaling: Scaling = Scaling.MIN_MAX
    tree_depth: int = 6
    early_stopping_rounds: int = 30
    validation_share: float = 0.2
    hidden: int = 16
    embedding_width: int = 32
    dropout: float = 0.3
    epochs: int = 1000
    learning_rate: float = 0.01
    weight_decay: float = 5e-4
    ppo_steps: int = 25_000
    gan_noise: int = 16
    gan_hidden: int = 32

    # Ours, where it names none.
    most_tree_rounds: int = 1000
    rollout_steps: int = 2500
    gan_steps: int = 1500
    synthetic_share: float = 0.25
    """GAN samples in the hybrid's game, for each real fraud wallet."""


PAPER = Preset()
