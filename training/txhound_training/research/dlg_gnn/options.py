"""The options of a comparison of token models. The command line imports this: no torch here."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

PASSES = 8


class LossName(StrEnum):
    """The values of `--loss`."""

    BCE = "bce"
    FOCAL = "focal"


@dataclass(frozen=True)
class StudyOptions:
    """What `evaluate` was asked for."""

    seed: int = 0
    steps: int | None = None
    """Batches for each fit of DLG-GNN. None: enough for PASSES over the training tokens."""
    loss: LossName = LossName.BCE
    device: str = "cpu"
    """The device, as torch names it."""
    model: Path | None = None
    """A bundle to test as well, on the holdout."""
