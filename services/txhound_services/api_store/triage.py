"""Where a finding stands in the queue, as a function of its latest alert and all its actions.

The order in which those two arrive does not matter, so a rebuilt store gives the same queue.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from txhound_services.kafka.actions import Action, ActionKind


class Status(StrEnum):
    """An analyst resolves a finding. The stream closes one: for a reorg, a label or a merge."""

    NEW = "new"
    ACKNOWLEDGED = "acknowledged"
    RESOLVED = "resolved"
    CLOSED = "closed"


OPEN = Status.NEW, Status.ACKNOWLEDGED


@dataclass(frozen=True)
class Triage:
    """A finding's status and assignee, and the resolution that no analyst has taken back."""

    status: Status
    assignee: str
    resolution: Action | None

    @property
    def verdict(self) -> bool | None:
        return self.resolution.verdict if self.resolution else None


def in_order(actions: Iterable[Action]) -> list[Action]:
    return sorted(actions, key=lambda action: (action.number, action.at_ms, action.id))


def triage_of(history: Iterable[Action], digest: str, *, is_closed: bool) -> Triage:
    """Apply a sorted history. A notable revision makes a resolved finding new again."""
    status, assignee, resolution = Status.NEW, "", None
    for action in history:
        match action.kind:
            case ActionKind.ACKNOWLEDGE:
                status = Status.ACKNOWLEDGED
            case ActionKind.ASSIGN:
                assignee = action.assignee
            case ActionKind.RESOLVE:
                status, resolution = Status.RESOLVED, action
            case ActionKind.REOPEN:
                status, resolution = Status.ACKNOWLEDGED, None
    if is_closed:
        status = Status.RESOLVED if status is Status.RESOLVED else Status.CLOSED
    elif resolution and status is Status.RESOLVED and resolution.finding.digest != digest:
        status = Status.NEW
    return Triage(status, assignee, resolution)
