"""The alerter: turns scores and signals into findings, and takes back what no longer holds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from txhound.alerts.casebook import Casebook
from txhound.alerts.dispatch import Dispatch
from txhound.alerts.docket import Docket
from txhound.alerts.finding import Finding, Lead, Turn
from txhound.alerts.flag import Flag
from txhound.alerts.flagger import Flagger
from txhound.alerts.incident import Incident, stands
from txhound.alerts.signal import Signal
from txhound.bundles.bundle import Bundle
from txhound.chain.networks import Chain
from txhound.features.layout import Records
from txhound.labels.label import Label
from txhound.labels.roster import Roster
from txhound.memory import Memory
from txhound.rules.ancestry import Ancestry
from txhound.scoring.contract_scorer import ScoredTokens
from txhound.scoring.scorer import Scores
from txhound.stages import State, UndoFloor, Usage, prefixed, unprefixed


class Alerter:
    def __init__(
        self,
        chain: Chain,
        bundle: Bundle,
        roster: Roster,
        *,
        max_findings: int,
        undo_blocks: int = 0,
    ) -> None:
        """The roster is its own: change it through `relabel`."""
        self._chain, self.roster = chain, roster
        self.use(bundle)
        self.wallets, self.contracts = Docket(roster, max_findings), Docket(roster, max_findings)
        self._casebook, self._dispatch = Casebook(chain, max_findings), Dispatch(max_findings)
        dockets = {"wallets": self.wallets, "tokens": self.contracts}
        self._memories: dict[str, Memory[Any, Any]] = {**dockets, **self._casebook.memories}
        self._floor = UndoFloor(undo_blocks)

    def use(self, bundle: Bundle) -> None:
        """The bundle that the scores from now on are from."""
        self.flagger = Flagger(self._chain, bundle)

    def process(
        self,
        wallets: Records,
        scores: Scores,
        last_block: int,
        *,
        flagged_tokens: ScoredTokens | None = None,
        signals: Iterable[Sequence[Signal]] = (),
        ancestry: Ancestry | None = None,
        final: bool = False,
    ) -> list[Finding]:
        """Takes milestones up to `last_block`, in block order. `final` ones cannot be undone.

        Within a block, each group of signals is filed as one, then each wallet, then each token.
        """
        self._floor.advance(last_block, final=final)
        for memory in self._memories.values():
            memory.settle_through(self._floor.block)
        flags = self.flagger.wallets(wallets, scores, self.wallets)
        if flagged_tokens:
            flags += self.flagger.contracts(flagged_tokens, self.contracts)

        def traced(flag: Flag) -> Flag:
            suspect, then = bytes.fromhex(flag.suspect[2:]), flag.block_timestamp
            line = ancestry.line(suspect, flag.block_number, self.roster, then) if ancestry else ()
            return replace(flag, ancestors=line)

        groups: list[Sequence[Lead]] = [*signals, *([traced(flag)] for flag in flags)]
        groups.sort(key=lambda leads: leads[0].block_number)
        return [finding for leads in groups for finding in self._file(leads)]

    def relabel(self, labels: Iterable[Label]) -> list[Finding]:
        """Closes or updates what accuses an address that is now cleared, or is so no longer."""
        news = self.roster.news_among(labels)
        incidents = self._casebook.accusing(sorted({label.address for label in news}))
        earlier = list(map(self._finding, incidents))
        self.roster.update(news)
        findings = []
        for before, now in zip(earlier, map(self._finding, incidents), strict=True):
            if now and now != before:
                findings += self._dispatch.issue(now, Turn.RELABELLED)
            elif before and not now:
                findings += self._dispatch.issue(before, Turn.CLEARED)
        return findings

    def settle(self) -> list[Finding]:
        """After a rollback and the blocks that replace it: takes back what no longer holds."""
        findings = []
        for uid, packed in sorted(self._dispatch.in_doubt.items()):
            told, incident = Incident.unpacked(packed), self._casebook.get(uid)
            now = incident and self._finding(incident)
            if now and (now != self._finding(told) or not self._dispatch.is_open(uid)):
                findings += self._dispatch.issue(now, Turn.RESTATED)
            elif not now and (before := self._as_told(told)):
                heir = self._casebook.heir(uid)
                turn = Turn.MERGED if heir else Turn.ORPHANED
                findings += self._dispatch.issue(before, turn, heir)
        self._dispatch.in_doubt.clear()
        return findings

    def findings_on(self, suspect: str) -> list[Finding]:
        """The open ones that accuse it. Their revisions are not filled in."""
        findings = map(self._finding, self._casebook.accusing([suspect]))
        return [finding for finding in findings if finding and suspect in finding.suspects]

    def usage(self) -> dict[str, Usage]:
        return {name: memory.usage() for name, memory in self._memories.items()}

    def rollback(self, block: int) -> None:
        self._floor.check(block)
        self._dispatch.in_doubt = (
            self._casebook.incidents.undo_after(block) | self._dispatch.in_doubt
        )
        for memory in self._memories.values():
            memory.undo_after(block)

    def snapshot(self) -> State:
        return {
            **self._floor.snapshot(),
            **{name: memory.save() for name, memory in self._memories.items()},
            **self._dispatch.snapshot(),
            **prefixed("roster", self.roster.snapshot()),
        }

    def restore(self, state: State) -> None:
        self._floor.restore(state)
        for name, memory in self._memories.items():
            memory.load(state[name])
        self._dispatch.restore(state)
        self.roster.restore(unprefixed("roster", state))

    def _file(self, leads: Sequence[Lead]) -> list[Finding]:
        block, seconds = leads[0].block_number, leads[0].block_timestamp
        leads = [lead for lead in leads if stands(lead, self.roster, seconds)]
        filing = self._casebook.gather(leads, self.flagger.manifest.version)
        findings = []
        for grown in filing.grown.values():
            incident = grown.trimmed()
            if finding := self._finding(incident):
                findings += self._dispatch.issue(finding, Turn.RAISED)
                if incident.alerted_block is None:
                    incident = replace(incident, alerted_block=block)
            elif causes := [it for it in incident.signals if it.withdraws and it in leads]:
                findings += self._withdraw(incident.uid, causes)
            self._casebook.keep(incident, block)
        for uid, absorbed in filing.absorbed.items():
            if before := self._finding(absorbed):
                findings += self._dispatch.issue(before, Turn.MERGED, self._casebook.heir(uid))
        return findings

    def _withdraw(self, uid: str, causes: Sequence[Signal]) -> list[Finding]:
        told = self._casebook.get(uid)
        if not (before := told and self._finding(told)):
            return []
        closure = replace(before, signals=(*before.signals, *causes))
        return self._dispatch.issue(closure, Turn.WITHDRAWN)

    def _finding(self, incident: Incident) -> Finding | None:
        return incident.finding(self._chain, self.roster)

    def _as_told(self, incident: Incident) -> Finding | None:
        """Its suspects may have been cleared since, while it was in doubt."""
        return self._finding(incident) or incident.finding(self._chain, Roster(self._chain))
