"""Two checks for bias in how labelled folders were collected.

If a model that sees only dates scores well, the crawl gives the class away. If trees fitted on one
folder fail on another, they have learnt that folder and not fraud.
"""

import numpy as np
import polars as pl
import xgboost
from numpy.typing import NDArray

from txhound_training.datasets.folders import FOLDS, PARTS, LabelledFolder, part_of

_PARAMETERS = {"objective": "binary:logistic", "base_score": 0.5, "max_depth": 4, "eta": 0.1}
_ROUNDS = 100
_DAY_SECONDS = 86_400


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
    day = pl.col("block_timestamp") / _DAY_SECONDS
    seen = (
        pl.DataFrame(folder.records.transactions.select(columns))
        .unpivot(index="block_timestamp", value_name="address")
        .group_by("address")
        .agg(first=day.min(), last=day.max())
    )
    wanted = pl.DataFrame({"address": pl.Series(addresses, dtype=pl.Binary)})
    return wanted.join(seen, "address", "left", maintain_order="left").drop("address").to_numpy()
