"""Wallets of whole, unlabelled blocks, which are presumed honest.

A crawl of labelled wallets holds little of anyone else, so there every counterparty looks idle. On
a whole chain counterparties are busy, and a model could take that alone for honesty. So labelled
wallets are also shown with neighbours from the background.
"""

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.models.eligibility import Minimums, are_eligible
from txhound.sources.history import read_history
from txhound.wallets.features import NEIGHBOURS_TOPIC, WALLET_FEATURES
from txhound_training.datasets.examples import ExampleLabel, Examples
from txhound_training.datasets.folders import FOLDS, PARTS, LabelledFolder, part_of
from txhound_training.datasets.replay import milestone_examples

_MAX_LOGIT, _LOGITS_PER_STEP = 3, 2


def read_background(
    paths: Sequence[Path], chain: Chain, *, skip_bad_rows: bool, note: Callable[[str], None]
) -> list[ChainBatch]:
    """Read each file or folder of whole blocks as a history of its own."""
    histories = [read_history([path], chain=chain, skip_bad_rows=skip_bad_rows) for path in paths]
    for line in (line for history in histories for line in history.notes):
        note(line)
    return [history.records for history in histories]


@dataclass(frozen=True)
class Background:
    """The milestones at which background wallets outside the holdout could alert."""

    examples: Examples
    transactions: float
    """The blocks' transactions, less the holdout's share."""
    feature_names: Sequence[str]

    @classmethod
    def of(
        cls,
        histories: Sequence[ChainBatch],
        folders: Sequence[LabelledFolder],
        chain: Chain,
        feature_names: Sequence[str],
        minimums: Minimums,
    ) -> Self:
        """Replay the histories. They are numbered after the folders, whose wallets are left out."""
        labelled: Set[bytes] = {
            it for folder in folders for it in (*folder.labels, *folder.disputed)
        }

        def is_wanted(address: bytes) -> bool:
            return address not in labelled and part_of(address) in FOLDS

        examples = Examples.joined(
            [
                milestone_examples(records, chain, number, feature_names, is_wanted)
                for number, records in enumerate(histories, start=len(folders))
            ]
        )
        examples = examples.take(are_eligible(examples.about, minimums))
        if not len(examples):
            raise InputError("no wallet in the background has received enough to alert")
        examples.about["label"] = ExampleLabel.BENIGN
        transactions = sum(len(records.transactions) for records in histories)
        return cls(examples, transactions * len(FOLDS) / len(PARTS), feature_names)

    def weights(self, logits: NDArray[np.float64], total: float) -> NDArray[np.float64]:
        """Share a weight out, mostly to the milestones that a pilot model finds most like fraud."""
        wallets = self.examples.wallet_numbers()
        weights = np.exp(np.minimum(logits, _MAX_LOGIT) / _LOGITS_PER_STEP)
        weights /= np.sqrt(np.bincount(wallets)[wallets])
        return np.asarray(weights * total / weights.sum())

    def as_neighbours_of(self, examples: Examples, seed: int) -> Examples:
        """Give each wallet the neighbours of one background wallet, in place of its own."""
        topics = [WALLET_FEATURES[name].topic for name in self.feature_names]
        columns = np.array(topics) == NEIGHBOURS_TOPIC
        is_whole = ~np.isnan(self.examples.inputs.features[:, columns]).any(axis=1)
        donors = self.examples.take(np.flatnonzero(is_whole)) if is_whole.any() else self.examples
        owners, wallets = donors.wallet_numbers(), examples.wallet_numbers()
        chances = 1 / np.bincount(owners)[owners]
        rng = np.random.default_rng(seed)
        drawn = rng.choice(len(donors), wallets.max() + 1, p=chances / chances.sum())
        lent, own = donors.inputs.take(drawn[wallets]), examples.inputs.features
        # A wallet that has paid nobody still has no payees.
        features = np.where(columns & ~np.isnan(own), lent.features, own)
        about = examples.about.copy()
        for name in ("edge_inflow", "edge_age"):
            about[name] = donors.about[name][drawn[wallets]]
        return Examples(replace(lent, features=features), about)

    def threshold(self, scores: NDArray[np.float64], per_million: float) -> float:
        """Return the lowest score that makes at most so many Medium a million transactions."""
        may_be_medium = self.examples.about["may_be_medium"]
        peaks = np.zeros(len(scores) + 1)
        np.maximum.at(peaks, self.examples.wallet_numbers(), scores * may_be_medium)
        allowed = min(math.floor(per_million * self.transactions / 1e6), len(scores))
        return min(math.nextafter(float(np.sort(peaks)[::-1][allowed]), 1), 1.0)
