"""Rewrites a bundle's ONNX models into forms that run faster, and compute nearly the same.

A bundle holds its networks in double precision, where no score depends on the size of its batch.
"""

import io
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

_MAX_TREE_DEPTH = 32


def in_single_precision(content: bytes) -> bytes:
    """Return the network with every double made a single.

    It is returned as it is if a constant in one of its nodes, or a branch, might hide a double.
    """
    model = onnx.load_from_string(content)
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if any(it.HasField("g") or it.t.data_type == TensorProto.DOUBLE for it in attributes):
        return content
    for weights in graph.initializer:
        if weights.data_type == TensorProto.DOUBLE:
            singles = numpy_helper.to_array(weights).astype(np.float32)
            weights.CopyFrom(numpy_helper.from_array(singles, weights.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.DOUBLE:
            attribute.i = TensorProto.FLOAT
    for value in (*graph.value_info, *graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.DOUBLE:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    return bytes(model.SerializeToString())


def trees_as_tensors(content: bytes) -> bytes | None:
    """Return trees as operations that a GPU has, or None if they are not as txhound exports them.

    Every row goes down all trees at once, a level at a time. A leaf leads to itself.
    """
    model = onnx.load_from_string(content)
    if (tables := _node_tables(model.graph)) is None:
        return None
    depth = int(tables.pop("depth"))
    (features,), (logit,) = model.graph.input, model.graph.output
    nodes: list[onnx.NodeProto] = []

    def apply(operation: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operation, inputs, [f"step{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    rows = apply("Shape", features.name, end=1)
    at = apply("Expand", "roots", apply("Concat", rows, "one", axis=0))
    for _ in range(depth):
        value = apply("GatherElements", features.name, apply("Gather", "feature", at), axis=1)
        is_below = apply("Less", value, apply("Gather", "threshold", at))
        known = apply("Where", is_below, apply("Gather", "left", at), apply("Gather", "right", at))
        at = apply("Where", apply("IsNaN", value), apply("Gather", "if_missing", at), known)
    apply("ReduceSum", apply("Gather", "leaf", at), "one")
    nodes[-1].output[0] = logit.name
    constants = tables | {"one": np.ones(1, np.int64)}
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "trees_as_tensors", [features], [logit], weights)
    opsets = [helper.make_opsetid("", 18)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def node_tables(content: bytes) -> bytes:
    """Return trees as an archive of arrays, or nothing if they are not as txhound exports them."""
    archive = io.BytesIO()
    if tables := _node_tables(onnx.load_from_string(content).graph):
        np.savez(archive, allow_pickle=False, **tables)
    return archive.getvalue()


def _node_tables(graph: onnx.GraphProto) -> dict[str, NDArray[Any]] | None:
    """Return each property of the trees' nodes as an array, with the nodes numbered throughout."""
    if [node.op_type for node in graph.node] != ["TreeEnsembleRegressor"]:
        return None
    given = {it.name: np.array(helper.get_attribute_value(it)) for it in graph.node[0].attribute}
    if not given.keys() >= {"n_targets", "nodes_values", "target_weights"}:
        return None
    trees, modes = given["nodes_treeids"], given["nodes_modes"]
    numbers, root = np.arange(len(trees)), trees.searchsorted(trees)
    if (
        given.keys() & {"base_values", "post_transform", "aggregate_function"}
        or given["n_targets"] != 1
        or not set(modes) <= {b"LEAF", b"BRANCH_LT"}
        or not np.array_equal(root + given["nodes_nodeids"], numbers)
    ):
        return None
    left, right = (
        np.where(modes == b"LEAF", numbers, root + given[f"nodes_{side}nodeids"]).astype(np.int32)
        for side in ("true", "false")
    )
    leaf = np.zeros(len(trees), np.float32)
    leaves = trees.searchsorted(given["target_treeids"]) + given["target_nodeids"]
    leaf[leaves] = given["target_weights"]
    tables = {
        "roots": np.unique(root).astype(np.int32),
        "feature": np.where(modes == b"LEAF", 0, given["nodes_featureids"]).astype(np.int32),
        "threshold": given["nodes_values"].astype(np.float32),
        "left": left,
        "right": right,
        "if_missing": np.where(given.get("nodes_missing_value_tracks_true", 0), left, right),
        "leaf": leaf,
    }
    # A kernel follows these numbers unchecked.
    children = np.r_[left, right]
    if min(children.min(), tables["feature"].min()) < 0 or children.max() >= len(leaf):
        return None
    tables["depth"] = np.array(_depth_of(tables))
    return tables if tables["depth"] <= _MAX_TREE_DEPTH else None


def _depth_of(tables: dict[str, NDArray[Any]]) -> int:
    level, depth = tables["roots"], 0
    while depth <= _MAX_TREE_DEPTH and len(level := level[tables["left"][level] != level]):
        level, depth = np.union1d(tables["left"][level], tables["right"][level]), depth + 1
    return depth
