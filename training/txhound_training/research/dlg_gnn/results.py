from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.analysis.estimates import Estimate
from txhound.chain.networks import Chain
from txhound_training.evaluation.report.curves import Curves
from txhound_training.metrics import measure
from txhound_training.research.dlg_gnn.options import LossName
from txhound_training.research.dlg_gnn.trials import Horizon


class Split(StrEnum):
    """How tokens were divided between training and testing."""

    FOLDS = "cross-validation"
    HOLDOUT = "holdout"
    TIME = "split in time"


@dataclass(frozen=True)
class StudyFigures:
    """One model's metrics on some test tokens."""

    roc_auc: Estimate
    pr_auc: Estimate
    best_f1: float
    """F1 at the best threshold for the test tokens, as in the paper: more than use would give."""

    @classmethod
    def of(cls, is_fraud: NDArray[np.bool_], scores: NDArray[np.float64], seed: int) -> Self:
        metrics, curves = measure(is_fraud, scores, seed), Curves.of(is_fraud, scores)
        points = zip(curves.precision, curves.recall, strict=True)
        best_f1 = max(2 * p * r / (p + r) for p, r in points if r)
        return cls(metrics["roc_auc"], metrics["pr_auc"], best_f1)


@dataclass(frozen=True)
class TrialResult:
    """Every model's metrics for one horizon and one split."""

    horizon: Horizon
    split: Split
    fraud_tokens: int
    """The frauds among the tokens tested."""
    benign_tokens: int
    models: dict[str, StudyFigures]
    """Empty where the split leaves a side without both classes."""
    curves: dict[str, Curves]
    cut_seconds: int | None = None


@dataclass(frozen=True)
class CorpusResult:
    """The results of every trial on one corpus."""

    name: str
    chain: Chain
    is_gog: bool
    fraud_tokens: int
    benign_tokens: int
    transfers: int
    outcomes: list[TrialResult]


@dataclass(frozen=True)
class Study:
    """The results on every corpus, with the options and the memory used."""

    seed: int
    steps: int | None
    loss: LossName
    device: str
    corpora: list[CorpusResult]
    peak_ram_bytes: int
    peak_vram_bytes: int | None
    """The peak of tensors alone, without CUDA's own context. None without a GPU."""
