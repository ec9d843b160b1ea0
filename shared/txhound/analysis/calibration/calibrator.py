"""Records the scores of a replay, and makes the bundle that would have met a budget on it."""

import math
from collections import Counter
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from txhound.alerts.finding import Finding
from txhound.alerts.severity import Severity
from txhound.analysis.calibration.results import (
    DEFAULT_FLOOR,
    AlertBudget,
    Calibration,
    ModelCalibration,
)
from txhound.analysis.calibration.thresholds import ScoreRecorder, choose_thresholds
from txhound.analysis.estimates import rate
from txhound.chain.clock import DAY_SECONDS, HOUR_SECONDS, block_times, format_span
from txhound.chain.columns import Records, addresses_of
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.models.bundle import Bundle, versioned
from txhound.models.drift import ModelKind, models_of
from txhound.models.manifest import Manifest, TokenModel
from txhound.models.scorers import can_alert
from txhound.pipeline import BatchResult, Pipeline

MIN_FINDINGS = 10
"""A threshold that rests on fewer could miss the budget by more than a factor of two."""
MIN_REFERENCE_SCORES = 200
"""With fewer, chance alone gives a PSI of over 0.05."""

_WARM_UP_SHARE = 0.2
_MIN_GAP_SECONDS = 600
# A sparse history has long pauses that are not gaps, so a gap must also stand out from the rest.
_GAP_OVER_MEDIAN = 50
_PROVENANCE_KEY = "calibration"

_Model = TypeVar("_Model", Manifest, TokenModel)


class ReplayCoverage:
    """The block time that a replay of at least one block covers. Gaps in its blocks are left out."""

    def __init__(self, blocks: NDArray[np.int64], times: NDArray[np.int64]) -> None:
        self._blocks = blocks
        pauses, steps = np.diff(times).clip(0), np.diff(blocks)
        median = float(np.median(pauses)) if len(pauses) else 0
        is_gap = (steps > 1) & (pauses > max(_MIN_GAP_SECONDS, _GAP_OVER_MEDIAN * median))
        self.gaps, self.gap_seconds = int(is_gap.sum()), int(pauses[is_gap].sum())
        self.share_of_blocks = len(blocks) / (1 + int(np.where(is_gap, 1, steps).sum()))
        """The share of the blocks outside the gaps that have any record."""
        self._elapsed = np.r_[0, np.where(is_gap, 0, pauses).cumsum()]

    @property
    def seconds(self) -> int:
        return int(self._elapsed[-1])

    def block_at(self, seconds: float) -> int:
        """Return the first block at least `seconds` into the covered time, which must reach it."""
        return int(self._blocks[np.searchsorted(self._elapsed, seconds)])


class Calibrator:
    """Chooses new thresholds: call `add` for each batch of a replay, and then `finish`."""

    def __init__(self, pipeline: Pipeline, budget: AlertBudget) -> None:
        self._pipeline, self._budget = pipeline, budget
        self._models = models_of(pipeline.bundle.manifest)
        self._recorders = {
            kind: ScoreRecorder(kind, model.feature_names) for kind, model in self._models.items()
        }
        self._block_times: list[tuple[NDArray[np.int64], NDArray[np.int64]]] = []
        self._rule_findings: dict[str, tuple[int, str]] = {}
        """For each finding, the block in which a rule first accounted for it, and that rule."""

    def add(self, batch: ChainBatch, outcome: BatchResult) -> None:
        """Record a batch, and what the pipeline made of it."""
        pipeline, wallets, tokens = self._pipeline, outcome.due.wallets, outcome.due.tokens
        if batch.rows:
            self._block_times.append(block_times(batch))
        scores = pipeline.scorer.wallets.score(wallets).combined
        is_eligible = can_alert(wallets, pipeline.bundle.manifest)
        self._record(ModelKind.WALLET, wallets, scores, is_eligible)
        if scored := pipeline.scorer.tokens.score(tokens):
            scores = scored.scores.combined
            self._record(ModelKind.CONTRACT, tokens.tokens, scores, tokens.can_alert())
        for finding in outcome.findings:
            if finding.uid not in self._rule_findings and (rule := _rule_behind(finding)):
                self._rule_findings[finding.uid] = finding.block_number, rule

    def finish(self) -> tuple[Bundle, Calibration]:
        """Return the new bundle and its figures, or raise InputError if none meets the budget."""
        if not self._block_times:
            raise InputError("there are no records to calibrate on")
        blocks, times = map(np.concatenate, zip(*self._block_times, strict=True))
        coverage = ReplayCoverage(blocks, times)
        warm_up, allowed = self._warm_up_and_allowance(coverage)
        days, start = (coverage.seconds - warm_up) / DAY_SECONDS, coverage.block_at(warm_up)
        results = self._results(start, allowed)
        halfway = coverage.block_at((warm_up + coverage.seconds) / 2)
        by_rule = Counter(rule for block, rule in self._rule_findings.values() if block >= start)
        calibration = Calibration(
            old_version=self._pipeline.bundle.manifest.version,
            chain=self._pipeline.chain,
            alerts_per_day=self._budget.alerts_per_day,
            first_block=int(blocks[0]),
            last_block=int(blocks[-1]),
            first_time=int(times[0]),
            last_time=int(times[-1]),
            first_counted_block=start,
            warm_up_days=warm_up / DAY_SECONDS,
            counted_days=days,
            gaps=coverage.gaps,
            gap_days=coverage.gap_seconds / DAY_SECONDS,
            share_of_blocks=coverage.share_of_blocks,
            models={str(kind): result for kind, result in results.items()},
            findings_per_day=rate(sum(result.findings for result in results.values()), days),
            findings_in_second_half=sum(
                self._recorders[kind].peaks(halfway).findings(result.threshold)
                for kind, result in results.items()
            ),
            rule_findings=dict(by_rule.most_common()),
        )
        if calibration.findings > allowed:
            raise InputError(
                f"no threshold meets this budget: it allows {allowed:,} findings, and more "
                "addresses than that share the highest score, 1. Raise --alerts-per-day, or "
                "--allow those that are benign"
            )
        bundle = self._pipeline.bundle
        manifest = self._revise(bundle.manifest, ModelKind.WALLET, calibration)
        if manifest.contracts:
            token_model = self._revise(manifest.contracts, ModelKind.CONTRACT, calibration)
            manifest = replace(manifest, contracts=token_model)
        return Bundle(versioned(manifest), bundle.files), calibration

    def _record(
        self,
        kind: ModelKind,
        records: Records,
        scores: NDArray[np.float64],
        eligible: NDArray[np.bool_],
    ) -> None:
        self._recorders[kind].add_to_sample(records, scores)
        columns = records["last_block"], records["last_time"], scores, eligible
        rows = zip(addresses_of(records), *(column.tolist() for column in columns), strict=True)
        for address, block, time, score, is_eligible in rows:
            if is_eligible and not self._pipeline.alerter.label_index.is_cleared(address, time):
                self._recorders[kind].add_eligible(address, block, score)

    def _warm_up_and_allowance(self, coverage: ReplayCoverage) -> tuple[float, int]:
        """Return the warm-up in seconds, and the number of findings that are allowed after it."""
        hours, per_second = self._budget.warm_up_hours, self._budget.alerts_per_day / DAY_SECONDS
        warm_up = coverage.seconds * _WARM_UP_SHARE if hours is None else hours * HOUR_SECONDS
        allowed = math.floor(round((coverage.seconds - warm_up) * per_second, 6))
        if allowed < MIN_FINDINGS:
            counted = MIN_FINDINGS / per_second
            needed = counted / (1 - _WARM_UP_SHARE) if hours is None else counted + warm_up
            raise InputError(
                f"these blocks cover {format_span(coverage.seconds)}"
                f"{' between their gaps' if coverage.gaps else ''}, which is too short for "
                f"{self._budget.alerts_per_day:g} alerts a day. A threshold must rest on at least "
                f"{MIN_FINDINGS} findings after the warm-up: replay {format_span(needed)} or more"
            )
        return warm_up, allowed

    def _results(self, start: int, allowed: int) -> dict[ModelKind, ModelCalibration]:
        peaks = {kind: recorder.peaks(start) for kind, recorder in self._recorders.items()}
        if not any(peaks.values()):
            raise InputError(
                "no wallet or token in these blocks has done enough to raise an alert at any "
                "threshold, so there is nothing to calibrate on"
            )
        floors = {
            kind: self._budget.floor or min(DEFAULT_FLOOR, _trained_threshold(model))
            for kind, model in self._models.items()
        }
        seen = {kind: scores for kind, scores in peaks.items() if scores}
        thresholds = choose_thresholds(allowed, self._budget.contract_share, seen, floors)
        results = {}
        for kind, model in self._models.items():
            threshold = thresholds.get(kind, model.threshold)
            sample = self._recorders[kind].sample(start)
            is_enough, old = len(sample.scores) >= MIN_REFERENCE_SCORES, model.reference
            is_comparable = is_enough and old and old.chain is self._pipeline.chain
            shift = sample.shift_from(old) if old and is_comparable else None
            results[kind] = ModelCalibration(
                eligible=len(peaks[kind]),
                trained_threshold=_trained_threshold(model),
                old_threshold=model.threshold,
                threshold=threshold,
                floor=floors[kind],
                old_findings=peaks[kind].findings(model.threshold),
                findings=peaks[kind].findings(threshold),
                score_psi=shift.scores if shift else None,
                feature_psi=shift.features if shift else {},
                has_reference=is_enough,
            )
        return results

    def _revise(self, model: _Model, kind: ModelKind, calibration: Calibration) -> _Model:
        """Give a model's manifest its new threshold, drift reference and provenance.

        `validated_chains` stay as they are: a rate of alerts says nothing about their accuracy.
        """
        result = calibration.models[kind]
        if result.has_reference:
            sample = self._recorders[kind].sample(calibration.first_counted_block)
            model = replace(model, reference=sample.as_reference(calibration.chain))
        if not result.eligible:
            return model
        provenance = {
            "from_bundle": calibration.old_version,
            "chain": calibration.chain.value,
            "first_block": calibration.first_block,
            "first_counted_block": calibration.first_counted_block,
            "last_block": calibration.last_block,
            "counted_days": round(calibration.counted_days, 4),
            "alerts_per_day": calibration.alerts_per_day,
            "findings": result.findings,
            "floor": result.floor,
            "trained_threshold": result.trained_threshold,
        }
        is_moved = result.threshold != model.threshold
        return replace(
            model,
            threshold=result.threshold,
            metrics=_without_threshold_metrics(model.metrics) if is_moved else model.metrics,
            provenance={**model.provenance, _PROVENANCE_KEY: provenance},
        )


def _rule_behind(finding: Finding) -> str | None:
    """Return the rule of a finding's most severe signal, or None if only a model keeps it open."""
    if finding.cause.closes or not finding.rule_signals:
        return None
    most_severe = max(finding.rule_signals, key=lambda signal: signal.severity)
    only_adds_evidence = finding.model_signals and most_severe.severity is Severity.INFORMATIONAL
    return None if only_adds_evidence else most_severe.detector


def _trained_threshold(model: Manifest | TokenModel) -> float:
    """Return the threshold that a model had before any calibration."""
    earlier = model.provenance.get(_PROVENANCE_KEY)
    trained = earlier.get("trained_threshold") if isinstance(earlier, dict) else None
    return trained if isinstance(trained, float) and 0 < trained <= 1 else model.threshold


def _without_threshold_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    """Drop the metrics that depend on the threshold, as only labels could measure them again."""
    return {
        name: _without_threshold_metrics(value) if isinstance(value, dict) else value
        for name, value in metrics.items()
        if "flagged" not in name
    }
