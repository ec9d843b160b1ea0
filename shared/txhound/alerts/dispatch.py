"""What consumers have been told of each finding. It is never rolled back, as they cannot be."""

from dataclasses import replace

from txhound.alerts.finding import Finding, RevisionCause
from txhound.state.store import State, Store, pack, unpack


class SentRevisions(Store):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._sent: dict[str, tuple[int, bool]] = {}
        """The last revision, and whether it left the finding open. The latest is last."""
        self.in_doubt: dict[str, bytes] = {}
        """Incidents as they were before a reorg took something from them.

        Most transactions of an orphaned block are in the blocks that replace it. So a finding is
        first only in doubt, and is closed if those blocks do not raise it again.
        """

    def is_open(self, uid: str) -> bool:
        return uid in self._sent and self._sent[uid][1]

    def issue(
        self, finding: Finding, cause: RevisionCause, merged_into: str | None = None
    ) -> list[Finding]:
        """The next revision. There is none for a closure of what is not open."""
        uid = finding.uid
        if cause.closes and not self.is_open(uid):
            return []
        revision, was_open = self._sent.pop(uid, (0, True))
        self._sent[uid] = revision + 1, not cause.closes
        self.in_doubt.pop(uid, None)
        if len(self._sent) > 2 * self._capacity:
            self._sent = dict(list(self._sent.items())[-self._capacity :])
        cause = cause if was_open else RevisionCause.REOPENED
        return [replace(finding, revision=revision + 1, cause=cause, merged_into=merged_into)]

    def checkpoint(self) -> State:
        return {"sent": pack(self._sent), "doubts": pack(self.in_doubt)}

    def restore(self, state: State) -> None:
        self._sent = unpack(state["sent"], dict[str, tuple[int, bool]])
        self.in_doubt = unpack(state["doubts"], dict[str, bytes])

    def rollback(self, block: int) -> None:
        """Do nothing, since what was sent cannot be unsent."""
