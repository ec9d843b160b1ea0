"""Whether a candidate deserves to be published, and the threshold that it may have."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from txhound_training.metrics import measure

Figures = dict[str, tuple[float, float]]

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
    """How one bundle scored. A peak is a wallet's highest score when it could have alerted."""

    threshold: float
    is_fraud: NDArray[np.bool_]
    """Of the holdout's labelled wallets, as are the next two."""
    last_scores: NDArray[np.float64]
    peaks: NDArray[np.float64]
    unlabelled_peaks: NDArray[np.float64]

    @property
    def budgeted(self) -> dict[str, NDArray[np.float64]]:
        return {BENIGN: self.peaks[~self.is_fraud], UNLABELLED: self.unlabelled_peaks}

    def caught(self, threshold: float) -> int:
        return _flagged(self.peaks[self.is_fraud], threshold)


def compare(current: Showing, candidate: Showing, budget: float) -> Figures:
    """Raises the candidate's threshold until it flags no more doubtful wallets than `current`."""
    allowed = {name: _flagged(p, current.threshold) for name, p in current.budgeted.items()}
    at_par = max(_lowest_flagging(p, allowed[name]) for name, p in candidate.budgeted.items())
    threshold = max(candidate.threshold, at_par)
    theirs, ours = (measure(s.is_fraud, s.last_scores, 0, 1) for s in (current, candidate))
    caught = current.caught(current.threshold)
    figures: Figures = {
        THRESHOLD: (current.threshold, threshold),
        ROC_AUC: (theirs["roc_auc"].value, ours["roc_auc"].value),
        RECALL: (theirs["recall_at_1pct_fpr"].value, ours["recall_at_1pct_fpr"].value),
        CAUGHT: (caught, candidate.caught(threshold)),
        **{name: (allowed[name], _flagged(p, threshold)) for name, p in candidate.budgeted.items()},
    }
    # A bundle that has drifted far over its budget catches fraud by flagging everybody.
    if any(allowed[name] > math.ceil(budget * len(p)) for name, p in current.budgeted.items()):
        figures[CAUGHT_AT_PAR] = caught, candidate.caught(at_par)
    return figures


def shortfalls(figures: Mapping[str, tuple[float, float]]) -> list[str]:
    """None means that the candidate wins on these figures. A tie passes only at a perfect 1."""
    found = []
    for name, (theirs, ours) in figures.items():
        if name in (ROC_AUC, ATTACKED):
            passes = ours > theirs or ours == 1
        elif name in (BENIGN, UNLABELLED):
            passes = ours <= theirs
        else:
            is_judged = name != THRESHOLD and not (name == CAUGHT and CAUGHT_AT_PAR in figures)
            passes = ours >= theirs or not is_judged
        if not passes:
            found.append(against(name, theirs, ours))
    if all(figures.get(name) == (1, 1) for name in (ROC_AUC, ATTACKED)):
        found.append("the current bundle is already perfect on this holdout")
    return found


def against(name: str, theirs: float, ours: float) -> str:
    return f"{name} is {ours:.6g}, against {theirs:.6g}"


def _flagged(peaks: NDArray[np.float64], threshold: float) -> int:
    return int((peaks >= threshold).sum())


def _lowest_flagging(peaks: NDArray[np.float64], most: int) -> float:
    """Above 0, which is the peak of a wallet that could never alert."""
    highest_unflagged = float(np.sort(peaks)[::-1][most]) if most < len(peaks) else 0.0
    return min(math.nextafter(highest_unflagged, 1), 1.0)
