"""Records the scores of a replay, and makes the bundle that would have met a budget on it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from txhound.alerts.finding import Finding
from txhound.alerts.severity import Severity
from txhound.analysis.calibration.results import (
    DEFAULT_FLOOR,
    AlertBudget,
    Calibration,
    ModelCalibration,
)
from txhound.analysis.estimates import rate
from txhound.chain.clock import DAY_SECONDS, HOUR_SECONDS, block_times, format_span
from txhound.chain.columns import Records, addresses_of
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.models.bundle import Bundle, versioned
from txhound.models.drift import ModelKind, ScoreSample, models_of
from txhound.models.eligibility import can_alert
from txhound.models.manifest import Manifest, TokenModel
from txhound.pipeline import BatchResult, Pipeline

MIN_FINDINGS = 10
"""A threshold that rests on fewer could miss the budget by more than a factor of two."""
MIN_REFERENCE_SCORES = 200
"""With fewer, chance alone gives a PSI of over 0.05."""

_MAX_SAMPLED = 50_000
_WARM_UP_SHARE = 0.2
_MIN_GAP_SECONDS = 600
# A sparse history has long pauses that are not gaps, so a gap must also stand out from the rest.
_GAP_OVER_MEDIAN = 50
_PROVENANCE_KEY = "calibration"

_Model = TypeVar("_Model", Manifest, TokenModel)


class ReplayCoverage:
    """The block time that a replay of one block or more covers, without the gaps in its blocks."""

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
            is_comparable = is_enough and old and old.chain == self._pipeline.chain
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
            "chain": calibration.chain,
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


@dataclass(frozen=True)
class PeakScores:
    """Each address's highest score in the warm-up, and in the whole replay."""

    in_warm_up: NDArray[np.float64]
    overall: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.overall)

    def findings(self, threshold: float) -> int:
        """Count the addresses that first reach the threshold after the warm-up."""
        return int(self._findings(threshold))

    def threshold_for(self, max_findings: int, floor: float) -> float:
        """Return the lowest threshold that keeps within `max_findings`, as all higher ones do.

        It is 1 if there is none. A tie is never split, so some of the budget can be left unspent.
        """
        levels = np.unique(np.r_[self.in_warm_up, self.overall, floor, 1])
        levels = levels[levels >= floor]
        (too_many,) = np.nonzero(self._findings(levels) > max_findings)
        if not len(too_many):
            return floor
        # Halfway to the next score, so that a device with other rounding flags the same addresses.
        between = levels[too_many[-1] :][:2]
        return min(max(float(between.mean()), math.nextafter(between[0], 2)), 1)

    def _findings(self, thresholds: ArrayLike) -> NDArray[np.intp]:
        levels = np.asarray(thresholds)
        below_in_warm_up = np.searchsorted(np.sort(self.in_warm_up), levels)
        return np.asarray(below_in_warm_up - np.searchsorted(np.sort(self.overall), levels))


class ScoreRecorder:
    """Records one model's scores in a replay. It grows only with the addresses that could alert."""

    def __init__(self, kind: ModelKind, feature_names: Sequence[str]) -> None:
        self._kind, self._names = kind, feature_names
        self._highs: dict[bytes, list[tuple[int, float]]] = {}
        """The block and score of each new high of an address."""
        features = ("features", "f4", (len(feature_names),))
        self._sampled = np.empty(0, [("block", "i8"), ("score", "f8"), features])
        self._seen, self._stride = 0, 1

    def add_eligible(self, address: bytes, block: int, score: float) -> None:
        """Record the score of an address that only the threshold could keep from alerting."""
        highs = self._highs.setdefault(address, [])
        if score > (highs[-1][1] if highs else 0):
            highs.append((block, score))

    def add_to_sample(self, records: Records, scores: NDArray[np.float64]) -> None:
        """Keep every nth of all that a stream's scorer would see, and double n when full."""
        rows = slice(-self._seen % self._stride, None, self._stride)
        self._seen += len(records)
        if len(kept := records[rows]):
            added = np.empty(len(kept), self._sampled.dtype)
            added["block"], added["score"] = kept["last_block"], scores[rows]
            added["features"] = self._kind.features(kept, self._names)
            self._sampled = np.concatenate([self._sampled, added])
        while len(self._sampled) > _MAX_SAMPLED:
            self._sampled, self._stride = self._sampled[::2], 2 * self._stride

    def peaks(self, first_block: int) -> PeakScores:
        """Return the highest scores, for a warm-up that ends before `first_block`."""
        in_warm_up, overall = [], []
        for highs in filter(None, self._highs.values()):
            earlier = (score for block, score in highs if block < first_block)
            in_warm_up.append(max(earlier, default=0))
            overall.append(highs[-1][1])
        return PeakScores(np.array(in_warm_up, np.float64), np.array(overall))

    def sample(self, first_block: int) -> ScoreSample:
        """Return the sampled features and scores from `first_block` on."""
        kept = self._sampled[self._sampled["block"] >= first_block]
        return ScoreSample(self._names, kept["features"], kept["score"])


def choose_thresholds(
    findings: int,
    contract_share: float,
    peaks: Mapping[ModelKind, PeakScores],
    floors: Mapping[ModelKind, float],
) -> dict[ModelKind, float]:
    """Share `findings` among the models in `peaks`. What one leaves unspent goes to the other."""
    spent = dict.fromkeys(ModelKind, 0)
    if ModelKind.WALLET in peaks:
        spent[ModelKind.WALLET] = findings - math.floor(findings * contract_share)
    thresholds = {}
    for kind in (ModelKind.CONTRACT, ModelKind.WALLET, ModelKind.CONTRACT):
        if kind in peaks:
            left = findings - sum(count for other, count in spent.items() if other is not kind)
            thresholds[kind] = peaks[kind].threshold_for(left, floors[kind])
            spent[kind] = peaks[kind].findings(thresholds[kind])
    return {kind: thresholds[kind] for kind in peaks}
