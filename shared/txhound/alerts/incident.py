"""All that is known of one actor, whether or not it is worth an alert yet."""

import zlib
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from txhound.alerts.finding import Finding, Signal
from txhound.alerts.grading import grade, involved
from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, ModelSignal, Role, RuleSignal
from txhound.chain.networks import Chain
from txhound.labels.index import LabelIndex

# These keep an alert within one Kafka message, and a long campaign's updates small.
MAX_FLAGS = 20
KEPT_SIGNALS = 50
MAX_SIGNALS = 250
RECENT_SECONDS = 900

_BY_BLOCK = attrgetter("block_number")


class Incident(Struct, frozen=True, rename={"model_signals": "flags", "rule_signals": "signals"}):
    """Snapshots hold these as JSON, so a new field needs a default."""

    uid: str
    bundle_version: str
    model_signals: tuple[ModelSignal, ...] = ()
    rule_signals: tuple[RuleSignal, ...] = ()
    omitted: int = 0
    alerted_block: int | None = None
    """When it was first worth an alert."""
    merged_into: str | None = None

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        return msgspec.json.decode(zlib.decompress(packed), type=cls)

    def packed(self) -> bytes:
        return zlib.compress(msgspec.json.encode(self), level=1)

    @property
    def signals(self) -> tuple[Signal, ...]:
        return (*self.model_signals, *self.rule_signals)

    def with_signals(self, leads: Sequence[Signal]) -> Self:
        """A flag replaces the earlier one on its suspect. Nothing is dropped until `trimmed`."""
        model_signals = sorted(
            [*self.model_signals, *(it for it in leads if isinstance(it, ModelSignal))],
            key=_BY_BLOCK,
        )
        latest = {(flag.detector, flag.suspect): flag for flag in model_signals}
        signals = [*self.rule_signals, *(it for it in leads if isinstance(it, RuleSignal))]
        if any(isinstance(it, RuleSignal) and it.withdraws for it in leads):
            signals = _less_withdrawn(signals)
        return replace(
            self,
            model_signals=tuple(sorted(latest.values(), key=_BY_BLOCK)),
            rule_signals=tuple(sorted(signals, key=_BY_BLOCK)),
        )

    def trimmed(self) -> Self:
        """Drops old signals of the commonest sort, so that no stage or severity is lost."""
        signals, model_signals = list(self.rule_signals), self.model_signals[-MAX_FLAGS:]
        since = signals[-1].block_timestamp - RECENT_SECONDS if signals else 0
        counts = Counter(map(_sort, signals))
        while len(signals) > KEPT_SIGNALS:
            is_full = len(signals) > MAX_SIGNALS
            spare = [
                row
                for row, signal in enumerate(signals[:-KEPT_SIGNALS])
                if counts[_sort(signal)] > 1 and (is_full or signal.block_timestamp < since)
            ]
            if not spare:
                break
            counts[_sort(signals.pop(max(spare, key=lambda row: counts[_sort(signals[row])])))] -= 1
        dropped = len(self.signals) - len(signals) - len(model_signals)
        return replace(
            self,
            model_signals=model_signals,
            rule_signals=tuple(signals),
            omitted=self.omitted + dropped,
        )

    def finding(self, chain: Chain, label_index: LabelIndex) -> Finding | None:
        """Less whatever accuses a cleared address. None if the rest is not worth an alert."""
        now = max((signal.block_timestamp for signal in self.signals), default=0)
        model_signals = tuple(flag for flag in self.model_signals if stands(flag, label_index, now))
        signals = tuple(
            _less_cleared(it, label_index, now)
            for it in self.rule_signals
            if stands(it, label_index, now)
        )
        if not (model_signals or signals):
            return None
        leads: tuple[Signal, ...] = (*model_signals, *signals) if label_index.watched else ()
        named = (address for signal in leads for address in involved(signal))
        watched = {
            address for address in named if bytes.fromhex(address[2:]) in label_index.watched
        }
        severity = grade(model_signals, signals, watched)
        if severity is Severity.INFORMATIONAL:
            return None
        known = model_signals, signals, self.omitted, tuple(sorted(watched))
        return Finding(self.uid, chain, severity, self.bundle_version, *known)


def stands(signal: Signal, label_index: LabelIndex, seconds: int) -> bool:
    listed = signal.listed if isinstance(signal, RuleSignal) else None
    if listed and label_index.is_delisted(bytes.fromhex(listed[2:])):
        return False
    # A theft is no less one for having paid someone who is innocent.
    is_theft = isinstance(signal, RuleSignal) and signal.phase is AttackPhase.EXPLOITATION
    accused = signal.suspects[:1] if is_theft else signal.suspects
    return not any(label_index.is_cleared(bytes.fromhex(it[2:]), seconds) for it in accused)


def _less_cleared(signal: RuleSignal, label_index: LabelIndex, seconds: int) -> RuleSignal:
    if signal.phase is not AttackPhase.EXPLOITATION:
        return signal
    cleared = [
        it for it in signal.suspects if label_index.is_cleared(bytes.fromhex(it[2:]), seconds)
    ]
    parties = (it for it in signal.parties if it[1] is not Role.SUSPECT or it[0] not in cleared)
    return replace(signal, parties=tuple(parties)) if cleared else signal


def _less_withdrawn(signals: list[RuleSignal]) -> list[RuleSignal]:
    """Once no theft is left, nothing that was moved is proceeds."""
    withdrawn = {(it.detector, (it.withdraws,)) for it in signals if it.withdraws}
    left = [it for it in signals if (it.detector, it.evidence[:1]) not in withdrawn]
    if any(it.phase is AttackPhase.EXPLOITATION for it in left):
        return left
    return [it for it in left if not it.kind.startswith("proceeds")]


def _sort(signal: RuleSignal) -> tuple[object, ...]:
    return signal.detector, signal.kind, signal.phase, signal.severity
