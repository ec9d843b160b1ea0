"""The alerter: turns signals and scores into findings, and closes those that no longer hold."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace

from msgspec import Struct, structs

from txhound.alerts.finding import Finding, RevisionCause, Signal
from txhound.alerts.incident import KEPT_SIGNALS, Incident, is_urgent, still_applies
from txhound.alerts.incident_store import IncidentStore
from txhound.alerts.inputs import Ancestry, ScoredBatch
from txhound.alerts.model_signals import ModelSignalBuilder, SignalSuppressor
from txhound.alerts.severity import Severity
from txhound.alerts.signal import RuleSignal
from txhound.chain.addresses import from_hex
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.networks import Chain
from txhound.labels.index import LabelIndex
from txhound.labels.label import Label
from txhound.labels.watch import label_index_of
from txhound.models.bundle import Bundle
from txhound.settings import Settings
from txhound.state.clock import times_at
from txhound.state.map import UndoableMap
from txhound.state.storage import Storage
from txhound.state.store import (
    ALERTER_PREFIX,
    OWN,
    RollbackLimit,
    State,
    Store,
    StoreGroup,
    pack,
    unpack,
)

# A finding's growth waits this many times `gather_seconds` for each signal that it carries.
_WAIT_FACTORS = {Severity.LOW: 10, Severity.MEDIUM: 2, Severity.HIGH: 1, Severity.CRITICAL: 1}
# With this many signals, growth that names no new suspect may wait half of the finding's age.
_ROUTINE_SIGNALS, _MAX_ROUTINE_WAIT_SECONDS = 10, 30 * DAY_SECONDS

_END_OF_TIME = 2**62


class _LastRevision(Struct, frozen=True):
    number: int
    is_open: bool


class SentRevisions(Store):
    """What consumers have been sent of each finding. A reorg cannot unsend it."""

    def __init__(self, storage: Storage, capacity: int) -> None:
        self.last = UndoableMap(
            storage, "revisions", str, _LastRevision, capacity=capacity, limit=None
        )
        self.in_doubt: dict[str, bytes] = {}
        """Packed incidents, as they were before a reorg took signals from them.

        Most transactions of an orphaned block are in the blocks that replace it. So a finding is
        first only in doubt, and is closed if those blocks do not raise it again.
        """

    def is_open(self, uid: str) -> bool:
        return bool((last := self.last.get(uid)) and last.is_open)

    def issue(
        self, finding: Finding, cause: RevisionCause, merged_into: str | None = None
    ) -> list[Finding]:
        """Number and return the finding's next revision, or nothing to close what is not open."""
        uid = finding.uid
        if cause.closes and not self.is_open(uid):
            return []
        last = self.last.get(uid) or _LastRevision(0, is_open=True)
        self.last.put(uid, _LastRevision(last.number + 1, not cause.closes), finding.block_number)
        self.in_doubt.pop(uid, None)
        cause = cause if last.is_open else RevisionCause.REOPENED
        return [replace(finding, revision=last.number + 1, cause=cause, merged_into=merged_into)]

    def checkpoint(self) -> State:
        return {"doubts": pack(self.in_doubt)}

    def restore(self, state: State) -> None:
        self.in_doubt = unpack(state["doubts"], dict[str, bytes])

    def rollback(self, block: int) -> None:
        """Do nothing: see `Alerter.settle` for how a reorg reaches consumers."""


class Alerter(StoreGroup):
    """The last stage: joins signals into incidents, and issues each revision of their findings.

    News is sent at once. Other growth that follows a revision closely is *gathered*, and is sent
    when the chain's clock has moved on, or when no more would fit in the finding.
    """

    def __init__(
        self, chain: Chain, bundle: Bundle, settings: Settings, *, undo_blocks: int = 0
    ) -> None:
        self._chain, self._internals = chain, settings.model_internals
        self.label_index = label_index_of(chain, settings)
        """Change it only through `relabel`."""
        self.use(bundle)
        self._limit, capacity = RollbackLimit(undo_blocks), settings.max_findings
        self.storage = storage = Storage.of(settings, undo_blocks=undo_blocks)
        self.storages = {ALERTER_PREFIX: storage}
        self._gather_seconds = settings.gather_seconds
        self.wallets, self.tokens = (
            SignalSuppressor(storage, name, self.label_index, capacity=capacity, limit=self._limit)
            for name in ("wallets", "tokens")
        )
        self._incidents = IncidentStore(chain, storage, capacity, self._limit)
        self._sent = SentRevisions(storage, capacity)
        self.gathering = UndoableMap(
            storage, "gathering", str, int, capacity=capacity, limit=self._limit
        )
        """The time at which each finding that has gathered growth is due."""
        self._due: list[tuple[int, str]] | None = None
        """Those times as a heap, with some that no longer hold. None until it is next needed."""
        stores = {
            RollbackLimit.STORED_AS: self._limit,
            "storage": storage,
            "wallets": self.wallets,
            "tokens": self.tokens,
            **self._incidents.stores,
            "gathering": self.gathering,
            "revisions": self._sent.last,
            OWN: self._sent,
            "roster": self.label_index,
        }
        super().__init__(stores)

    def use(self, bundle: Bundle) -> None:
        """Switch to the bundle that the scores from now on are from."""
        self.manifest = bundle.manifest
        self._builder = ModelSignalBuilder(self._chain, bundle, with_internals=self._internals)

    def process(
        self, scored: ScoredBatch, last_block: int, *, final: bool = False
    ) -> list[Finding]:
        """Take the signals and scores up to `last_block`, and return the revisions that they cause.

        Within a block, each group of rule signals is added as one, then each wallet, then each
        token. `final` blocks cannot be undone.
        """
        self._limit.advance(last_block, final=final)
        by_models = self._builder.for_wallets(
            scored.suspects, scored.suspect_scores, self.wallets, scored.rules.coin_dollars_at
        )
        if scored.flagged_tokens:
            by_models += self._builder.for_tokens(scored.flagged_tokens, self.tokens)
        # A scorer of an earlier txhound passes candidates on unjudged.
        groups: list[Sequence[Signal]] = [it for it in scored.rules.signals if it[0].code is None]
        ancestry = Ancestry(scored.rules.ancestors, self.label_index)
        for signal in by_models:
            ancestors = ancestry.of(signal.suspect, signal.block_number, signal.block_timestamp)
            price = scored.rules.coin_dollars_at(signal.block_number)
            groups.append([replace(signal, ancestors=ancestors, coin_dollars=price)])
        groups.sort(key=lambda signals: signals[0].block_number)
        ticks, findings = scored.rules.ticks, []
        for signals in groups:
            # Batches from an earlier feature service have no ticks, so nothing of theirs can wait.
            now = int(times_at(ticks, signals[0].block_number)) if len(ticks) else None
            findings += self._send_due(now or 0, signals[0].block_number)
            findings += self._add(signals, now)
        if len(ticks):
            findings += self._send_due(int(ticks["time"][-1]), int(ticks["block"][-1]))
            self.storage.clock.follow(ticks, final=final)
        self.storage.tidy()
        return findings

    def flush(self) -> list[Finding]:
        """Send all gathered growth now. Call it when no more blocks will follow."""
        return self._send_due(_END_OF_TIME, self.storage.clock.last_block)

    def relabel(self, labels: Iterable[Label]) -> list[Finding]:
        """Apply labels, and revise the findings whose suspects they clear or no longer clear."""
        changed = self.label_index.news_among(labels)
        incidents = self._incidents.accusing(sorted({label.address for label in changed}))
        earlier = list(map(self._finding, incidents))
        self.label_index.update(changed)
        findings, fresh = [], set(changed)
        for before, now in zip(earlier, map(self._finding, incidents), strict=True):
            if now and now != before:
                findings += self._sent.issue(now, RevisionCause.RELABELLED)
            elif before and not now:
                decisions = (self.label_index.decision(from_hex(it)) for it in before.suspects)
                decision = next((it for it in decisions if it in fresh), None)
                findings += self._sent.issue(
                    replace(before, decision=decision), RevisionCause.CLEARED
                )
        return findings

    def rollback(self, block: int) -> None:
        """Undo the later blocks. Their findings are in doubt until `settle` is called."""
        undone = self._incidents.packed.changed_after(block)
        super().rollback(block)
        self._due = None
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

    def findings_on(self, address: str) -> list[Finding]:
        """Return the open findings that name an address, in any role, the most severe first.

        It reads every incident. The findings' revisions are not filled in.
        """
        findings = map(self._finding, self._incidents.naming(address))
        naming = [finding for finding in findings if finding and address in finding.parties]
        return sorted(naming, key=lambda finding: -finding.severity)

    def _add(self, signals: Sequence[Signal], now: int | None) -> list[Finding]:
        """Add signals of one block to their incidents, and revise each incident's finding once."""
        block, seconds = signals[0].block_number, signals[0].block_timestamp
        signals = [signal for signal in signals if still_applies(signal, self.label_index, seconds)]
        changes = self._incidents.correlate(signals, self.manifest.version)
        findings = []
        for uid, grown in changes.grown.items():
            before = self._incidents.get(uid)
            if changes.absorbed and before and before.unsent_since is not None:
                # What it takes in may push out signals that were never sent.
                findings += self._issue(before)
                grown = structs.replace(grown, unsent_since=None)
            if (
                now is not None
                and before
                and not changes.absorbed
                and (due := self._due_time(before, grown, now))
            ):
                self._gather(grown, due, block)
                continue
            incident = grown.trimmed()
            if finding := self._finding(incident):
                findings += self._sent.issue(finding, RevisionCause.RAISED)
                if incident.alerted_block is None:
                    incident = structs.replace(incident, alerted_block=block)
            elif withdrawals := [s for s in incident.rule_signals if s.withdraws and s in signals]:
                findings += self._withdraw(incident.uid, withdrawals)
            self._save_as_sent(incident, finding, now or 0, block)
        for uid, absorbed in changes.absorbed.items():
            if absorbed.unsent_since is not None:
                # The survivor may have no room for these signals, and a closure accuses nobody.
                findings += self._issue(absorbed)
            if closed := self._finding(absorbed):
                merged_into = self._incidents.merged_into(uid)
                findings += self._sent.issue(closed, RevisionCause.MERGED, merged_into)
        return findings

    def _due_time(self, before: Incident, grown: Incident, now: int) -> int | None:
        """Return until when an incident's growth may wait, or None if it must be sent now."""
        if now >= max(before.quiet_until, before.routine_until) or not grown.can_gather_more:
            return None
        if before.uid in self._sent.in_doubt or not self._sent.is_open(before.uid):
            return None
        known = set(before.signals)
        added = [signal for signal in grown.signals if signal not in known]
        if any(is_urgent(signal, self.label_index) for signal in added):
            return None
        old, new = self._finding(before), self._finding(grown)
        if not (old and new and _summary(old) == _summary(new)):
            return None
        is_routine = set(new.suspects) <= set(old.suspects)
        due = max(before.quiet_until, before.routine_until if is_routine else 0)
        return due if now < due else None

    def _gather(self, incident: Incident, due: int, block: int) -> None:
        if incident.unsent_since is None or due < (self.gathering.get(incident.uid) or 0):
            self.gathering.put(incident.uid, due, block)
            if self._due is not None:
                heapq.heappush(self._due, (due, incident.uid))
        if incident.unsent_since is None:
            incident = structs.replace(incident, unsent_since=block)
        self._incidents.put(incident.trimmed(), block)

    def _send_due(self, now: int, block: int) -> list[Finding]:
        if self._due is None:
            self._due = sorted((due, uid) for uid, due in self.gathering.items())
        findings = []
        while self._due and self._due[0][0] <= now:
            due, uid = heapq.heappop(self._due)
            if self.gathering.get(uid) != due:
                continue
            self.gathering.remove(uid, block)
            if (incident := self._incidents.get(uid)) and incident.unsent_since is not None:
                issued = self._issue(incident)
                # The next wait starts when this was due, as `now` depends on the size of batches.
                self._save_as_sent(incident, issued[0] if issued else None, due, block)
                findings += issued
        return findings

    def _issue(self, incident: Incident) -> list[Finding]:
        finding = self._finding(incident)
        return self._sent.issue(finding, RevisionCause.RAISED) if finding else []

    def _save_as_sent(self, incident: Incident, sent: Finding | None, now: int, block: int) -> None:
        """Store an incident with nothing unsent. The more that was sent, the longer it waits."""
        carried = min(len(incident.signals), KEPT_SIGNALS)
        wait = self._gather_seconds * _WAIT_FACTORS[sent.severity] * carried if sent else 0
        first_sent_at = incident.first_sent_at or (now if sent else 0)
        age = now - first_sent_at if wait and carried >= _ROUTINE_SIGNALS else 0
        incident = structs.replace(
            incident,
            quiet_until=now + wait,
            routine_until=now + min(age // 2, _MAX_ROUTINE_WAIT_SECONDS),
            first_sent_at=first_sent_at,
            unsent_since=None,
        )
        self._incidents.put(incident, block)
        self.gathering.remove(incident.uid, block)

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


def _summary(finding: Finding) -> tuple[object, ...]:
    """Return all of a finding whose change is news."""
    return finding.severity, finding.phases, set(finding.detectors)
