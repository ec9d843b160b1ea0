"""Turns out-of-fold logits into probabilities, and probabilities into an alert threshold."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logit

from txhound.models.manifest import ModelEntry
from txhound.models.scorers import sigmoid
from txhound_training.datasets.examples import ExampleLabel, Examples

# Keeps the slopes finite when the classes are perfectly separated.
_RIDGE = 1e-4
_MIN_SCORE = 1e-9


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
