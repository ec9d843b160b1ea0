from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from txhound.analysis.estimates import Estimate, proportion
from txhound_training.evaluation.report.blocks import Table
from txhound_training.evaluation.results import Headline
from txhound_training.metrics import measure


def headline(
    is_fraud: NDArray[np.bool_], scores: NDArray[np.float64], flagged: NDArray[np.bool_], seed: int
) -> Headline:
    """Compute the headline figures from each wallet's last score and whether it was flagged."""
    fraud, benign = (proportion(int(flagged[c].sum()), int(c.sum())) for c in (is_fraud, ~is_fraud))
    return Headline(measure(is_fraud, scores, seed).get("roc_auc"), fraud, benign)


def headline_table(by_view: Mapping[str, Headline]) -> Table:
    rows = [
        [view, as_number(h.roc_auc), as_percent(h.fraud_flagged), as_percent(h.benign_flagged)]
        for view, h in by_view.items()
    ]
    return Table(["Histories", "ROC-AUC", "Fraud ever flagged", "Benign ever flagged"], rows)


def as_number(estimate: Estimate | None) -> str:
    return f"{estimate.value:.3f} [{estimate.low:.3f}, {estimate.high:.3f}]" if estimate else "-"


def as_percent(estimate: Estimate | None) -> str:
    return f"{estimate.value:.2%} [{estimate.low:.2%}, {estimate.high:.2%}]" if estimate else "-"
