from dataclasses import dataclass

from txhound.analysis.estimates import Estimate
from txhound_training.evaluation.report.curves import Curves

Metrics = dict[str, Estimate]


@dataclass(frozen=True)
class Headline:
    """The three figures by which a wallet model is judged. One is None if a class is missing."""

    roc_auc: Estimate | None
    fraud_flagged: Estimate | None
    benign_flagged: Estimate | None


@dataclass(frozen=True)
class FolderResult:
    """A bundle's figures on one folder, or on all folders pooled."""

    name: str
    fraud_wallets: int
    benign_wallets: int
    whole_history: dict[str, Metrics]
    """The metrics of each model, as of each wallet's last activity."""
    first_transactions: dict[str, Metrics]
    ever_flagged: dict[str, Estimate | None]
    """The share of each class that passed the alert threshold at any milestone."""
    curves: dict[str, Curves]
    """The curves of each model at last activity. Empty unless they were asked for."""
    views: dict[str, Headline]
    """The combined score's figures on whole histories and on impaired ones."""


@dataclass(frozen=True)
class CrossSetResult:
    """The metrics, on each folder, of trees that were fitted afresh on some folders."""

    trained_on: str
    tested_on: dict[str, Metrics]


@dataclass(frozen=True)
class Evaluation:
    """Everything that `evaluate` reports of a bundle's wallet models."""

    bundle_version: str
    threshold: float
    wallets: str
    folders: list[FolderResult]
    pooled: FolderResult | None
    across_folders: list[CrossSetResult]
