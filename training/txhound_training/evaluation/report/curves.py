from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_curve, roc_curve


@dataclass(frozen=True)
class Curves:
    """The points of a model's ROC and precision-recall curves."""

    false_positive_rate: list[float]
    true_positive_rate: list[float]
    recall: list[float]
    precision: list[float]

    @classmethod
    def of(cls, is_fraud: NDArray[np.bool_], scores: NDArray[np.float64]) -> Self:
        """Compute both curves. There must be examples of both classes."""
        false_positives, true_positives, _ = roc_curve(is_fraud, scores)
        precision, recall, _ = precision_recall_curve(is_fraud, scores, drop_intermediate=True)
        # The last point, of precision 1 at recall 0, is a convention and no threshold gives it.
        precision[-1] = precision[-2]
        return cls(
            false_positive_rate=false_positives.tolist(),
            true_positive_rate=true_positives.tolist(),
            recall=recall.tolist(),
            precision=precision.tolist(),
        )
