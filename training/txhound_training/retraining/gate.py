"""Decides whether a candidate's models may be published, and with which thresholds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from txhound_training.metrics import measure, point_estimates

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

TOKEN_ROC_AUC = "token ROC-AUC"
TOKEN_LOWER_BOUND = "token ROC-AUC, lower bound"
TOKEN_FIRST_DAY = "token ROC-AUC, first day"
TOKEN_CAUGHT = "fraud tokens flagged"
TOKEN_BENIGN = "benign tokens flagged"
TOKEN_UNLABELLED = "unlabelled tokens flagged"
TOKEN_THRESHOLD = "token threshold"

CHANCE = 0.5


@dataclass(frozen=True)
class HoldoutScores:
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


@dataclass(frozen=True)
class TokenHoldoutScores(HoldoutScores):
    """A token model's scores, with those that it gives after each token's first day."""

    first_day_scores: NDArray[np.float64]


def compare(current: HoldoutScores, candidate: HoldoutScores, budget: float) -> Figures:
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
            found.append(_against(name, old, new))
    if all(figures.get(name) == (1, 1) for name in (ROC_AUC, ATTACKED)):
        found.append("the current bundle is already perfect on this holdout")
    return found


def compare_tokens(current: TokenHoldoutScores | None, candidate: TokenHoldoutScores) -> Figures:
    """Compare two token models. With no current one, the candidate is compared with chance."""
    shared = compare(current or candidate, candidate, budget=1)
    figures = {
        TOKEN_THRESHOLD: shared[THRESHOLD],
        TOKEN_ROC_AUC: shared[ROC_AUC],
        TOKEN_CAUGHT: shared[CAUGHT],
        TOKEN_BENIGN: shared[BENIGN],
        TOKEN_UNLABELLED: shared[UNLABELLED],
        TOKEN_FIRST_DAY: (_first_day(current or candidate), _first_day(candidate)),
    }
    if current:
        return figures
    figures[TOKEN_LOWER_BOUND] = CHANCE, lower_bound(candidate.is_fraud, candidate.last_scores)
    of_no_model = {TOKEN_THRESHOLD: 1, TOKEN_CAUGHT: 0, TOKEN_BENIGN: 0, TOKEN_UNLABELLED: 0}
    return {name: (of_no_model.get(name, CHANCE), new) for name, (_, new) in figures.items()}


def token_shortfalls(figures: Figures) -> list[str]:
    """List the figures on which a token model loses. First days decide a tie at a perfect 1."""
    higher = {name for name, (old, new) in figures.items() if new > old}
    lower = {name for name, (old, new) in figures.items() if new < old}
    passes = {
        TOKEN_ROC_AUC: TOKEN_ROC_AUC in higher
        or (figures[TOKEN_ROC_AUC][1] == 1 and TOKEN_FIRST_DAY in higher),
        TOKEN_FIRST_DAY: TOKEN_FIRST_DAY not in lower,
    }
    if TOKEN_LOWER_BOUND in figures:
        passes[TOKEN_LOWER_BOUND] = TOKEN_LOWER_BOUND in higher
    else:
        passes |= {name: name not in higher for name in (TOKEN_BENIGN, TOKEN_UNLABELLED)}
        # Or a threshold that nothing reaches would turn the alerts off.
        passes[TOKEN_CAUGHT] = figures[TOKEN_CAUGHT][1] > 0 or TOKEN_CAUGHT not in lower
    return [_against(name, *figures[name]) for name in passes if not passes[name]]


def lower_bound(is_fraud: NDArray[np.bool_], scores: NDArray[np.float64]) -> float:
    """Return the lower end of the 95% interval of the ROC-AUC."""
    return measure(is_fraud, scores, seed=0)["roc_auc"].low


def _first_day(scores: TokenHoldoutScores) -> float:
    return point_estimates(scores.is_fraud, scores.first_day_scores)["roc_auc"]


def _against(name: str, old: float, new: float) -> str:
    return f"{name} is {new:.6g}, against {old:.6g}"


def _flagged(peaks: NDArray[np.float64], threshold: float) -> int:
    return int((peaks >= threshold).sum())


def _lowest_flagging(peaks: NDArray[np.float64], limit: int) -> float:
    """Return the lowest threshold that flags at most `limit`. A peak of 0 is never flagged."""
    highest_unflagged = float(np.sort(peaks)[::-1][limit]) if limit < len(peaks) else 0.0
    return min(math.nextafter(highest_unflagged, 1), 1.0)
