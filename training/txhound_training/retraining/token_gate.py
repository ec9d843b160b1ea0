"""Whether a candidate's contract model deserves publishing, and the threshold that it may have."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from txhound_training.metrics import measure
from txhound_training.retraining import gate

ROC_AUC = "token ROC-AUC"
LOWER_BOUND = "token ROC-AUC, lower bound"
FIRST_DAY = "token ROC-AUC, first day"
CAUGHT = "fraud tokens flagged"
BENIGN = "benign tokens flagged"
UNLABELLED = "unlabelled tokens flagged"
THRESHOLD = "token threshold"

CHANCE = 0.5

_AS_FOR_WALLETS = {
    THRESHOLD: gate.THRESHOLD,
    ROC_AUC: gate.ROC_AUC,
    CAUGHT: gate.CAUGHT,
    BENIGN: gate.BENIGN,
    UNLABELLED: gate.UNLABELLED,
}


@dataclass(frozen=True)
class TokenShowing(gate.Showing):
    first_day_scores: NDArray[np.float64]


def compare(current: TokenShowing | None, candidate: TokenShowing) -> gate.Figures:
    """With no current model, the candidate keeps its threshold and is held against chance."""
    shared = gate.compare(current or candidate, candidate, budget=1)
    figures = {name: shared[theirs] for name, theirs in _AS_FOR_WALLETS.items()}
    figures[FIRST_DAY] = _first_day(current or candidate), _first_day(candidate)
    if current:
        return figures
    figures[LOWER_BOUND] = CHANCE, lower_bound(candidate.is_fraud, candidate.last_scores)
    of_no_model = {THRESHOLD: 1, CAUGHT: 0, BENIGN: 0, UNLABELLED: 0}
    return {name: (of_no_model.get(name, CHANCE), ours) for name, (_, ours) in figures.items()}


def shortfalls(figures: gate.Figures) -> list[str]:
    """None means that the candidate wins. A tie at a perfect 1 is decided by first days."""
    higher = {name for name, (theirs, ours) in figures.items() if ours > theirs}
    lower = {name for name, (theirs, ours) in figures.items() if ours < theirs}
    passes = {
        ROC_AUC: ROC_AUC in higher or (figures[ROC_AUC][1] == 1 and FIRST_DAY in higher),
        FIRST_DAY: FIRST_DAY not in lower,
    }
    if LOWER_BOUND in figures:
        passes[LOWER_BOUND] = LOWER_BOUND in higher
    else:
        passes |= {name: name not in higher for name in (BENIGN, UNLABELLED)}
        # Or a threshold that nothing reaches would turn the alerts off.
        passes[CAUGHT] = figures[CAUGHT][1] > 0 or CAUGHT not in lower
    return [gate.against(name, *figures[name]) for name in passes if not passes[name]]


def lower_bound(is_fraud: NDArray[np.bool_], scores: NDArray[np.float64]) -> float:
    """Of the 95% interval of the ROC-AUC."""
    return measure(is_fraud, scores, seed=0)["roc_auc"].low


def _first_day(showing: TokenShowing) -> float:
    return measure(showing.is_fraud, showing.first_day_scores, 0, resamples=1)["roc_auc"].value
