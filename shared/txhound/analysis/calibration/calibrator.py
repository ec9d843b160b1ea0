"""Watches a replay, and then makes the bundle that would have met a budget on it."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from txhound.alerts.finding import Finding
from txhound.alerts.severity import Severity
from txhound.analysis.calibration.coverage import Coverage
from txhound.analysis.calibration.results import USUAL_FLOOR, Budget, Calibration, ModelResult
from txhound.analysis.calibration.revision import revised, trained_threshold
from txhound.analysis.calibration.survey import Survey
from txhound.analysis.calibration.thresholds import spend
from txhound.analysis.estimates import rate
from txhound.chain.clock import DAY_SECONDS, HOUR_SECONDS, block_times, format_span
from txhound.chain.columns import Records, addresses_of
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.models.bundle import Bundle
from txhound.models.drift import ModelKind, models_of
from txhound.models.wallet_scorer import can_alert
from txhound.pipeline import BatchResult, Pipeline

MIN_FINDINGS = 10
"""A threshold that rests on fewer could miss the budget by more than a factor of two."""
MIN_REFERENCE_SCORES = 200
"""With fewer, chance alone gives a PSI of over 0.05."""

_WARM_UP_SHARE = 0.2


class Calibrator:
    def __init__(self, pipeline: Pipeline, budget: Budget) -> None:
        self._pipeline, self._budget = pipeline, budget
        self._models = models_of(pipeline.bundle.manifest)
        self._surveys = {k: Survey(k, model.feature_names) for k, model in self._models.items()}
        self._clock: list[tuple[NDArray[np.int64], NDArray[np.int64]]] = []
        self._rule_findings: dict[str, tuple[int, str]] = {}
        """The block in which each was first a rule's, and that rule."""

    def add(self, batch: ChainBatch, outcome: BatchResult) -> None:
        """Takes each batch, with what the pipeline made of it."""
        pipeline, wallets, tokens = self._pipeline, outcome.due.wallets, outcome.due.tokens
        if batch.rows:
            self._clock.append(block_times(batch))
        scores = pipeline.scorer.wallets.score(wallets).combined
        is_material = can_alert(wallets, pipeline.bundle.manifest)
        self._note(ModelKind.WALLET, wallets, scores, is_material)
        if scored := pipeline.scorer.tokens.score(tokens):
            self._note(
                ModelKind.CONTRACT, tokens.tokens, scored.scores.combined, tokens.can_alert()
            )
        for finding in outcome.findings:
            if finding.uid not in self._rule_findings and (rule := _rule_behind(finding)):
                self._rule_findings[finding.uid] = finding.block_number, rule

    def finish(self) -> tuple[Bundle, Calibration]:
        """Raises InputError if the replay cannot tell how to meet the budget."""
        if not self._clock:
            raise InputError("there are no records to calibrate on")
        coverage = Coverage(*map(np.concatenate, zip(*self._clock, strict=True)))
        warm_up, allowed = self._warm_up_and_allowance(coverage)
        days, start = (coverage.seconds - warm_up) / DAY_SECONDS, coverage.block_at(warm_up)
        results = self._results(start, allowed)
        halfway = coverage.block_at((warm_up + coverage.seconds) / 2)
        by_rule = Counter(rule for block, rule in self._rule_findings.values() if block >= start)
        calibration = Calibration(
            old_version=self._pipeline.bundle.manifest.version,
            chain=self._pipeline.chain,
            alerts_per_day=self._budget.alerts_per_day,
            first_block=int(coverage.blocks[0]),
            last_block=int(coverage.blocks[-1]),
            first_time=int(coverage.times[0]),
            last_time=int(coverage.times[-1]),
            first_counted_block=start,
            warm_up_days=warm_up / DAY_SECONDS,
            counted_days=days,
            gaps=coverage.gaps,
            gap_days=coverage.gap_seconds / DAY_SECONDS,
            share_of_blocks=coverage.share_of_blocks,
            models={str(kind): result for kind, result in results.items()},
            findings_per_day=rate(sum(result.findings for result in results.values()), days),
            findings_in_second_half=sum(
                self._surveys[kind].peaks(halfway).findings(result.threshold)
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
        references = {
            kind: self._surveys[kind].sample(start).as_reference(calibration.chain)
            for kind, result in results.items()
            if result.has_reference
        }
        return revised(self._pipeline.bundle, calibration, references), calibration

    def _note(
        self,
        kind: ModelKind,
        records: Records,
        scores: NDArray[np.float64],
        can_alert: NDArray[np.bool_],
    ) -> None:
        self._surveys[kind].add_scored(records, scores)
        columns = records["last_block"], records["last_time"], scores, can_alert
        rows = zip(addresses_of(records), *(column.tolist() for column in columns), strict=True)
        self._surveys[kind].add_eligible(
            (address, block, score)
            for address, block, time, score, is_eligible in rows
            if is_eligible and not self._pipeline.alerter.label_index.is_cleared(address, time)
        )

    def _warm_up_and_allowance(self, coverage: Coverage) -> tuple[float, int]:
        """In seconds, and in findings after that."""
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

    def _results(self, start: int, allowed: int) -> dict[ModelKind, ModelResult]:
        peaks = {kind: survey.peaks(start) for kind, survey in self._surveys.items()}
        if not any(peaks.values()):
            raise InputError(
                "no wallet or token in these blocks has done enough to raise an alert at any "
                "threshold, so there is nothing to calibrate on"
            )
        floors = {
            kind: self._budget.floor or min(USUAL_FLOOR, trained_threshold(model))
            for kind, model in self._models.items()
        }
        seen = {kind: own for kind, own in peaks.items() if own}
        thresholds = spend(allowed, self._budget.contract_share, seen, floors)
        results = {}
        for kind, model in self._models.items():
            threshold, sample = (
                thresholds.get(kind, model.threshold),
                self._surveys[kind].sample(start),
            )
            is_enough, old = len(sample.scores) >= MIN_REFERENCE_SCORES, model.reference
            is_comparable = is_enough and old and old.chain is self._pipeline.chain
            shift = sample.shift_from(old) if old and is_comparable else None
            results[kind] = ModelResult(
                eligible=len(peaks[kind]),
                trained_threshold=trained_threshold(model),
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


def _rule_behind(finding: Finding) -> str | None:
    """That of its gravest signal. None if it would not be open but for a model."""
    if finding.cause.closes or not finding.rule_signals:
        return None
    gravest = max(finding.rule_signals, key=lambda signal: signal.severity)
    is_mere_evidence = finding.model_signals and gravest.severity is Severity.INFORMATIONAL
    return None if is_mere_evidence else gravest.detector
