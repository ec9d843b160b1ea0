import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.findings import TIMESTAMP
from tests.library.analysis.report.summaries import a_summary, transactions_at
from txhound.analysis.report.page import lay_out_timeline
from txhound.analysis.report.summary import VolumeCounter
from txhound.chain.records import ChainBatch
from txhound.simulator.chain import simulate

DAY = 86_400


def a_timeline(timestamps, alerts=()):
    return lay_out_timeline(a_summary(transactions_at(*timestamps)).period, alerts)


@pytest.mark.parametrize(
    ("span_seconds", "step", "first_label"),
    [
        (0, "12 seconds", "2024-01-02 00:00:00"),
        (45 * 60, "minute", "2024-01-02 00:00"),
        (80 * DAY, "day", "2024-01-02"),
        (7 * 365 * DAY, "month", "2024-01"),
        (200 * 365 * DAY, "year", "2024"),
    ],
)
def test_the_bins_suit_the_span(span_seconds, step, first_label):
    timeline = a_timeline([TIMESTAMP, TIMESTAMP + span_seconds])
    assert (timeline.step_name, timeline.volume.bars[0].label) == (step, first_label)


@given(st.integers(0, 2**31), st.integers(0, 30), st.lists(st.floats(0, 1), min_size=1))
def test_any_span_keeps_every_count_inside_the_picture(start, magnitude, fractions):
    timestamps = sorted(start + int(fraction * 2**magnitude) for fraction in fractions)
    timeline = a_timeline(timestamps, alerts=timestamps[-1:])
    assert sum(bar.total for bar in timeline.volume.bars) == len(timestamps)
    assert [bar.x for bar in timeline.alerts.bars] == [timeline.volume.bars[-1].x]
    assert all(0 <= bar.x <= 100 - timeline.bar_width for bar in timeline.volume.bars)
    assert all(0 < bar.height <= 100 for bar in timeline.volume.bars)
    assert 1 <= len(timeline.ticks) <= 5


@given(st.integers(0, 2**31), st.integers(0, 30), st.lists(st.floats(0, 1), min_size=1))
def test_counting_batch_by_batch_fills_the_bins_as_counting_at_once(start, magnitude, fractions):
    timestamps = sorted(start + int(fraction**4 * 2**magnitude) for fraction in fractions)
    period = VolumeCounter(map(transactions_at, timestamps)).period()
    assert (period.first_timestamp, period.last_timestamp) == (timestamps[0], timestamps[-1])
    assert period.transactions_per_bin == period.bins.count(timestamps)


def test_a_scan_of_token_transfers_alone_shows_their_volume_without_nfts():
    transfers = simulate(users=50).records.token_transfers
    summary = a_summary(ChainBatch(token_transfers=transfers))
    volume = lay_out_timeline(summary.period, []).volume
    assert volume.name == "Token transfers"
    assert summary.token_transfers == transfers["is_nft"].to_pylist().count(False) < len(transfers)
    assert sum(bar.total for bar in volume.bars) == summary.token_transfers
