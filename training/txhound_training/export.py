"""Exports models to ONNX, checks that serving agrees with them, and describes their training."""

import logging
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper

from txhound.models.manifest import FeatureEntry
from txhound.models.reasons import Forest
from txhound.models.runtime import open_sessions
from txhound.models.scorers import run_model
from txhound.settings import Device
from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.folders import LabelledFolder, TokenFolder
from txhound_training.recipe import Recipe, TokenRecipe

MAX_LOGIT_ERROR = 1e-3
_SAMPLE_SIZE = 10_000

# Single-precision sums of multiples of this are exact below 64. So ONNX Runtime gives the same
# logit in whatever order it adds the trees, which depends on batch size and threads.
_LEAF_STEP = 2.0**-18


class ExportError(Exception):
    """An exported model does not give the logits of its original."""


def module_to_onnx(
    module: torch.nn.Module,
    arguments: Iterable[object],
    dynamic_axes: list[Any],
    inputs: Iterable[str],
    outputs: Sequence[str],
) -> bytes:
    """Export a torch module. `dynamic_axes` names each argument's axes of variable length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(arguments),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=dynamic_axes,
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter records stack traces, and with them the paths of the training machine.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    return bytes(model.SerializeToString())


def exactly_summable(leaves: NDArray[Any]) -> NDArray[Any]:
    """Round leaf values so that their sum does not depend on the order of addition."""
    return np.asarray(np.round(leaves / _LEAF_STEP) * _LEAF_STEP)


def forest_to_onnx(forest: Forest, features: int) -> bytes:
    """Export trees from the same table of nodes that explains their scores."""
    nodes = np.arange(len(forest.left))
    tree = np.searchsorted(forest.roots, nodes, side="right") - 1
    root, is_leaf = forest.roots[tree], forest.left == nodes
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["features"],
        ["logit"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=tree.tolist(),
        nodes_nodeids=(nodes - root).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LT").tolist(),
        nodes_featureids=forest.feature.tolist(),
        nodes_values=forest.threshold.tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, forest.left - root).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, forest.right - root).tolist(),
        nodes_missing_value_tracks_true=forest.missing_left.astype(int).tolist(),
        target_treeids=tree[is_leaf].tolist(),
        target_nodeids=(nodes - root)[is_leaf].tolist(),
        target_ids=[0] * int(is_leaf.sum()),
        target_weights=forest.expected[is_leaf].tolist(),
    )
    shape = ("wallets", features)
    graph = helper.make_graph(
        [ensemble],
        "trees",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("logit", TensorProto.FLOAT, ["wallets", 1])],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return bytes(model.SerializeToString())


def checked_export(
    name: str,
    exported: bytes,
    original: Callable[[ModelInputs], NDArray[np.float64]],
    inputs: ModelInputs,
) -> float:
    """Return a wallet model's `export_error` on a sample of `inputs`."""
    sample = inputs.take(slice(None, None, max(1, len(inputs) // _SAMPLE_SIZE)))
    (session,) = open_sessions([exported], Device.CPU).sessions
    return export_error(name, run_model(session, sample), original(sample))


def export_error(name: str, served: NDArray[np.floating], original: NDArray[np.float64]) -> float:
    """Return the largest difference between two forms' logits. Raise if it is too large."""
    error = float(np.abs(served - original).max())
    if not error <= MAX_LOGIT_ERROR:
        raise ExportError(f"the exported {name} differs from its original by {error:.3g} in logit")
    return error


def feature_entry(name: str, benign: NDArray[np.float32], *, min_share: float) -> FeatureEntry:
    """Record a feature's median as typical, if at least `min_share` of benign rows have it."""
    defined = benign[~np.isnan(benign)]
    is_usual = len(defined) >= max(1, min_share * len(benign))
    return FeatureEntry(name, float(f"{np.median(defined):.4g}") if is_usual else None)


def provenance(
    folders: Sequence[LabelledFolder | TokenFolder], recipe: Recipe | TokenRecipe, package: str
) -> dict[str, Any]:
    """Record the recipe, the sizes of the folders, and the versions of torch and `package`."""
    sizes = []
    for folder in folders:
        if isinstance(folder, TokenFolder):
            unit, rows = "tokens", {"transfers": len(folder.transfers)}
        else:
            unit, rows = "wallets", {"transactions": len(folder.records.transactions)}
        frauds = sum(folder.labels.values())
        classes = {f"fraud_{unit}": frauds, f"benign_{unit}": len(folder.labels) - frauds}
        sizes.append({"name": folder.name, **rows, **classes})
    libraries = {name: version(name) for name in ("txhound", "torch", "torch-geometric", package)}
    return {"recipe": asdict(recipe), "libraries": libraries, "folders": sizes}
