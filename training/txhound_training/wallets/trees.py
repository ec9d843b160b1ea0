"""Gradient-boosted trees on a wallet's features."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xgboost
from numpy.typing import NDArray

from txhound.models.reasons import Forest
from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.examples import Examples
from txhound_training.export import exactly_summable, forest_to_onnx

_BINS = 64
_PARAMETERS = {
    "objective": "binary:logistic",
    "base_score": 0.5,
    "eta": 0.05,
    "max_bin": _BINS,
    "min_child_weight": 1.0,
    "subsample": 0.8,
    "colsample_bytree": 0.2,
}
# All else equal, more of these may only raise a score, or only lower it. The few recent frauds
# could otherwise be fitted by bends that no other wallet shares.
_RAISING = {
    "consolidation",
    "distinct_senders",
    "new_sender_share",
    "round_payments_in",
    "senders_per_day",
    "senders_per_recipient",
    "senders_per_session",
    "senders_per_transaction",
    "sweep_share",
}
_LOWERING = {
    "dust_share",
    "empty_share",
    "empty_transactions",
    "sessions",
    "transactions_sent",
    "two_way_peers",
    "unseen_transactions",
}
# Lighter examples are thinned out and the survivors given this weight: the fit is the same in
# expectation, and several times quicker.
_MIN_WEIGHT = 0.1


@dataclass(frozen=True)
class Trees:
    """A fitted XGBoost model."""

    booster: xgboost.Booster

    @classmethod
    def fit(
        cls,
        examples: Examples,
        weights: NDArray[np.float64],
        *,
        rounds: int,
        seed: int,
        feature_names: Sequence[str] = (),
        depth: int = 8,
    ) -> Self:
        """Fit the trees. With `feature_names`, some features get monotone constraints."""
        kept = np.random.default_rng(seed).random(len(weights)) < weights / _MIN_WEIGHT
        matrix = xgboost.QuantileDMatrix(
            examples.inputs.features[kept],
            examples.is_fraud[kept],
            weight=np.maximum(weights[kept], _MIN_WEIGHT),
            max_bin=_BINS,
        )
        parameters = {**_PARAMETERS, "max_depth": depth, "seed": seed}
        if directions := tuple((n in _RAISING) - (n in _LOWERING) for n in feature_names):
            parameters["monotone_constraints"] = directions
        return cls(xgboost.train(parameters, matrix, rounds))

    def logits(self, inputs: ModelInputs) -> NDArray[np.float64]:
        margins = self.booster.inplace_predict(inputs.features, predict_type="margin")
        return np.asarray(margins, np.float64)

    def forest(self) -> Forest:
        """Convert the trees to the table of nodes that is exported and explains scores."""
        model = json.loads(self.booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
        trees = model["trees"]
        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        offsets = roots.repeat(sizes)

        def column(name: str, dtype: type[np.generic]) -> NDArray[Any]:
            return np.concatenate([tree[name] for tree in trees]).astype(dtype)

        nodes = np.arange(sum(sizes), dtype=np.int32)
        is_leaf = column("left_children", np.int32) < 0
        left = np.where(is_leaf, nodes, column("left_children", np.int32) + offsets)
        right = np.where(is_leaf, nodes, column("right_children", np.int32) + offsets)
        # XGBoost keeps a leaf's value where a split keeps its threshold.
        conditions = column("split_conditions", np.float32)
        expected = np.where(is_leaf, exactly_summable(conditions), 0)
        cover = column("sum_hessian", np.float64)
        for node in nodes[~is_leaf][::-1].tolist():
            children = [left[node], right[node]]
            expected[node] = expected[children] @ cover[children] / cover[children].sum()
        return Forest(
            roots=roots,
            feature=column("split_indices", np.int32),
            threshold=np.where(is_leaf, np.float32(0), conditions),
            missing_left=column("default_left", np.bool_),
            left=left,
            right=right,
            expected=expected.astype(np.float32),
        )

    def to_onnx(self) -> bytes:
        return forest_to_onnx(self.forest(), self.booster.num_features())
