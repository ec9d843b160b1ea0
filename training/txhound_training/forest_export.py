from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from txhound.models.reasons import Forest

# Single-precision sums of multiples of this are exact below 64. So ONNX Runtime gives the same
# logit in whatever order it adds the trees, which depends on batch size and threads.
_LEAF_STEP = 2.0**-18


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
