"""Two checks for bias in how labelled folders were collected.

If a model that sees only dates scores well, the crawl gives the class away. If trees fitted on one
folder fail on another, they have learnt that folder and not fraud.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import xgboost
from numpy.typing import NDArray
from rich.progress import Progress

from txhound.analysis.estimates import Estimate
from txhound.chain.clock import DAY_SECONDS
from txhound.models.scorers import NO_EVIDENCE, sigmoid
from txhound_training.datasets.examples import Examples, example_weights
from txhound_training.datasets.folders import FOLDS, HOLDOUT, PARTS, LabelledFolder, part_of
from txhound_training.metrics import measure
from txhound_training.recipe import Recipe
from txhound_training.wallets.trees import Trees

_PARAMETERS = {"objective": "binary:logistic", "base_score": 0.5, "max_depth": 4, "eta": 0.1}
_ROUNDS = 100


def date_scores(folder: LabelledFolder, *, with_last_date: bool) -> dict[bytes, float]:
    """Score each labelled wallet from the date of its first transaction, and maybe its last.

    The model for a wallet is fitted within this folder, on folds that the wallet is not in.
    """
    addresses = sorted(folder.labels)
    days = _first_and_last_days(folder, addresses)[:, : 2 if with_last_date else 1]
    is_fraud = np.array([folder.labels[address] for address in addresses], np.bool_)
    parts = np.array([part_of(address) for address in addresses])
    scores = np.full(len(addresses), 0.5)
    for part in PARTS:
        training, tested = np.isin(parts, FOLDS) & (parts != part), parts == part
        if training.any() and tested.any():
            matrix = xgboost.DMatrix(days[training], is_fraud[training])
            trees = xgboost.train(_PARAMETERS, matrix, _ROUNDS)
            scores[tested] = trees.inplace_predict(days[tested])
    return dict(zip(addresses, scores.tolist(), strict=True))


def _first_and_last_days(folder: LabelledFolder, addresses: list[bytes]) -> NDArray[np.float64]:
    columns = ["block_timestamp", "from_address", "to_address", "contract_address"]
    day = pl.col("block_timestamp") / DAY_SECONDS
    seen = (
        pl.DataFrame(folder.records.transactions.select(columns))
        .unpivot(index="block_timestamp", value_name="address")
        .group_by("address")
        .agg(first=day.min(), last=day.max())
    )
    wanted = pl.DataFrame({"address": pl.Series(addresses, dtype=pl.Binary)})
    return wanted.join(seen, "address", "left", maintain_order="left").drop("address").to_numpy()


@dataclass(frozen=True)
class CrossSetResult:
    """The metrics, on each folder, of trees that were fitted afresh on some folders."""

    trained_on: str
    tested_on: dict[str, dict[str, Estimate]]


def cross_set_results(
    examples: Examples, names: Sequence[str], seed: int, progress: Progress
) -> list[CrossSetResult]:
    """Fit trees on each folder alone and on all but each one, and test on every holdout."""
    about, numbers = examples.about, range(len(names))
    choices = {name: [n] for n, name in enumerate(names)}
    if len(names) > 2:
        choices |= {
            f"all but {name}": [m for m in numbers if m != n] for n, name in enumerate(names)
        }
    tested = examples.take((about["part"] == HOLDOUT) & about["is_last"])
    usable = (about["part"] != HOLDOUT) & (about["activity"] > 0)
    results = []
    for title, chosen in progress.track(choices.items(), description="Fitting across folders"):
        training = examples.take(usable & np.isin(about["folder"], chosen))
        if training.is_fraud.all() or not training.is_fraud.any():
            continue
        trees = Trees.fit(training, example_weights(training), rounds=Recipe.tree_rounds, seed=seed)
        scores = np.where(
            tested.about["activity"], sigmoid(trees.logits(tested.inputs)), NO_EVIDENCE
        )
        rows = {name: tested.about["folder"] == n for n, name in enumerate(names)}
        figures = {name: measure(tested.is_fraud[r], scores[r], seed) for name, r in rows.items()}
        results.append(CrossSetResult(title, figures))
    return results
