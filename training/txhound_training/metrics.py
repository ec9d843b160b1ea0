"""Classification metrics, each with a 95% interval."""

import math

import numpy as np
from numpy.typing import NDArray

from txhound.analysis.estimates import Estimate

RESAMPLES = 500
FALSE_POSITIVE_RATE = 0.01
DECISION_SCORE = 0.5


def measure(
    is_fraud: NDArray[np.bool_], scores: NDArray[np.float64], seed: int, resamples: int = RESAMPLES
) -> dict[str, Estimate]:
    """Return every metric by name, or nothing if a class is missing.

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
