"""What one model last flagged each suspect for, so that it is not said again."""

from typing import NamedTuple

from txhound.labels.roster import Roster
from txhound.memory import Memory

WORSE_FACTOR = 10
"""A flag is renewed when the odds of fraud, or what is at stake, have grown by this factor."""


class Raised(NamedTuple):
    block: int
    seconds: int
    score: float
    stake: float
    """A wallet's takings, or the number of addresses that a token has reached."""

    def in_words(self) -> str:
        return f"It was last flagged at block {self.block}, with a score of {self.score:.4f}."


class Docket(Memory[bytes, Raised]):
    def __init__(self, roster: Roster, capacity: int) -> None:
        super().__init__(bytes, Raised, capacity)
        self._roster = roster

    def admit(self, suspect: bytes, now: Raised) -> bool:
        """Whether that is news. It is, once a suppression that closed the last flag has expired."""
        before, is_cleared = self.get(suspect), self._roster.is_cleared
        if is_cleared(suspect, now.seconds):
            return False
        if before and not _is_worse(now, before) and not is_cleared(suspect, before.seconds):
            return False
        self.put(suspect, now, now.block)
        return True


def _is_worse(now: Raised, before: Raised) -> bool:
    if now.score < before.score:
        return False
    # Odds are compared cross-multiplied, since a score can be exactly 1.
    surer = now.score * (1 - before.score) > WORSE_FACTOR * before.score * (1 - now.score)
    return surer or now.stake > WORSE_FACTOR * before.stake
