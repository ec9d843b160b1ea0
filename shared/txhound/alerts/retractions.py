"""What a reorg does to findings that were already sent.

Most transactions of an orphaned block are in the blocks that replace it. So a finding is first
only in doubt, and is closed if those blocks do not raise it again.
"""

from dataclasses import replace

from txhound.alerts.finding import Finding, Turn
from txhound.alerts.ledger import Ledger, Raised, load_entries, save_entries
from txhound.stages import State, pack, unpack


class Retractions:
    """Is never rolled back, since what consumers have read cannot be."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._in_doubt: dict[bytes, Raised] = {}
        self._last_sent: dict[bytes, int] = {}
        """Only for suspects that a reorg touched: their revisions run ahead of the ledger's."""

    def doubt(self, undone: dict[bytes, Raised]) -> None:
        for suspect, raised in undone.items():
            self._in_doubt.setdefault(suspect, raised)
            self._last_sent.setdefault(suspect, raised.revision)

    def renumbered(self, suspect: bytes, finding: Finding) -> Finding:
        if suspect not in self._last_sent:
            return finding
        was_closed = self._in_doubt.pop(suspect, None) is None and finding.revision == 1
        return self._next(suspect, finding, Turn.REOPENED if was_closed else Turn.RAISED)

    def settle(self, ledger: Ledger) -> list[Finding]:
        """Call when the blocks that replace the orphaned ones have been processed."""
        findings = []
        for suspect, orphaned in sorted(self._in_doubt.items()):
            standing = ledger.get(suspect)
            if standing is None:
                finding, turn = orphaned.finding(), Turn.ORPHANED
            else:
                finding, turn = standing.finding() or _cut_back(orphaned, standing), Turn.RESTATED
            if finding:
                findings.append(self._next(suspect, finding, turn))
        self._in_doubt.clear()
        while len(self._last_sent) > self._capacity:
            del self._last_sent[next(iter(self._last_sent))]
        return findings

    def snapshot(self) -> State:
        return {
            **save_entries("in_doubt", self._in_doubt.items()),
            "last_sent": pack(self._last_sent),
        }

    def restore(self, state: State) -> None:
        self._in_doubt = dict(load_entries("in_doubt", state))
        self._last_sent = unpack(state["last_sent"], dict[bytes, int])

    def _next(self, suspect: bytes, finding: Finding, turn: Turn) -> Finding:
        self._last_sent[suspect] = revision = self._last_sent.pop(suspect) + 1
        return replace(finding, revision=revision, turn=turn)


def _cut_back(orphaned: Raised, standing: Raised) -> Finding | None:
    """The nearest thing to the standing revision, where its text was not kept."""
    finding = orphaned.finding()
    if finding is None:
        return None
    kept = (n for n in finding.neighbours if n.largest_transfer.block_number <= standing.block)
    caveat = "Its reasons and totals may still count the removed blocks."
    return replace(
        finding,
        score=standing.score,
        block_number=standing.block,
        neighbours=tuple(kept),
        caveat=f"{finding.caveat or ''} {caveat}".lstrip(),
    )
