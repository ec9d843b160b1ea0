"""The alerter: turns scores and signals into findings, and takes back what no longer holds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from msgspec import structs

from txhound.alerts.dispatch import SentRevisions
from txhound.alerts.finding import Finding, RevisionCause, Signal
from txhound.alerts.incident import Incident, stands
from txhound.alerts.incident_store import IncidentStore
from txhound.alerts.inputs import Ancestry, ScoredBatch
from txhound.alerts.model_signals import ModelSignaller, SignalSuppressor
from txhound.alerts.signal import RuleSignal
from txhound.chain.networks import Chain
from txhound.labels.index import LabelIndex
from txhound.labels.label import Label
from txhound.models.bundle import Bundle
from txhound.models.manifest import Manifest
from txhound.settings import Settings
from txhound.state.store import OWN, RollbackLimit, StoreGroup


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
        self._casebook = IncidentStore(chain, capacity, self._limit)
        self._dispatch = SentRevisions(capacity)
        stores = {
            RollbackLimit.STORED_AS: self._limit,
            "wallets": self.wallets,
            "tokens": self.tokens,
            **self._casebook.stores,
            OWN: self._dispatch,
            "roster": self.label_index,
        }
        super().__init__(stores)

    @property
    def manifest(self) -> Manifest:
        """That of the bundle in use."""
        return self.flagger.manifest

    def use(self, bundle: Bundle) -> None:
        """The bundle that the scores from now on are from."""
        self.flagger = ModelSignaller(self._chain, bundle)

    def process(
        self, scored: ScoredBatch, last_block: int, *, final: bool = False
    ) -> list[Finding]:
        """Take the signals and scores up to `last_block`, and return the revisions that they cause.

        Within a block, each group of rule signals is filed as one, then each wallet, then each
        token. `final` blocks cannot be undone.
        """
        self._limit.advance(last_block, final=final)
        by_models = self.flagger.wallets(scored.suspects, scored.suspect_scores, self.wallets)
        if scored.flagged_tokens:
            by_models += self.flagger.contracts(scored.flagged_tokens, self.tokens)
        groups: list[Sequence[Signal]] = list(scored.rules.signals)
        ancestry = Ancestry(scored.rules.ancestors, self.label_index)
        for signal in by_models:
            ancestors = ancestry.of(signal.suspect, signal.block_number, signal.block_timestamp)
            groups.append([replace(signal, ancestors=ancestors)])
        groups.sort(key=lambda signals: signals[0].block_number)
        return [finding for signals in groups for finding in self._file(signals)]

    def relabel(self, labels: Iterable[Label]) -> list[Finding]:
        """Closes or updates what accuses an address that is now cleared, or is so no longer."""
        news = self.label_index.news_among(labels)
        incidents = self._casebook.accusing(sorted({label.address for label in news}))
        earlier = list(map(self._finding, incidents))
        self.label_index.update(news)
        findings = []
        for before, now in zip(earlier, map(self._finding, incidents), strict=True):
            if now and now != before:
                findings += self._dispatch.issue(now, RevisionCause.RELABELLED)
            elif before and not now:
                findings += self._dispatch.issue(before, RevisionCause.CLEARED)
        return findings

    def settle(self) -> list[Finding]:
        """After a rollback and the blocks that replace it: takes back what no longer holds."""
        findings = []
        for uid, packed in sorted(self._dispatch.in_doubt.items()):
            told, incident = Incident.unpacked(packed), self._casebook.get(uid)
            now = incident and self._finding(incident)
            if now and (now != self._finding(told) or not self._dispatch.is_open(uid)):
                findings += self._dispatch.issue(now, RevisionCause.RESTATED)
            elif not now and (before := self._as_told(told)):
                heir = self._casebook.heir(uid)
                cause = RevisionCause.MERGED if heir else RevisionCause.ORPHANED
                findings += self._dispatch.issue(before, cause, heir)
        self._dispatch.in_doubt.clear()
        return findings

    def findings_on(self, suspect: str) -> list[Finding]:
        """The open ones that accuse it. Their revisions are not filled in."""
        findings = map(self._finding, self._casebook.accusing([suspect]))
        return [finding for finding in findings if finding and suspect in finding.suspects]

    def rollback(self, block: int) -> None:
        """Undo the later blocks. Their findings are in doubt until `settle` is called."""
        undone = self._casebook.incidents.changed_after(block)
        super().rollback(block)
        self._dispatch.in_doubt = undone | self._dispatch.in_doubt

    def _file(self, leads: Sequence[Signal]) -> list[Finding]:
        block, seconds = leads[0].block_number, leads[0].block_timestamp
        leads = [signal for signal in leads if stands(signal, self.label_index, seconds)]
        filing = self._casebook.gather(leads, self.flagger.manifest.version)
        findings = []
        for grown in filing.grown.values():
            incident = grown.trimmed()
            if finding := self._finding(incident):
                findings += self._dispatch.issue(finding, RevisionCause.RAISED)
                if incident.alerted_block is None:
                    incident = structs.replace(incident, alerted_block=block)
            elif causes := [it for it in incident.rule_signals if it.withdraws and it in leads]:
                findings += self._withdraw(incident.uid, causes)
            self._casebook.keep(incident, block)
        for uid, absorbed in filing.absorbed.items():
            if before := self._finding(absorbed):
                findings += self._dispatch.issue(
                    before, RevisionCause.MERGED, self._casebook.heir(uid)
                )
        return findings

    def _withdraw(self, uid: str, causes: Sequence[RuleSignal]) -> list[Finding]:
        told = self._casebook.get(uid)
        if not (before := told and self._finding(told)):
            return []
        closure = replace(before, rule_signals=(*before.rule_signals, *causes))
        return self._dispatch.issue(closure, RevisionCause.WITHDRAWN)

    def _finding(self, incident: Incident) -> Finding | None:
        return incident.finding(self._chain, self.label_index)

    def _as_told(self, incident: Incident) -> Finding | None:
        """Its suspects may have been cleared since, while it was in doubt."""
        return self._finding(incident) or incident.finding(self._chain, LabelIndex(self._chain))
