"""Walks trees on the CPU several times faster than ONNX Runtime does, by never branching.

A group of rows goes down each tree together, a level at a time, so that no row waits for its last
comparison. A leaf leads to itself.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.state.compiled import compiled

_ROWS_PER_GROUP = 32
# Unsigned, or the kernel would check each index for counting from the end.
_NODE = np.dtype([("column", "u4"), ("threshold", "f4"), ("children", "u4", 2)], align=True)


class CompiledTrees:
    """Stands in for the session of some trees, given their `quick_forms.node_tables`."""

    def __init__(self, session: Any, tables: Mapping[str, NDArray[Any]]) -> None:
        self.get_inputs, self.get_outputs = session.get_inputs, session.get_outputs
        self.get_providers = session.get_providers
        self._roots, self._depth = tables["roots"].astype(np.uint32), int(tables["depth"])
        self._leaves, self._least_width = tables["leaf"], int(tables["feature"].max()) + 1
        self._nodes = nodes = np.empty(len(self._leaves), _NODE)
        nodes["column"] = 2 * tables["feature"] + (tables["if_missing"] == tables["left"])
        nodes["threshold"] = tables["threshold"]
        nodes["children"] = np.column_stack([tables["right"], tables["left"]])

    def run(self, _outputs: Sequence[str], feed: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        (features,) = feed.values()
        if features.shape[1] < self._least_width:
            raise ValueError(f"the trees read {self._least_width} features, and were given fewer")
        # Each feature comes twice. A missing one is below no threshold, and then below all.
        columns = np.empty((len(features), 2 * features.shape[1]), np.float32)
        columns[:, ::2], columns[:, 1::2] = features, np.fmax(features, -np.inf)
        logits, at = np.zeros(len(features)), np.empty(_ROWS_PER_GROUP, np.uint32)
        _add_leaves(columns, self._nodes, self._leaves, self._roots, self._depth, at, logits)
        return [logits.astype(np.float32)[:, None]]


@compiled
def _add_leaves(
    columns: NDArray[np.float32],
    nodes: Records,
    leaves: NDArray[np.float32],
    roots: NDArray[np.uint32],
    depth: int,
    at: NDArray[np.uint32],
    logits: NDArray[np.float64],
) -> None:
    for start in range(0, len(columns), _ROWS_PER_GROUP):
        group = columns[start : start + _ROWS_PER_GROUP]
        for root in roots:
            for row in range(len(group)):
                at[row] = root
            for _ in range(depth):
                for row in range(len(group)):
                    node = nodes[at[row]]
                    is_below = group[row, node["column"]] < node["threshold"]
                    at[row] = node["children"][np.uint32(is_below)]
            for row in range(len(group)):
                logits[start + row] += leaves[at[row]]
