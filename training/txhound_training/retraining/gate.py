"""Decides whether a candidate's models may be published, and with which thresholds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from txhound_training.metrics import point_estimates

Figures = dict[str, tuple[float, float]]
"""Each figure by name: that of the current bundle, then that of the candidate."""

ROC_AUC = "ROC-AUC"
RECALL = "recall at 1% FP"
ATTACKED = "recall under attack"
CAUGHT = "fraud flagged"
CAUGHT_AT_PAR = "fraud flagged at equal FP"
BENIGN = "benign flagged"
UNLABELLED = "unlabelled flagged"
THRESHOLD = "threshold"


@dataclass(frozen=True)
class Showing:
    """One bundle's scores. A peak is an address's highest score when it could have alerted."""

    threshold: float
    is_fraud: NDArray[np.bool_]
    """A row for each labelled address of the holdout, as in the next two fields."""
    last_scores: NDArray[np.float64]
    peaks: NDArray[np.float64]
    unlabelled_peaks: NDArray[np.float64]

    @property
    def budgeted(self) -> dict[str, NDArray[np.float64]]:
        """The peaks of the addresses that count against the false-positive budget."""
        return {BENIGN: self.peaks[~self.is_fraud], UNLABELLED: self.unlabelled_peaks}

    def caught(self, threshold: float) -> int:
        return _flagged(self.peaks[self.is_fraud], threshold)


def compare(current: Showing, candidate: Showing, budget: float) -> Figures:
    """Compare two bundles' wallet models.

    The candidate's threshold is raised until it flags no more benign or unlabelled wallets than
    `current` does.
    """
    allowed = {name: _flagged(p, current.threshold) for name, p in current.budgeted.items()}
    at_par = max(_lowest_flagging(p, allowed[name]) for name, p in candidate.budgeted.items())
    threshold = max(candidate.threshold, at_par)
    old, new = (point_estimates(s.is_fraud, s.last_scores) for s in (current, candidate))
    caught = current.caught(current.threshold)
    figures: Figures = {
        THRESHOLD: (current.threshold, threshold),
        ROC_AUC: (old["roc_auc"], new["roc_auc"]),
        RECALL: (old["recall_at_1pct_fpr"], new["recall_at_1pct_fpr"]),
        CAUGHT: (caught, candidate.caught(threshold)),
        **{name: (allowed[name], _flagged(p, threshold)) for name, p in candidate.budgeted.items()},
    }
    # A bundle that has drifted far over its budget catches fraud by flagging everybody.
    if any(allowed[name] > math.ceil(budget * len(p)) for name, p in current.budgeted.items()):
        figures[CAUGHT_AT_PAR] = caught, candidate.caught(at_par)
    return figures


def shortfalls(figures: Mapping[str, tuple[float, float]]) -> list[str]:
    """List the figures on which the candidate loses. A tie passes only at a perfect 1."""
    found = []
    for name, (old, new) in figures.items():
        if name in (ROC_AUC, ATTACKED):
            passes = new > old or new == 1
        elif name in (BENIGN, UNLABELLED):
            passes = new <= old
        else:
            is_judged = name != THRESHOLD and not (name == CAUGHT and CAUGHT_AT_PAR in figures)
            passes = new >= old or not is_judged
        if not passes:
            found.append(against(name, old, new))
    if all(figures.get(name) == (1, 1) for name in (ROC_AUC, ATTACKED)):
        found.append("the current bundle is already perfect on this holdout")
    return found


def against(name: str, old: float, new: float) -> str:
    return f"{name} is {new:.6g}, against {old:.6g}"


def _flagged(peaks: NDArray[np.float64], threshold: float) -> int:
    return int((peaks >= threshold).sum())


def _lowest_flagging(peaks: NDArray[np.float64], limit: int) -> float:
    """Return the lowest threshold that flags at most `limit`. A peak of 0 is never flagged."""
    highest_unflagged = float(np.sort(peaks)[::-1][limit]) if limit < len(peaks) else 0.0
    return min(math.nextafter(highest_unflagged, 1), 1.0)
