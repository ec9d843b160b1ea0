"""What the detector and the fraudster earn."""

import numpy as np
from numpy.typing import NDArray

TP, FN, FP, TN = 1.0, -2.0, -0.5, 0.1

BEST_CUT = (TN - FP) / (TN - FP + TP - FN)
"""1/6: above this probability of fraud, flagging earns more than passing."""


def detector_reward(is_fraud: bool, flagged: bool) -> float:
    if is_fraud:
        return TP if flagged else FN
    return FP if flagged else TN


def fraudster_reward(is_fraud: bool, flagged: bool, struck: bool) -> float:
    """The paper gives none. Ours bets that a wallet is a fraud which the detector will miss."""
    if not (struck and is_fraud):
        return 0.0
    return -1.0 if flagged else 1.0


def mean_reward(is_fraud: NDArray[np.bool_], flagged: NDArray[np.bool_]) -> float:
    return float(np.mean(list(map(detector_reward, is_fraud.tolist(), flagged.tolist()))))
