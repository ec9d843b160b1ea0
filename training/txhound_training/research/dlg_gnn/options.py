"""The choices that a comparison of contract models is given. Importing it loads no torch."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

PASSES = 8


class LossName(StrEnum):
    BCE = "bce"
    FOCAL = "focal"


@dataclass(frozen=True)
class StudyOptions:
    seed: int = 0
    steps: int | None = None
    """Batches for each fit of DLG-GNN. None: enough for PASSES over the training tokens."""
    loss: LossName = LossName.BCE
    device: str = "cpu"
    """As torch names it."""
    model: Path | None = None
    """A bundle to test as well, on the holdout."""
