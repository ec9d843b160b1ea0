"""How the retraining of one kind of model ended."""

from dataclasses import dataclass, field

from txhound.bundles.bundle import Bundle
from txhound_training.trainer.gate import Figures
from txhound_training.trainer.job import Outcome


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str
    candidate: Bundle | None = None
    """The current bundle with this kind's new models, if any were trained."""
    figures: Figures = field(default_factory=dict)

    @property
    def winner(self) -> Bundle | None:
        return self.candidate if self.outcome is Outcome.PUBLISHED else None
