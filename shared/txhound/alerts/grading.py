"""A finding's severity, from its evidence. docs/incidents.md gives this as a table."""

from collections.abc import Sequence, Set

from txhound.alerts.finding import Signal
from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, ModelSignal, RuleSignal


def involved(signal: Signal) -> set[str]:
    if isinstance(signal, RuleSignal):
        return {address for address, _ in signal.parties}
    return {signal.suspect, *(a for t in signal.transfers for a in (t.from_address, t.to_address))}


def grade(
    model_signals: Sequence[ModelSignal], signals: Sequence[RuleSignal], watched: Set[str]
) -> Severity:
    leads: list[Signal] = [*model_signals, *signals]
    gravest = max(_by_itself(signal, watched) for signal in leads)
    phases = {signal.phase for signal in signals if signal.phase}
    ceiling = Severity.CRITICAL if AttackPhase.EXPLOITATION in phases else Severity.MEDIUM
    return Severity(max(gravest, min(gravest + len(phases) - 1, ceiling)))


def _by_itself(signal: Signal, watched: Set[str]) -> int:
    if (
        signal.severity is Severity.INFORMATIONAL
        or not watched
        or watched.isdisjoint(involved(signal))
    ):
        return signal.severity
    least = Severity.MEDIUM if isinstance(signal, ModelSignal) else Severity.HIGH
    return min(max(signal.severity + 1, least), Severity.CRITICAL)
