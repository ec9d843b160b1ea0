"""The figures that `evaluate` reports."""

from dataclasses import dataclass

from txhound.analysis.estimates import Estimate
from txhound_training.evaluation.report.curves import Curves

Metrics = dict[str, Estimate]


@dataclass(frozen=True)
class Headline:
    """None where the wallets of a class are lacking."""

    roc_auc: Estimate | None
    fraud_flagged: Estimate | None
    benign_flagged: Estimate | None


@dataclass(frozen=True)
class FolderResult:
    name: str
    fraud_wallets: int
    benign_wallets: int
    whole_history: dict[str, Metrics]
    """By model, as of each wallet's last activity."""
    first_transactions: dict[str, Metrics]
    ever_flagged: dict[str, Estimate | None]
    """By class: the share that passed the alert threshold at any milestone."""
    curves: dict[str, Curves]
    """By model, as of last activity. Empty unless they were asked for."""
    views: dict[str, Headline]
    """Of the combined score, on whole histories and on impaired ones."""


@dataclass(frozen=True)
class CrossSetResult:
    """Trees that were fitted afresh on some folders, and tested on each."""

    trained_on: str
    tested_on: dict[str, Metrics]


@dataclass(frozen=True)
class Evaluation:
    bundle_version: str
    threshold: float
    wallets: str
    folders: list[FolderResult]
    pooled: FolderResult | None
    across_folders: list[CrossSetResult]
