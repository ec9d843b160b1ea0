"""A finding's severity, from its evidence. docs/incidents.md gives this as a table."""

from collections.abc import Sequence, Set

from txhound.alerts.finding import Lead
from txhound.alerts.flag import Flag
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Signal, Stage


def involved(lead: Lead) -> set[str]:
    if isinstance(lead, Signal):
        return {address for address, _ in lead.parties}
    return {lead.suspect, *(a for t in lead.transfers for a in (t.from_address, t.to_address))}


def grade(flags: Sequence[Flag], signals: Sequence[Signal], watched: Set[str]) -> Severity:
    leads: list[Lead] = [*flags, *signals]
    gravest = max(_by_itself(lead, watched) for lead in leads)
    stages = {signal.stage for signal in signals if signal.stage}
    ceiling = Severity.CRITICAL if Stage.EXPLOITATION in stages else Severity.MEDIUM
    return Severity(max(gravest, min(gravest + len(stages) - 1, ceiling)))


def _by_itself(lead: Lead, watched: Set[str]) -> int:
    if lead.severity is Severity.INFORMATIONAL or not watched or watched.isdisjoint(involved(lead)):
        return lead.severity
    least = Severity.MEDIUM if isinstance(lead, Flag) else Severity.HIGH
    return min(max(lead.severity + 1, least), Severity.CRITICAL)
