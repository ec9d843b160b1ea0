from dataclasses import dataclass, field

from txhound.models.bundle import Bundle
from txhound_training.retraining.gate import Figures
from txhound_training.retraining.job import RetrainingOutcome


@dataclass(frozen=True)
class Verdict:
    """How the retraining of one kind of model ended."""

    outcome: RetrainingOutcome
    reason: str
    candidate: Bundle | None = None
    """The current bundle with this kind's new models, if any were trained."""
    figures: Figures = field(default_factory=dict)

    @property
    def winner(self) -> Bundle | None:
        return self.candidate if self.outcome is RetrainingOutcome.PUBLISHED else None
