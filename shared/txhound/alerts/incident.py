"""All that is known of one actor, whether or not it is worth an alert yet."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

import msgspec

from txhound.alerts.finding import Finding, Lead
from txhound.alerts.flag import Flag
from txhound.alerts.grading import grade, involved
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, Signal, Stage
from txhound.chain.networks import Chain
from txhound.labels.roster import Roster

# These keep an alert within one Kafka message, and a long campaign's updates small.
MOST_FLAGS = 20
KEPT_SIGNALS = 50
MOST_SIGNALS = 250
RECENT_SECONDS = 900

_BY_BLOCK = attrgetter("block_number")


@dataclass(frozen=True)
class Incident:
    """Snapshots hold these as JSON, so a new field needs a default."""

    uid: str
    bundle_version: str
    flags: tuple[Flag, ...] = ()
    signals: tuple[Signal, ...] = ()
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
    def leads(self) -> tuple[Lead, ...]:
        return (*self.flags, *self.signals)

    def with_leads(self, leads: Sequence[Lead]) -> Self:
        """A flag replaces the earlier one on its suspect. Nothing is dropped until `trimmed`."""
        flags = sorted([*self.flags, *(it for it in leads if isinstance(it, Flag))], key=_BY_BLOCK)
        latest = {(flag.detector, flag.suspect): flag for flag in flags}
        signals = [*self.signals, *(it for it in leads if isinstance(it, Signal))]
        if any(isinstance(it, Signal) and it.withdraws for it in leads):
            signals = _less_withdrawn(signals)
        return replace(
            self,
            flags=tuple(sorted(latest.values(), key=_BY_BLOCK)),
            signals=tuple(sorted(signals, key=_BY_BLOCK)),
        )

    def trimmed(self) -> Self:
        """Drops old signals of the commonest sort, so that no stage or severity is lost."""
        signals, flags = list(self.signals), self.flags[-MOST_FLAGS:]
        since = signals[-1].block_timestamp - RECENT_SECONDS if signals else 0
        counts = Counter(map(_sort, signals))
        while len(signals) > KEPT_SIGNALS:
            is_full = len(signals) > MOST_SIGNALS
            spare = [
                row
                for row, signal in enumerate(signals[:-KEPT_SIGNALS])
                if counts[_sort(signal)] > 1 and (is_full or signal.block_timestamp < since)
            ]
            if not spare:
                break
            counts[_sort(signals.pop(max(spare, key=lambda row: counts[_sort(signals[row])])))] -= 1
        dropped = len(self.leads) - len(signals) - len(flags)
        return replace(self, flags=flags, signals=tuple(signals), omitted=self.omitted + dropped)

    def finding(self, chain: Chain, roster: Roster) -> Finding | None:
        """Less whatever accuses a cleared address. None if the rest is not worth an alert."""
        now = max((lead.block_timestamp for lead in self.leads), default=0)
        flags = tuple(flag for flag in self.flags if stands(flag, roster, now))
        signals = tuple(
            _less_cleared(it, roster, now) for it in self.signals if stands(it, roster, now)
        )
        if not (flags or signals):
            return None
        leads: tuple[Lead, ...] = (*flags, *signals) if roster.watched else ()
        named = (address for lead in leads for address in involved(lead))
        watched = {address for address in named if bytes.fromhex(address[2:]) in roster.watched}
        severity = grade(flags, signals, watched)
        if severity is Severity.INFORMATIONAL:
            return None
        known = flags, signals, self.omitted, tuple(sorted(watched))
        return Finding(self.uid, chain, severity, self.bundle_version, *known)


def stands(lead: Lead, roster: Roster, seconds: int) -> bool:
    listed = lead.listed if isinstance(lead, Signal) else None
    if listed and roster.is_delisted(bytes.fromhex(listed[2:])):
        return False
    # A theft is no less one for having paid someone who is innocent.
    is_theft = isinstance(lead, Signal) and lead.stage is Stage.EXPLOITATION
    accused = lead.suspects[:1] if is_theft else lead.suspects
    return not any(roster.is_cleared(bytes.fromhex(it[2:]), seconds) for it in accused)


def _less_cleared(signal: Signal, roster: Roster, seconds: int) -> Signal:
    if signal.stage is not Stage.EXPLOITATION:
        return signal
    cleared = [it for it in signal.suspects if roster.is_cleared(bytes.fromhex(it[2:]), seconds)]
    parties = (it for it in signal.parties if it[1] is not Role.SUSPECT or it[0] not in cleared)
    return replace(signal, parties=tuple(parties)) if cleared else signal


def _less_withdrawn(signals: list[Signal]) -> list[Signal]:
    """Once no theft is left, nothing that was moved is proceeds."""
    withdrawn = {(it.detector, (it.withdraws,)) for it in signals if it.withdraws}
    left = [it for it in signals if (it.detector, it.evidence[:1]) not in withdrawn]
    if any(it.stage is Stage.EXPLOITATION for it in left):
        return left
    return [it for it in left if not it.kind.startswith("proceeds")]


def _sort(signal: Signal) -> tuple[object, ...]:
    return signal.detector, signal.kind, signal.stage, signal.severity
