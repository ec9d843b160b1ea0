"""Renders the report: one HTML page with its own styles, script and data, which fetches nothing."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from txhound.alerts.signal import TOKEN_DETECTOR, WALLET_DETECTOR, Role
from txhound.analysis.report.assets import SHARED_SCRIPTS, asset_text, template_environment
from txhound.analysis.report.findings import ReportFindings, finding_data
from txhound.analysis.report.summary import ScanPeriod, ScanSummary
from txhound.chain.networks import NETWORKS, Network

# Joined into one script, in this order.
_SCRIPTS = (*SHARED_SCRIPTS, "report.js", "pictures.js", "detail.js", "table.js")

_MAX_SLOT_WIDTH = 6.0
_BAR_SHARE = 0.8
# A single alert must stay visible beside a bin of thousands.
_MIN_BAR_HEIGHT = 4.0
_MIN_TICK_SPACING = 22.0
# Divisors and multiples of 12, which fall on round hours, days and years.
_TICK_STRIDES = (1, 2, 4, 6, 12, 24)


class _Bar(NamedTuple):
    x: float
    height: float
    label: str
    total: int


class _Series(NamedTuple):
    name: str
    peak: int
    bars: tuple[_Bar, ...]


@dataclass(frozen=True)
class Timeline:
    """The geometry of the timeline, in percentages, so that it stretches and its text does not."""

    step_name: str
    bar_width: float
    alerts: _Series
    volume: _Series
    ticks: dict[float, str]
    """The label at each x."""


def lay_out_timeline(period: ScanPeriod, alert_timestamps: Sequence[int]) -> Timeline:
    """Place the bars of new alerts and of volume, and the ticks under them."""
    bins = period.bins
    slot = min(100 / bins.bins, _MAX_SLOT_WIDTH)
    centres = [50 + (index - (bins.bins - 1) / 2) * slot for index in range(bins.bins)]
    labels = bins.labels()

    def series(name: str, counts: Sequence[int]) -> _Series:
        peak = max(counts)
        bars = (
            _Bar(
                x=centre - slot * _BAR_SHARE / 2,
                height=max(100 * count / peak, _MIN_BAR_HEIGHT),
                label=label,
                total=count,
            )
            for centre, label, count in zip(centres, labels, counts, strict=True)
            if count
        )
        return _Series(name, peak, tuple(bars))

    if any(period.transactions_per_bin) or not any(period.token_transfers_per_bin):
        volume = series("Transactions", period.transactions_per_bin)
    else:
        volume = series("Token transfers", period.token_transfers_per_bin)
    strides = (stride for stride in _TICK_STRIDES if stride * slot >= _MIN_TICK_SPACING)
    stride = next(strides, bins.bins // 4)
    tick_bins = range(-bins.first_bin % stride, bins.bins, stride) or [0]
    return Timeline(
        step_name=bins.step.name,
        bar_width=slot * _BAR_SHARE,
        alerts=series("New alerts", bins.count(alert_timestamps)),
        volume=volume,
        ticks={centres[index]: labels[index] for index in tick_bins},
    )


def explorer_links(network: Network) -> dict[str, str]:
    """Return what comes before an address, a hash or a block's number in a link to it."""
    return {
        "address": network.address_url(""),
        "transaction": network.transaction_url(""),
        "block": network.block_url(0).removesuffix("0"),
    }


def render_report(summary: ScanSummary, findings: ReportFindings) -> str:
    """Return the HTML of a scan's report."""
    entries, network = findings.most_severe_first(), NETWORKS[summary.chain]
    style, script = asset_text("page.css"), "\n".join(map(asset_text, _SCRIPTS))
    alert_times = [entry.first_alert_timestamp for entry in entries]
    parties = (party for entry in entries for party in entry.parties.items())
    detectors = Counter(detector for entry in entries for detector in entry.latest.detectors)
    template = template_environment("txhound.analysis.report").get_template("page.html")
    page = template.render(
        summary=summary,
        network=network,
        suspects=len({address for address, roles in parties if Role.SUSPECT in roles}),
        detectors=detectors,
        only_wallets=detectors.keys() <= {WALLET_DETECTOR},
        severities=sorted({entry.latest.severity for entry in entries}, reverse=True),
        timeline=summary.period and lay_out_timeline(summary.period, alert_times),
        report={
            # Simulated addresses and hashes are on no explorer.
            "links": None if summary.simulated else explorer_links(network),
            "thresholds": {
                WALLET_DETECTOR: summary.threshold,
                TOKEN_DETECTOR: summary.token_threshold,
            },
            "findings": [finding_data(entry) for entry in entries],
        },
        style=style,
        script=script,
        policy=_content_security_policy(style, script),
    )
    # A file name that is not UTF-8 holds surrogates, which could not be written out.
    return page.encode(errors="backslashreplace").decode()


def _content_security_policy(style: str, script: str) -> str:
    def digest(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    return (
        f"default-src 'none'; style-src {digest(style)}; script-src {digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
