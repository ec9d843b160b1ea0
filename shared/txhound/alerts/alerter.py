"""The alerter: turns signals and scores into findings, and closes those that no longer hold."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from msgspec import structs

from txhound.alerts.finding import Finding, RevisionCause, Signal
from txhound.alerts.incident import Incident, still_applies
from txhound.alerts.incident_store import IncidentStore
from txhound.alerts.inputs import Ancestry, ScoredBatch
from txhound.alerts.model_signals import ModelSignalBuilder, SignalSuppressor
from txhound.alerts.signal import RuleSignal
from txhound.chain.networks import Chain
from txhound.labels.index import LabelIndex
from txhound.labels.label import Label
from txhound.models.bundle import Bundle
from txhound.settings import Settings
from txhound.state.store import OWN, RollbackLimit, State, Store, StoreGroup, pack, unpack


class SentRevisions(Store):
    """What consumers have been sent of each finding. A reorg cannot unsend it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._sent: dict[str, tuple[int, bool]] = {}
        """Each finding's last revision, and whether that left it open. The latest is last."""
        self.in_doubt: dict[str, bytes] = {}
        """Packed incidents, as they were before a reorg took signals from them.

        Most transactions of an orphaned block are in the blocks that replace it. So a finding is
        first only in doubt, and is closed if those blocks do not raise it again.
        """

    def is_open(self, uid: str) -> bool:
        return uid in self._sent and self._sent[uid][1]

    def issue(
        self, finding: Finding, cause: RevisionCause, merged_into: str | None = None
    ) -> list[Finding]:
        """Number and return the finding's next revision, or nothing to close what is not open."""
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
        """Do nothing: see `Alerter.settle` for how a reorg reaches consumers."""


class Alerter(StoreGroup):
    """The last stage: joins signals into incidents, and issues each revision of their findings."""

    def __init__(
        self, chain: Chain, bundle: Bundle, settings: Settings, *, undo_blocks: int = 0
    ) -> None:
        self._chain = chain
        self.label_index = LabelIndex(chain, allow=settings.allow, watch=settings.watch)
        """Change it only through `relabel`."""
        self.use(bundle)
        self._limit, capacity = RollbackLimit(undo_blocks), settings.max_findings
        self.wallets = SignalSuppressor(self.label_index, capacity, self._limit)
        self.tokens = SignalSuppressor(self.label_index, capacity, self._limit)
        self._incidents = IncidentStore(chain, capacity, self._limit)
        self._sent = SentRevisions(capacity)
        stores = {
            RollbackLimit.STORED_AS: self._limit,
            "wallets": self.wallets,
            "tokens": self.tokens,
            **self._incidents.stores,
            OWN: self._sent,
            "roster": self.label_index,
        }
        super().__init__(stores)

    def use(self, bundle: Bundle) -> None:
        """Switch to the bundle that the scores from now on are from."""
        self.manifest = bundle.manifest
        self._builder = ModelSignalBuilder(self._chain, bundle)

    def process(
        self, scored: ScoredBatch, last_block: int, *, final: bool = False
    ) -> list[Finding]:
        """Take the signals and scores up to `last_block`, and return the revisions that they cause.

        Within a block, each group of rule signals is added as one, then each wallet, then each
        token. `final` blocks cannot be undone.
        """
        self._limit.advance(last_block, final=final)
        by_models = self._builder.for_wallets(scored.suspects, scored.suspect_scores, self.wallets)
        if scored.flagged_tokens:
            by_models += self._builder.for_tokens(scored.flagged_tokens, self.tokens)
        groups: list[Sequence[Signal]] = list(scored.rules.signals)
        ancestry = Ancestry(scored.rules.ancestors, self.label_index)
        for signal in by_models:
            ancestors = ancestry.of(signal.suspect, signal.block_number, signal.block_timestamp)
            groups.append([replace(signal, ancestors=ancestors)])
        groups.sort(key=lambda signals: signals[0].block_number)
        return [finding for signals in groups for finding in self._add(signals)]

    def relabel(self, labels: Iterable[Label]) -> list[Finding]:
        """Apply labels, and revise the findings whose suspects they clear or no longer clear."""
        changed = self.label_index.news_among(labels)
        incidents = self._incidents.accusing(sorted({label.address for label in changed}))
        earlier = list(map(self._finding, incidents))
        self.label_index.update(changed)
        findings = []
        for before, now in zip(earlier, map(self._finding, incidents), strict=True):
            if now and now != before:
                findings += self._sent.issue(now, RevisionCause.RELABELLED)
            elif before and not now:
                findings += self._sent.issue(before, RevisionCause.CLEARED)
        return findings

    def rollback(self, block: int) -> None:
        """Undo the later blocks. Their findings are in doubt until `settle` is called."""
        undone = self._incidents.packed.changed_after(block)
        super().rollback(block)
        self._sent.in_doubt = undone | self._sent.in_doubt

    def settle(self) -> list[Finding]:
        """Restate or close what is in doubt. Call after the blocks that replace a reorg's."""
        findings = []
        for uid, packed in sorted(self._sent.in_doubt.items()):
            as_sent, incident = Incident.unpacked(packed), self._incidents.get(uid)
            now = incident and self._finding(incident)
            if now and (now != self._finding(as_sent) or not self._sent.is_open(uid)):
                findings += self._sent.issue(now, RevisionCause.RESTATED)
            elif not now and (before := self._finding_even_if_cleared(as_sent)):
                merged_into = self._incidents.merged_into(uid)
                cause = RevisionCause.MERGED if merged_into else RevisionCause.ORPHANED
                findings += self._sent.issue(before, cause, merged_into)
        self._sent.in_doubt.clear()
        return findings

    def findings_on(self, suspect: str) -> list[Finding]:
        """Return the open findings that accuse an address. Their revisions are not filled in."""
        findings = map(self._finding, self._incidents.accusing([suspect]))
        return [finding for finding in findings if finding and suspect in finding.suspects]

    def _add(self, signals: Sequence[Signal]) -> list[Finding]:
        """Add signals of one block to their incidents, and revise each incident's finding once."""
        block, seconds = signals[0].block_number, signals[0].block_timestamp
        signals = [signal for signal in signals if still_applies(signal, self.label_index, seconds)]
        changes = self._incidents.correlate(signals, self.manifest.version)
        findings = []
        for grown in changes.grown.values():
            incident = grown.trimmed()
            if finding := self._finding(incident):
                findings += self._sent.issue(finding, RevisionCause.RAISED)
                if incident.alerted_block is None:
                    incident = structs.replace(incident, alerted_block=block)
            elif withdrawals := [s for s in incident.rule_signals if s.withdraws and s in signals]:
                findings += self._withdraw(incident.uid, withdrawals)
            self._incidents.put(incident, block)
        for uid, absorbed in changes.absorbed.items():
            if before := self._finding(absorbed):
                merged_into = self._incidents.merged_into(uid)
                findings += self._sent.issue(before, RevisionCause.MERGED, merged_into)
        return findings

    def _withdraw(self, uid: str, withdrawals: Sequence[RuleSignal]) -> list[Finding]:
        as_sent = self._incidents.get(uid)
        if not (before := as_sent and self._finding(as_sent)):
            return []
        closure = replace(before, rule_signals=(*before.rule_signals, *withdrawals))
        return self._sent.issue(closure, RevisionCause.WITHDRAWN)

    def _finding(self, incident: Incident) -> Finding | None:
        return incident.finding(self._chain, self.label_index)

    def _finding_even_if_cleared(self, incident: Incident) -> Finding | None:
        """Its suspects may have been cleared while it was in doubt, and it must still be closed."""
        return self._finding(incident) or incident.finding(self._chain, LabelIndex(self._chain))
