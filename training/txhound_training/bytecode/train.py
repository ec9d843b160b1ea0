"""Fits a logistic regression to contracts' code, measures it by family and by time, and exports it.

A family is a group of near-identical contracts. It falls in one part, and counts as one example.
"""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from txhound.bytecode.disassembly import instructions_of
from txhound.bytecode.features import COLUMNS, DEFINITIONS_VERSION, CodeInputs, inputs_of
from txhound.errors import InputError
from txhound.models.bundle import Bundle, with_code_model
from txhound.models.manifest import CodeModel
from txhound.models.runtime import open_sessions, run
from txhound.models.scorers import sigmoid
from txhound.settings import Device
from txhound_training.datasets.folders import FOLDS, HOLDOUT, MIN_PER_CLASS, part_of
from txhound_training.export import export_error
from txhound_training.recipe import CodeRecipe

_FILE = "attack_contract.onnx"
_EARLIER_SHARE = 0.7
_EXPORTS_CHECKED = 200

_Mask = NDArray[np.bool_]


class _Examples:
    """Contracts as a sparse matrix, each weighted so that its family counts once."""

    def __init__(self, contracts: pl.DataFrame, recipe: CodeRecipe) -> None:
        self._recipe = recipe
        self.inputs = [inputs_of(instructions_of(code)) for code in contracts["code"]]
        columns, values = map(np.concatenate, zip(*self.inputs, strict=True))
        starts = np.cumsum([0, *(len(inputs.columns) for inputs in self.inputs)])
        self._matrix = csr_matrix((values, columns, starts), (len(contracts), COLUMNS))
        self.is_fraud: _Mask = contracts["is_fraud"].to_numpy()
        self.weights = contracts.select(1 / pl.len().over("family")).to_series().to_numpy()
        self.parts = np.array([part_of(family.encode()) for family in contracts["family"]])

    def fit(self, rows: _Mask) -> LogisticRegression:
        """Fit at even odds."""
        is_fraud, weights = self.is_fraud[rows], self.weights[rows]
        totals = np.bincount(is_fraud, weights)
        model = LogisticRegression(
            C=self._recipe.inverse_penalty,
            solver="liblinear",
            dual=True,
            max_iter=1000,
            random_state=self._recipe.seed,
        )
        balanced = weights * totals.mean() / totals[is_fraud.astype(int)]
        return model.fit(self._matrix[rows], is_fraud, sample_weight=balanced)

    def logits(self, model: LogisticRegression, rows: _Mask) -> NDArray[np.float64]:
        return np.asarray(model.decision_function(self._matrix[rows]), np.float64)

    def has_both_classes(self, rows: _Mask) -> bool:
        return len(set(self.is_fraud[rows].tolist())) == 2

    def cut(self, logits: NDArray[np.float64], rows: _Mask, budget: float) -> float:
        """Return the logit that this share of benign families passes."""
        benign = ~self.is_fraud[rows]
        weights = self.weights[rows][benign]
        return float(
            np.quantile(logits[benign], 1 - budget, weights=weights, method="inverted_cdf")
        )

    def figures(self, logits: NDArray[np.float64], rows: _Mask, cut: float) -> dict[str, float]:
        is_fraud, weights = self.is_fraud[rows], self.weights[rows]

        def share(of: _Mask, over: float) -> float:
            return float(np.average(logits[of] > over, weights=weights[of]))

        figures = {
            "fraud_families": weights[is_fraud].sum(),
            "benign_families": weights[~is_fraud].sum(),
            "roc_auc": roc_auc_score(is_fraud, logits, sample_weight=weights),
            "recall_at_1_percent": share(is_fraud, self.cut(logits, rows, 0.01)),
            "recall_at_a_tenth_percent": share(is_fraud, self.cut(logits, rows, 0.001)),
            "fraud_flagged": share(is_fraud, cut),
            "benign_flagged": share(~is_fraud, cut),
        }
        return {name: round(float(figure), 4) for name, figure in figures.items()}


def check_enough(contracts: pl.DataFrame) -> None:
    """Raise InputError unless there are enough families of each class."""
    for is_fraud, kind in ((True, "fraud"), (False, "benign")):
        families = contracts.filter(pl.col("is_fraud") == is_fraud)["family"].n_unique()
        if families < MIN_PER_CLASS:
            needed = f"training needs at least {MIN_PER_CLASS} of each class"
            raise InputError(f"only {families} families of {kind} contracts; {needed}")


def train_code(base: Bundle, contracts: pl.DataFrame, recipe: CodeRecipe) -> Bundle:
    """Return `base` with a new attack-contract model. Its thresholds are set out of fold."""
    check_enough(contracts)
    examples = _Examples(contracts, recipe)
    is_training, logits = examples.parts != HOLDOUT, np.zeros(len(contracts))
    for fold in FOLDS:
        if (is_fold := examples.parts == fold).any():
            logits[is_fold] = examples.logits(examples.fit(is_training & ~is_fold), is_fold)
    logits = logits[is_training]
    cut, targeted_cut = (
        examples.cut(logits, is_training, budget)
        for budget in (recipe.code_false_positive_budget, recipe.targeted_false_positive_budget)
    )
    model = examples.fit(is_training)
    metrics: dict[str, Any] = {"out_of_fold": examples.figures(logits, is_training, cut)}
    if examples.has_both_classes(~is_training):
        held = examples.logits(model, ~is_training)
        metrics["holdout"] = examples.figures(held, ~is_training, cut)
    metrics |= _by_time(examples, contracts, cut)
    exported = _to_onnx(model)
    sample = np.arange(len(contracts)) < _EXPORTS_CHECKED
    error = export_error(
        "attack-contract model",
        _served(exported, examples.inputs[:_EXPORTS_CHECKED]),
        examples.logits(model, sample),
    )
    threshold, targeted_threshold = sigmoid(np.array([cut, min(cut, targeted_cut)])).tolist()
    entry = CodeModel(
        feature_definitions=DEFINITIONS_VERSION,
        file=_FILE,
        threshold=threshold,
        targeted_threshold=targeted_threshold,
        metrics=metrics,
        provenance={
            "recipe": asdict(recipe),
            "libraries": {name: version(name) for name in ("txhound", "scikit-learn")},
            "contracts": len(contracts),
            "export_error": error,
        },
    )
    return with_code_model(base, entry, {_FILE: exported})


def _by_time(examples: _Examples, contracts: pl.DataFrame, cut: float) -> dict[str, Any]:
    """Fit on the earlier attackers, and test on the later ones against the holdout's benign."""
    first_dates = contracts.select(pl.col("date").min().over("family")).to_series()
    dated = first_dates.filter(contracts["is_fraud"]).drop_nulls().sort()
    if len(dated) < MIN_PER_CLASS:
        return {}
    since = dated[int(_EARLIER_SHARE * len(dated))]
    is_earlier = (first_dates < since).fill_null(False).to_numpy()
    is_later = (first_dates >= since).fill_null(False).to_numpy()
    is_held = examples.parts == HOLDOUT
    training = np.where(examples.is_fraud, is_earlier, ~is_held & ~is_later)
    test = np.where(examples.is_fraud, is_later, is_held)
    if not (examples.has_both_classes(training) and examples.has_both_classes(test)):
        return {}
    figures = examples.figures(examples.logits(examples.fit(training), test), test, cut)
    return {"by_time": {"tested_from": str(since), **figures}}


def _to_onnx(model: LogisticRegression) -> bytes:
    constants = {"weights": model.coef_.ravel(), "intercept": model.intercept_}
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["weights", "columns"], ["present"]),
            helper.make_node("Mul", ["present", "values"], ["terms"]),
            helper.make_node("ReduceSum", ["terms"], ["total"]),
            helper.make_node("Add", ["total", "intercept"], ["logit"]),
        ],
        "attack_contract",
        [
            helper.make_tensor_value_info("columns", TensorProto.INT64, ["features"]),
            helper.make_tensor_value_info("values", TensorProto.FLOAT, ["features"]),
        ],
        [helper.make_tensor_value_info("logit", TensorProto.FLOAT, [1])],
        [
            numpy_helper.from_array(array.astype(np.float32), name)
            for name, array in constants.items()
        ],
    )
    exported = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    return bytes(exported.SerializeToString())


def _served(exported: bytes, inputs: list[CodeInputs]) -> NDArray[np.float32]:
    (session,) = open_sessions([exported], Device.CPU).sessions
    return np.concatenate([run(session, own._asdict())["logit"] for own in inputs])
