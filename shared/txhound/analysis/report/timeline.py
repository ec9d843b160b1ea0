"""The geometry of the timeline, in percentages, so that it stretches and its text does not."""

from collections.abc import Sequence
from dataclasses import dataclass

from txhound.analysis.report.histogram import TimeBins
from txhound.analysis.report.summary import Period

_WIDEST_SLOT = 6.0
_BAR_SHARE = 0.8
# A single alert must stay visible beside a bin of thousands.
_LOWEST_BAR = 4.0
_CLOSEST_TICKS = 22.0
# Divisors and multiples of 12, which fall on round hours, days and years.
_TICK_STRIDES = (1, 2, 4, 6, 12, 24)


@dataclass(frozen=True)
class Bar:
    x: float
    height: float
    label: str
    total: int


@dataclass(frozen=True)
class TimelineRow:
    name: str
    peak: int
    bars: tuple[Bar, ...]


@dataclass(frozen=True)
class Tick:
    x: float
    label: str


@dataclass(frozen=True)
class Timeline:
    step_name: str
    bar_width: float
    alerts: TimelineRow
    volume: TimelineRow
    ticks: tuple[Tick, ...]


def lay_out_timeline(period: Period, alert_timestamps: Sequence[int]) -> Timeline:
    bins = period.bins
    slot = min(100 / bins.bins, _WIDEST_SLOT)
    centres = [50 + (place - (bins.bins - 1) / 2) * slot for place in range(bins.bins)]
    labels = bins.labels()

    def lane(name: str, counts: Sequence[int]) -> TimelineRow:
        peak = max(counts)
        bars = (
            Bar(centre - slot * _BAR_SHARE / 2, max(100 * count / peak, _LOWEST_BAR), label, count)
            for centre, label, count in zip(centres, labels, counts, strict=True)
            if count
        )
        return TimelineRow(name, peak, tuple(bars))

    if any(period.transactions_per_bin) or not any(period.token_transfers_per_bin):
        volume = lane("Transactions", period.transactions_per_bin)
    else:
        volume = lane("Token transfers", period.token_transfers_per_bin)
    return Timeline(
        step_name=bins.step.name,
        bar_width=slot * _BAR_SHARE,
        alerts=lane("New alerts", bins.count(alert_timestamps)),
        volume=volume,
        ticks=tuple(Tick(centres[place], labels[place]) for place in _tick_places(bins, slot)),
    )


def _tick_places(bins: TimeBins, slot: float) -> Sequence[int]:
    stride = next((s for s in _TICK_STRIDES if s * slot >= _CLOSEST_TICKS), bins.bins // 4)
    return range(-bins.first_bin % stride, bins.bins, stride) or [0]
