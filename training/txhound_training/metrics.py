"""Measures scores against labels, calibrates them, and chooses alert thresholds from them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logit

from txhound.analysis.estimates import Estimate
from txhound.models.manifest import ModelEntry
from txhound.models.scorers import sigmoid
from txhound_training.datasets.examples import ExampleLabel, Examples

RESAMPLES = 500
FALSE_POSITIVE_RATE = 0.01
DECISION_SCORE = 0.5

# Keeps the slopes finite when the classes are perfectly separated.
_RIDGE = 1e-4
_MIN_SCORE = 1e-9


def measure(
    is_fraud: NDArray[np.bool_], scores: NDArray[np.float64], seed: int, resamples: int = RESAMPLES
) -> dict[str, Estimate]:
    """Return every metric by name, with its 95% interval, or nothing if a class is missing.

    Intervals are percentiles of a bootstrap within each class.
    """
    if is_fraud.all() or not is_fraud.any():
        return {}
    negated, rank = np.unique(-scores, return_inverse=True)
    flagged = -negated > DECISION_SCORE
    classes = rank[is_fraud], rank[~is_fraud]

    def metrics(ranks: tuple[NDArray[np.intp], ...]) -> dict[str, float]:
        fraud, benign = (np.bincount(r, minlength=len(flagged)) for r in ranks)
        return _ranking(fraud, benign) | _decisions(fraud, benign, flagged)

    rng = np.random.default_rng(seed)
    draws = [metrics(tuple(rng.choice(c, len(c)) for c in classes)) for _ in range(resamples)]
    return {
        name: Estimate(value, *np.quantile([d[name] for d in draws], [0.025, 0.975]).tolist())
        for name, value in metrics(classes).items()
    }


def point_estimates(is_fraud: NDArray[np.bool_], scores: NDArray[np.float64]) -> dict[str, float]:
    """Return the metrics of `measure` without their intervals, which is much quicker."""
    estimates = measure(is_fraud, scores, seed=0, resamples=1)
    return {name: estimate.value for name, estimate in estimates.items()}


def _ranking(fraud: NDArray[np.intp], benign: NDArray[np.intp]) -> dict[str, float]:
    """Compute ranking metrics from each class's count at each distinct score, highest first."""
    true_positives, false_positives = fraud.cumsum(), benign.cumsum()
    frauds, benigns = true_positives[-1], false_positives[-1]
    affordable = false_positives <= math.floor(FALSE_POSITIVE_RATE * benigns)
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    return {
        "roc_auc": float(benign @ (true_positives - fraud / 2) / (frauds * benigns)),
        "pr_auc": float(fraud @ precision / frauds),
        "recall_at_1pct_fpr": float(true_positives[affordable].max(initial=0) / frauds),
    }


def _decisions(
    fraud: NDArray[np.intp], benign: NDArray[np.intp], flagged: NDArray[np.bool_]
) -> dict[str, float]:
    true_positives, false_negatives = int(fraud[flagged].sum()), int(fraud[~flagged].sum())
    false_positives, true_negatives = int(benign[flagged].sum()), int(benign[~flagged].sum())
    correct, errors = true_positives + true_negatives, false_positives + false_negatives
    metrics = {"accuracy": correct / (correct + errors)}
    for name, hits, false_hits, misses in (
        ("fraud", true_positives, false_positives, false_negatives),
        ("benign", true_negatives, false_negatives, false_positives),
    ):
        metrics[f"{name}_precision"] = hits / max(hits + false_hits, 1)
        metrics[f"{name}_recall"] = hits / (hits + misses)
        metrics[f"{name}_f1"] = 2 * hits / (2 * hits + errors)
    return metrics


@dataclass(frozen=True)
class Logistic:
    """A logistic regression on logits: Platt scaling of one model, or stacking of several.

    No slope is negative, so no model can count against its own prediction.
    """

    slopes: tuple[float, ...]
    intercept: float

    @classmethod
    def fit(
        cls, logits: NDArray[np.float64], is_fraud: NDArray[np.bool_], weights: NDArray[np.float64]
    ) -> Self:
        """Fit by weighted cross-entropy. `logits` has a column for each model."""
        design = np.column_stack([logits, np.ones(len(logits))])
        shares = weights / weights.sum()

        def loss(fitted: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            z = design @ fitted
            entropy = shares @ (np.logaddexp(0, z) - is_fraud * z)
            gradient = (shares * (sigmoid(z) - is_fraud)) @ design
            return entropy + _RIDGE * fitted @ fitted, gradient + 2 * _RIDGE * fitted

        bounds = [(0, None)] * logits.shape[1] + [(None, None)]
        fitted = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x.tolist()
        return cls(tuple(fitted[:-1]), fitted[-1])

    def probabilities(self, logits: NDArray[np.float64]) -> NDArray[np.float64]:
        return sigmoid(logits @ self.slopes + self.intercept)

    def entry(self, name: str, file: str, weight: float, error: float) -> ModelEntry:
        """Describe the one model that this scales, given its weight in the stack."""
        return ModelEntry(name, file, self.slopes[0], self.intercept, weight, export_error=error)


def precise_threshold(
    is_fraud: NDArray[np.bool_], peaks: NDArray[np.float64], precision: float
) -> float:
    """Return the lowest score above 0.5 that gives `precision`, or 1 if none does.

    Precision is read from a logistic curve through all that could alert, whose peaks are above 0.
    Counting would not do: under noisy labels precision is nearly flat, and one label moves the
    threshold a long way.
    """
    order = np.argsort(-peaks, kind="stable")[: np.count_nonzero(peaks)]
    if not len(order):
        return 1.0
    ranked = peaks[order]
    logits = logit(np.clip(ranked, _MIN_SCORE, 1 - _MIN_SCORE))[:, None]
    probabilities = Logistic.fit(logits, is_fraud[order], np.ones(len(order))).probabilities(logits)
    expected = probabilities.cumsum() / np.arange(1, len(order) + 1)
    is_precise = (expected >= precision) & (probabilities > 0.5) & (ranked > 0.5)
    return float(ranked[is_precise].min(initial=1))


def alert_threshold(
    examples: Examples, peaks: NDArray[np.float64], unlabelled_wallets: list[int], budget: float
) -> float:
    """Return the lowest score that flags at most `budget` of benign and unlabelled wallets.

    The budget holds in every folder. `peaks` is from `Examples.peaks`: a wallet is flagged if it
    ever passes the threshold.
    """
    one_each = examples.one_per_wallet()
    peaks, about = peaks[one_each], examples.about[one_each]
    highest_unflagged = 0.5
    for folder, unlabelled in enumerate(unlabelled_wallets):
        for label in (ExampleLabel.BENIGN, ExampleLabel.UNLABELLED):
            ranked = np.sort(peaks[(about["folder"] == folder) & (about["label"] == label)])[::-1]
            total = len(ranked) if label == ExampleLabel.BENIGN else unlabelled
            allowed = math.floor(budget * total)
            if allowed < len(ranked):
                highest_unflagged = max(highest_unflagged, float(ranked[allowed]))
    return min(math.nextafter(highest_unflagged, 1), 1.0)
