"""Trials: which tokens a model learns from and scores, and how much of their histories it sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from txhound_training.datasets.folders import PARTS, part_of
from txhound_training.research.dlg_gnn.corpus import Corpus

DAY_SECONDS = 86_400
BORN_BEFORE_CUT = 0.7
"""The share of tokens that the split in time trains on."""

Scores = Mapping[str, NDArray[np.float64]]
"""By the name of a table's row, a score for each of `Trial.testing`. Higher means more suspect."""


class Horizon(StrEnum):
    """How much of each token's history a model is shown."""

    WHOLE = "whole histories"
    FIRST_DAY = "first 24 hours"
    """Transfers less than DAY_SECONDS after the token's first."""


@dataclass(frozen=True)
class Trial:
    """One split of a corpus into training and test tokens, at one horizon."""

    horizon: Horizon
    training: Mapping[bytes, bool]
    """True means fraud. These are the only labels that a contender may use."""
    testing: Sequence[bytes]
    part: int | None = None
    """In cross-validation, the one of PARTS that is tested."""
    cut_seconds: int | None = None
    """In the split in time, training may use no transfer at or after this block time."""


class Contender(Protocol):
    """A model in the comparison. It may keep what its trials share, if no label went into that."""

    def scores(self, trial: Trial) -> Scores:
        """Train and score. A row may be left out; one with only the holdout gets its own table."""


def fold_trials(corpus: Corpus, horizon: Horizon) -> list[Trial]:
    """Return a trial for each of PARTS, which tests on that part and trains on the others."""
    parts = {token: part_of(token) for token in corpus.labels}
    return [
        Trial(
            horizon,
            {token: is_fraud for token, is_fraud in corpus.labels.items() if parts[token] != part},
            [token for token in corpus.labels if parts[token] == part],
            part=part,
        )
        for part in PARTS
    ]


def time_trial(corpus: Corpus, horizon: Horizon) -> Trial:
    """Return the trial that trains on the older tokens and tests on the newer."""
    births = dict(zip(corpus.labels, corpus.histories.first_seconds, strict=True))
    cut = sorted(births.values())[int(BORN_BEFORE_CUT * len(births))]
    return Trial(
        horizon,
        {token: is_fraud for token, is_fraud in corpus.labels.items() if births[token] < cut},
        [token for token in corpus.labels if births[token] >= cut],
        cut_seconds=cut,
    )
