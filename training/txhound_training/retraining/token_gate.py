from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from txhound_training.metrics import measure, point_estimates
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
    """A token model's scores, with those that it gives after each token's first day."""

    first_day_scores: NDArray[np.float64]


def compare(current: TokenShowing | None, candidate: TokenShowing) -> gate.Figures:
    """Compare two token models. With no current one, the candidate is compared with chance."""
    shared = gate.compare(current or candidate, candidate, budget=1)
    figures = {name: shared[old] for name, old in _AS_FOR_WALLETS.items()}
    figures[FIRST_DAY] = _first_day(current or candidate), _first_day(candidate)
    if current:
        return figures
    figures[LOWER_BOUND] = CHANCE, lower_bound(candidate.is_fraud, candidate.last_scores)
    of_no_model = {THRESHOLD: 1, CAUGHT: 0, BENIGN: 0, UNLABELLED: 0}
    return {name: (of_no_model.get(name, CHANCE), new) for name, (_, new) in figures.items()}


def shortfalls(figures: gate.Figures) -> list[str]:
    """List the figures on which a token model loses. First days decide a tie at a perfect 1."""
    higher = {name for name, (old, new) in figures.items() if new > old}
    lower = {name for name, (old, new) in figures.items() if new < old}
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
    """Return the lower end of the 95% interval of the ROC-AUC."""
    return measure(is_fraud, scores, seed=0)["roc_auc"].low


def _first_day(scores: TokenShowing) -> float:
    return point_estimates(scores.is_fraud, scores.first_day_scores)["roc_auc"]
