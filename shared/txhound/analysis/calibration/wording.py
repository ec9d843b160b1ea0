"""Describes a calibration in words: what it found, and why it may not hold."""

import math
from collections.abc import Iterator

from txhound.analysis.calibration.results import Calibration, ModelCalibration
from txhound.analysis.estimates import Z
from txhound.chain.clock import DAY_SECONDS, format_span, format_time
from txhound.chain.networks import NETWORKS

_SHIFTED_PSI = 0.25
_FEATURES_NAMED = 5
# Whole blocks are seldom empty, so with fewer than this the replay is a selection.
_MIN_SHARE_OF_BLOCKS = 0.8
_NEARLY_SPENT = 0.9


def summary(calibration: Calibration) -> Iterator[str]:
    """Yield the lines that `txhound calibrate` prints."""
    days, total = calibration.counted_days, calibration.findings_per_day
    yield (
        f"Replayed blocks {calibration.first_block} to {calibration.last_block} of "
        f"{NETWORKS[calibration.chain].title}, {format_time(calibration.first_time)} to "
        f"{format_time(calibration.last_time)}."
    )
    yield (
        f"Counted {_span(days)} from block {calibration.first_counted_block}, after a warm-up of "
        f"{_span(calibration.warm_up_days)}."
    )
    for kind, model in calibration.models.items():
        if model.eligible:
            yield (
                f"{kind.title()} threshold {model.old_threshold:.6f} -> {model.threshold:.6f}: "
                f"{_daily(model.old_findings / days)} -> {_daily(model.findings / days)} new "
                f"findings a day ({model.findings:,} of {model.eligible:,} that could alert)."
            )
    yield (
        f"Models in all: {_daily(total.value)} a day (95%: {_daily(total.low)} to "
        f"{_daily(total.high)}), for a budget of {calibration.alerts_per_day:g}."
    )
    by_rule = calibration.rule_findings
    each = ", ".join(f"{rule} {_daily(count / days)}" for rule, count in by_rule.items())
    yield (
        f"Rules, which no threshold governs: {_daily(sum(by_rule.values()) / days)} a day on top "
        f"of that{f' ({each})' if each else ''}."
    )
    for kind, model in calibration.models.items():
        if model.score_psi is not None:
            yield f"{kind.title()} drift since bundle {calibration.old_version}: {_drift(model)}."


def caveats(calibration: Calibration) -> Iterator[str]:
    """Yield each reason why the new thresholds may not meet the budget in production."""
    yield from _replay_caveats(calibration)
    days = calibration.counted_days
    if sum(calibration.rule_findings.values()) > calibration.alerts_per_day * days:
        yield (
            "the rules alone pass the budget. Import a list of known services, change their "
            "options, or raise a destination's least_severity"
        )
    is_unspent = calibration.findings_per_day.value < _NEARLY_SPENT * calibration.alerts_per_day
    for kind, model in calibration.models.items():
        if not model.eligible:
            yield (
                f"no {kind} here could alert, so the {kind} threshold is unchanged, and that "
                "model's alerts will come on top of the budget"
            )
        elif model.threshold == model.floor:
            yield (
                f"the {kind} threshold stops at the floor, {model.floor:.4g}, with budget to "
                f"spare: a lower one would flag ordinary {kind}s. --floor moves it"
            )
        elif is_unspent:
            yield f"{kind}s that tie just under the threshold would together pass the budget"
        if model.threshold < model.trained_threshold:
            yield (
                f"the {kind} threshold is under the {model.trained_threshold:.4f} that training "
                f"chose, so more benign {kind}s will be flagged than were then"
            )
        if model.eligible and not model.has_reference:
            yield f"too few {kind}s were scored to measure their drift, or to store a reference"


def _replay_caveats(calibration: Calibration) -> Iterator[str]:
    if calibration.gaps:
        yield (
            f"gaps in the blocks: {calibration.gaps:,}, of {_span(calibration.gap_days)} in all. "
            "That time is not counted, and histories lack what happened in it"
        )
    if calibration.share_of_blocks < _MIN_SHARE_OF_BLOCKS:
        yield (
            f"only {calibration.share_of_blocks:.1%} of the blocks have records. The budget holds "
            "for traffic like this: a stream of whole blocks may raise far more"
        )
    if calibration.counted_days < 1:
        yield "less than a day was counted, and traffic varies with the hour"
    later = calibration.findings_in_second_half
    earlier = calibration.findings - later
    if abs(later - earlier) > Z * math.sqrt(calibration.findings):
        yield (
            f"the rate has not settled: {earlier:,} findings in the first half of the counted "
            f"time, and {later:,} in the second. Replay more, or raise --warm-up-hours"
        )


def _drift(model: ModelCalibration) -> str:
    ranked = sorted(model.feature_psi.items(), key=lambda item: -item[1])
    shifted = sum(psi >= _SHIFTED_PSI for _, psi in ranked)
    highest = ", ".join(f"{name} {psi:.2f}" for name, psi in ranked[:_FEATURES_NAMED])
    return (
        f"PSI of scores {model.score_psi:.2f}; {shifted} of {len(ranked)} features reach "
        f"{_SHIFTED_PSI}; the highest are {highest}"
    )


def _span(days: float) -> str:
    return format_span(days * DAY_SECONDS)


def _daily(findings: float) -> str:
    return f"{findings:,.0f}" if findings >= 100 else f"{findings:.3g}"
