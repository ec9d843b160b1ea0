"""Learns how much a watched address usually sends, for the rule `outflow`."""

from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from txhound.alerts.signal import Evidence
from txhound.chain.addresses import to_hex
from txhound.chain.clock import DAY_SECONDS, HOUR_SECONDS
from txhound.chain.decoded import Event

_HALF_LIFE_SECONDS = 90 * DAY_SECONDS
_EPISODE_SECONDS = 6 * HOUR_SECONDS
_BUCKETS = 24
_KEPT_EVIDENCE = 4


class Span(NamedTuple):
    """A length of time over which payments are added up."""

    name: str
    seconds: int


HOUR, DAY = Span("hour", HOUR_SECONDS), Span("day", DAY_SECONDS)


class Peak(Struct, frozen=True):
    """The largest value that a measure has had. It fades, so that an old habit is forgotten."""

    value: float = 0
    time: int = 0

    def at(self, now: int) -> float:
        return float(self.value * 0.5 ** (max(now - self.time, 0) / _HALF_LIFE_SECONDS))

    def raised(self, value: float, now: int) -> "Peak":
        return Peak(value, now) if value > self.at(now) else self


class LaggingPeak(Struct, frozen=True):
    """The peak of a running total, which must not be compared with its own beginning."""

    settled: Peak = Peak()
    recent: tuple[tuple[int, float], ...] = ()
    """The peaks of this period and the one before, by the period's number."""

    def moved_to(self, now: int, seconds: int) -> "LaggingPeak":
        settled, period = self.settled, now // seconds
        for number, value in self.recent:
            if number < period - 1:
                settled = settled.raised(value, number * seconds)
        return LaggingPeak(settled, tuple(it for it in self.recent if it[0] >= period - 1))

    def raised(self, value: float, now: int, seconds: int) -> "LaggingPeak":
        recent, period = dict(self.recent), now // seconds
        recent[period] = max(recent.get(period, 0), value)
        return LaggingPeak(self.settled, tuple(recent.items()))


class Window(Struct, frozen=True):
    """What has left within one span, and the most that has left within any earlier one."""

    buckets: tuple[tuple[int, float, float], ...] = ()
    """The start of each part of the span, its dollars, and those that went to strangers."""
    peak: LaggingPeak = LaggingPeak()

    @property
    def dollars(self) -> float:
        return sum(dollars for _, dollars, _ in self.buckets)

    @property
    def to_strangers(self) -> float:
        return sum(dollars for _, _, dollars in self.buckets)

    def with_payment(self, dollars: float, to_strangers: float, now: int, span: Span) -> "Window":
        start = now - now % (span.seconds // _BUCKETS)
        buckets = [bucket for bucket in self.buckets if bucket[0] > now - span.seconds]
        if buckets and buckets[-1][0] == start:
            _, earlier, earlier_to_strangers = buckets.pop()
            dollars, to_strangers = dollars + earlier, to_strangers + earlier_to_strangers
        return Window(
            (*buckets, (start, dollars, to_strangers)), self.peak.moved_to(now, span.seconds)
        )

    def accepted(self, now: int, span: Span) -> "Window":
        """Return it with its total as part of the habit."""
        return Window(self.buckets, self.peak.raised(self.dollars, now, span.seconds))

    def reported(self, now: int, span: Span, times_usual: float) -> "Window":
        """Return it empty, with as much of its total in the habit as would have been allowed."""
        allowed = times_usual * self.peak.settled.at(now) or self.dollars
        return Window((), self.peak.raised(min(self.dollars, allowed), now, span.seconds))


class Habit(Struct, frozen=True, kw_only=True):
    """What one watched address has done since it was first watched."""

    since: int
    first_paid_at: int | None = None
    payments: int = 0
    to_strangers: int = 0
    """How many of the payments went mostly to a new counterparty."""
    held: float = 0
    """The dollars that were seen to arrive, and not yet to leave."""
    funded_at: int = 0
    """When `held` last doubled."""
    payment: Peak = Peak()
    hour: Window = Window()
    day: Window = Window()
    assets: tuple[tuple[bytes, int], ...] = ()
    """What has lately gone to strangers, and when."""
    asset_count: LaggingPeak = LaggingPeak()
    largest: tuple[Evidence, ...] = ()
    """The largest payments of the last day."""
    episode: str = ""
    """The correlation key of its latest signal, which those that follow closely share."""
    reported_at: int = 0

    @property
    def pays_strangers(self) -> bool:
        """Whether a new counterparty is nothing unusual, as for an exchange's hot wallet."""
        return 2 * self.to_strangers > self.payments >= 10

    def with_receipt(self, dollars: float, now: int) -> Self:
        funded_at = now if dollars >= self.held else self.funded_at
        return replace(self, held=self.held + dollars, funded_at=funded_at)

    def reported(self, owner: bytes, at: Event) -> Self:
        """Return it with the episode that a signal on this event belongs to."""
        is_same = self.episode and at.time <= self.reported_at + _EPISODE_SECONDS
        # A transaction keeps its hash when a reorg moves it to another block.
        start = to_hex(at.hash) if at.hash else at.block
        episode = self.episode if is_same else f"outflow:{to_hex(owner)}:{start}"
        return replace(self, episode=episode, reported_at=at.time)

    def cited_since(self, start: int) -> list[Evidence]:
        return [cited for cited in self.largest if cited.transfer.block_timestamp > start]

    def with_evidence(self, cited: Evidence) -> Self:
        kept = [*self.cited_since(cited.transfer.block_timestamp - DAY_SECONDS), cited]
        kept.sort(key=lambda it: -it.value_usd)
        return replace(self, largest=tuple(kept[:_KEPT_EVIDENCE]))
