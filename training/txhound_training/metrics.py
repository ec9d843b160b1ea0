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
    """Intervals are percentiles of a bootstrap within each class. Empty without both classes."""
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


def _ranking(fraud: NDArray[np.intp], benign: NDArray[np.intp]) -> dict[str, float]:
    """The arguments count wallets at each distinct score, from the highest down."""
    caught, mistaken = fraud.cumsum(), benign.cumsum()
    frauds, benigns = caught[-1], mistaken[-1]
    affordable = mistaken <= math.floor(FALSE_POSITIVE_RATE * benigns)
    return {
        "roc_auc": float(benign @ (caught - fraud / 2) / (frauds * benigns)),
        "pr_auc": float(fraud @ (caught / np.maximum(caught + mistaken, 1)) / frauds),
        "recall_at_1pct_fpr": float(caught[affordable].max(initial=0) / frauds),
    }


def _decisions(
    fraud: NDArray[np.intp], benign: NDArray[np.intp], flagged: NDArray[np.bool_]
) -> dict[str, float]:
    caught, missed = int(fraud[flagged].sum()), int(fraud[~flagged].sum())
    mistaken, cleared = int(benign[flagged].sum()), int(benign[~flagged].sum())
    return {
        "accuracy": (caught + cleared) / (caught + cleared + missed + mistaken),
        **_one_class("fraud", right=caught, wrongly_in=mistaken, wrongly_out=missed),
        **_one_class("benign", right=cleared, wrongly_in=missed, wrongly_out=mistaken),
    }


def _one_class(name: str, *, right: int, wrongly_in: int, wrongly_out: int) -> dict[str, float]:
    return {
        f"{name}_precision": right / max(right + wrongly_in, 1),
        f"{name}_recall": right / (right + wrongly_out),
        f"{name}_f1": 2 * right / (2 * right + wrongly_in + wrongly_out),
    }
