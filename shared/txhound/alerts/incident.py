"""An incident: all the signals on one actor, and the finding and severity that they add up to."""

import zlib
from collections import Counter
from collections.abc import Sequence, Set
from math import fsum
from operator import attrgetter
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from txhound.alerts.finding import Finding, Signal
from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, ModelSignal, Role, RuleSignal
from txhound.chain.addresses import from_hex
from txhound.chain.networks import Chain
from txhound.labels.index import LabelIndex

# These keep an alert within one Kafka message, and a long campaign's updates small.
MAX_MODEL_SIGNALS = 20
KEPT_SIGNALS = 50
"""The latest rule signals, which are always kept."""
MAX_SIGNALS = 250
"""Older rule signals are kept up to this many in all, while they are recent."""
RECENT_SECONDS = 900
CRITICAL_DOLLARS = 1_000_000
"""A finding with a High theft becomes Critical once its thefts add up to this much."""

_BY_BLOCK = attrgetter("block_number")


class Incident(Struct, frozen=True, rename={"model_signals": "flags", "rule_signals": "signals"}):
    """Signals that share correlation keys, whether or not they are worth an alert yet.

    Snapshots hold incidents as JSON, so a new field needs a default.
    """

    uid: str
    bundle_version: str
    model_signals: tuple[ModelSignal, ...] = ()
    rule_signals: tuple[RuleSignal, ...] = ()
    omitted: int = 0
    """How many older signals no longer fit."""
    omitted_usd: float = 0
    """What the thefts among them took."""
    alerted_block: int | None = None
    """The block at which it was first worth an alert."""
    merged_into: str | None = None
    quiet_until: int = 0
    """The time on the chain's clock until which its growth is gathered, rather than sent."""
    routine_until: int = 0
    """The same for growth that names no new suspect, where that may wait longer."""
    first_sent_at: int = 0
    """The time on the chain's clock of its first revision, or 0 if that is not known."""
    unsent_since: int | None = None
    """The block of the first signal that was gathered, and that no revision has yet named."""

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        return msgspec.json.decode(zlib.decompress(packed), type=cls)

    @staticmethod
    def mentions(packed: bytes, address: str) -> bool:
        return address.encode() in zlib.decompress(packed)

    def packed(self) -> bytes:
        """Return the compressed form in which it is held in memory and in snapshots."""
        return zlib.compress(msgspec.json.encode(self), level=1)

    @property
    def signals(self) -> tuple[Signal, ...]:
        return (*self.model_signals, *self.rule_signals)

    def with_signals(self, added: Sequence[Signal]) -> Self:
        """Return it with more signals. A model's replaces its earlier one on the same suspect."""
        by_models = [*self.model_signals, *(s for s in added if isinstance(s, ModelSignal))]
        latest = {(s.detector, s.suspect): s for s in sorted(by_models, key=_BY_BLOCK)}
        by_rules = [*self.rule_signals, *(s for s in added if isinstance(s, RuleSignal))]
        if any(isinstance(signal, RuleSignal) and signal.withdraws for signal in added):
            by_rules = _without_withdrawn(by_rules)
        for signal in added:
            if isinstance(signal, RuleSignal) and signal.clears:
                by_rules = [_with_service(earlier, signal) for earlier in by_rules]
        return replace(
            self,
            model_signals=tuple(sorted(latest.values(), key=_BY_BLOCK)),
            rule_signals=tuple(sorted(by_rules, key=_BY_BLOCK)),
        )

    def is_unsent(self, signal: Signal) -> bool:
        return self.unsent_since is not None and signal.block_number >= self.unsent_since

    @property
    def can_gather_more(self) -> bool:
        """Whether one more group of signals would fit in a finding, with all that are unsent."""
        by_rules, by_models = (
            sum(map(self.is_unsent, own)) for own in (self.rule_signals, self.model_signals)
        )
        return by_rules <= MAX_SIGNALS - KEPT_SIGNALS and by_models < MAX_MODEL_SIGNALS

    def trimmed(self) -> Self:
        """Drop old signals of the commonest pattern, so that no phase or severity is lost.

        Signals that are not yet sent are kept.
        """
        by_rules, by_models = list(self.rule_signals), self.model_signals[-MAX_MODEL_SIGNALS:]
        since = by_rules[-1].block_timestamp - RECENT_SECONDS if by_rules else 0
        counts = Counter(map(_pattern, by_rules))
        while len(by_rules) > KEPT_SIGNALS:
            is_full = len(by_rules) > MAX_SIGNALS
            droppable = [
                row
                for row, signal in enumerate(by_rules[:-KEPT_SIGNALS])
                if counts[_pattern(signal)] > 1 and (is_full or signal.block_timestamp < since)
                if not self.is_unsent(signal)
            ]
            if not droppable:
                break
            commonest = max(droppable, key=lambda row: counts[_pattern(by_rules[row])])
            counts[_pattern(by_rules.pop(commonest))] -= 1
        omitted = self.omitted + len(self.signals) - len(by_rules) - len(by_models)
        return replace(
            self,
            model_signals=by_models,
            rule_signals=tuple(by_rules),
            omitted=omitted,
            omitted_usd=self.omitted_usd + _taken_usd(self.rule_signals) - _taken_usd(by_rules),
        )

    def finding(self, chain: Chain, labels: LabelIndex) -> Finding | None:
        """Return what to report under these labels, or None if that is not worth an alert."""
        now = max((signal.block_timestamp for signal in self.signals), default=0)
        by_models = tuple(s for s in self.model_signals if still_applies(s, labels, now))
        by_rules = tuple(
            _without_cleared_suspects(signal, labels, now)
            for signal in self.rule_signals
            if still_applies(signal, labels, now)
        )
        signals: tuple[Signal, ...] = (*by_models, *by_rules)
        if not signals:
            return None
        named = set().union(*map(_addresses_in, signals)) if labels.watched or labels else set()
        watched = {address for address in named if bytes.fromhex(address[2:]) in labels.watched}
        severity = severity_of(signals, watched)
        if severity is Severity.INFORMATIONAL:
            return None
        taken = _taken_usd(by_rules) and _taken_usd(by_rules) + self.omitted_usd
        has_proven_theft = any(_is_theft(s) and s.severity >= Severity.HIGH for s in by_rules)
        if has_proven_theft and taken >= CRITICAL_DOLLARS:
            severity = Severity.CRITICAL
        return Finding(
            uid=self.uid,
            chain=chain,
            severity=severity,
            bundle_version=self.bundle_version,
            model_signals=by_models,
            rule_signals=by_rules,
            omitted=self.omitted,
            value_usd=max(taken, *(signal.value_usd for signal in signals)),
            watched=tuple(sorted(watched)),
            labels={it: claims for it in named if (claims := labels.claims(from_hex(it)))},
        )


def severity_of(signals: Sequence[Signal], watched: Set[str]) -> Severity:
    """Return the highest severity of any signal, raised by a step for each further attack phase.

    Without an exploitation, phases raise it to Medium at most.
    """
    highest = max(_own_severity(signal, watched) for signal in signals)
    phases = {signal.phase for signal in signals if isinstance(signal, RuleSignal) and signal.phase}
    ceiling = Severity.CRITICAL if AttackPhase.EXPLOITATION in phases else Severity.MEDIUM
    return Severity(max(highest, min(highest + len(phases) - 1, ceiling)))


def still_applies(signal: Signal, labels: LabelIndex, seconds: int) -> bool:
    """Return False if the signal accuses a cleared address, or rests on a withdrawn label."""
    listed = signal.listed if isinstance(signal, RuleSignal) else None
    if listed and labels.is_delisted(bytes.fromhex(listed[2:])):
        return False
    # A theft is no less one for having paid someone who is innocent.
    accused = signal.suspects[:1] if _is_theft(signal) else signal.suspects
    return not any(labels.is_cleared(bytes.fromhex(suspect[2:]), seconds) for suspect in accused)


def is_urgent(signal: Signal, labels: LabelIndex) -> bool:
    """Return whether a signal cannot wait: it takes one back, or names a watched address."""
    named = (bytes.fromhex(address[2:]) for address in _addresses_in(signal))
    takes_back = isinstance(signal, RuleSignal) and bool(signal.withdraws or signal.clears)
    return takes_back or not labels.watched.isdisjoint(named)


def _is_theft(signal: Signal) -> bool:
    return isinstance(signal, RuleSignal) and signal.phase is AttackPhase.EXPLOITATION


def _taken_usd(signals: Sequence[RuleSignal]) -> float:
    """Add up the thefts. Other signals may follow the same money, so they are not added."""
    return fsum(signal.value_usd for signal in signals if _is_theft(signal))


def _own_severity(signal: Signal, watched: Set[str]) -> int:
    """A signal that involves a watched address is at least one step more severe."""
    is_watched = watched and not watched.isdisjoint(_addresses_in(signal))
    if signal.severity is Severity.INFORMATIONAL or not is_watched:
        return signal.severity
    if isinstance(signal, RuleSignal) and signal.has_final_severity:
        return signal.severity
    # Anyone can bait any address at no cost, so that must not page its owner.
    is_weak = isinstance(signal, ModelSignal) or signal.kind == "bait"
    floor = Severity.MEDIUM if is_weak else Severity.HIGH
    return min(max(signal.severity + 1, floor), Severity.CRITICAL)


def _addresses_in(signal: Signal) -> set[str]:
    if isinstance(signal, RuleSignal):
        return {address for address, _ in signal.parties}
    ends = (end for flow in signal.transfers for end in (flow.from_address, flow.to_address))
    return {signal.suspect, *ends}


def _without_cleared_suspects(signal: RuleSignal, labels: LabelIndex, seconds: int) -> RuleSignal:
    if signal.phase is not AttackPhase.EXPLOITATION:
        return signal
    cleared = {
        (suspect, Role.SUSPECT)
        for suspect in signal.suspects
        if labels.is_cleared(bytes.fromhex(suspect[2:]), seconds)
    }
    parties = tuple(party for party in signal.parties if party not in cleared)
    return replace(signal, parties=parties) if cleared else signal


def _with_service(signal: RuleSignal, clearing: RuleSignal) -> RuleSignal:
    if signal.detector != clearing.detector or clearing.clears not in signal.suspects[1:]:
        return signal
    parties = ((it, Role.SERVICE if it == clearing.clears else role) for it, role in signal.parties)
    return replace(signal, parties=tuple(parties))


def _without_withdrawn(signals: list[RuleSignal]) -> list[RuleSignal]:
    """Drop the signals that later ones withdraw and, if no theft is left, those of its proceeds."""
    withdrawn = {(signal.detector, (signal.withdraws,)) for signal in signals if signal.withdraws}
    left = [signal for signal in signals if (signal.detector, signal.evidence[:1]) not in withdrawn]
    if any(signal.phase is AttackPhase.EXPLOITATION for signal in left):
        return left
    return [signal for signal in left if not signal.kind.startswith("proceeds")]


def _pattern(signal: RuleSignal) -> tuple[object, ...]:
    return signal.detector, signal.kind, signal.phase, signal.severity
