import numpy as np
from numpy.typing import NDArray

TP, FN, FP, TN = 1.0, -2.0, -0.5, 0.1
"""The detector's reward for a true positive, false negative, false positive and true negative."""

BEST_CUT = (TN - FP) / (TN - FP + TP - FN)
"""The probability of fraud, 1/6, above which flagging earns more than passing."""


def detector_reward(is_fraud: bool, flagged: bool) -> float:
    if is_fraud:
        return TP if flagged else FN
    return FP if flagged else TN


def fraudster_reward(is_fraud: bool, flagged: bool, struck: bool) -> float:
    """Reward a bet that a wallet is a fraud which the detector will miss. The paper has none."""
    if not (struck and is_fraud):
        return 0.0
    return -1.0 if flagged else 1.0


def mean_reward(is_fraud: NDArray[np.bool_], flagged: NDArray[np.bool_]) -> float:
    return float(np.mean(list(map(detector_reward, is_fraud.tolist(), flagged.tolist()))))
