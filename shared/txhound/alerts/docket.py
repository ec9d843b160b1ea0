"""One detector's findings: which are news, their revisions, and what a reorg takes back."""

from dataclasses import replace

from txhound.alerts.finding import Finding
from txhound.alerts.ledger import Ledger, Raised
from txhound.alerts.retractions import Retractions
from txhound.stages import State

WORSE_FACTOR = 10
"""A finding is updated when the odds of fraud, or what is at stake, have grown by this factor."""


class Docket:
    def __init__(self, capacity: int) -> None:
        self.ledger = Ledger(capacity)
        self._retractions = Retractions(capacity)

    def admit(self, suspect: bytes, block: int, score: float, stake: float) -> Raised | None:
        """None if that says nothing new. Otherwise it is to be given to `issue`."""
        before = self.ledger.get(suspect)
        now = Raised(1 if before is None else before.revision + 1, block, score, stake)
        if before and not _is_worse(now, before):
            return None
        self.ledger.put(suspect, now)
        return now

    def issue(self, suspect: bytes, raised: Raised, draft: Finding) -> Finding:
        finding = replace(draft, revision=raised.revision)
        raised.keep(finding)
        return self._retractions.renumbered(suspect, finding)

    def rollback(self, block: int) -> None:
        self._retractions.doubt(self.ledger.undo_after(block))

    def settle(self) -> list[Finding]:
        return self._retractions.settle(self.ledger)

    def snapshot(self) -> State:
        return {**self.ledger.snapshot(), **self._retractions.snapshot()}

    def restore(self, state: State) -> None:
        self.ledger.restore(state)
        self._retractions.restore(state)


def _is_worse(now: Raised, before: Raised) -> bool:
    if now.score < before.score:
        return False
    # Odds are compared cross-multiplied, since a score can be exactly 1.
    surer = now.score * (1 - before.score) > WORSE_FACTOR * before.score * (1 - now.score)
    return surer or now.received > WORSE_FACTOR * before.received
