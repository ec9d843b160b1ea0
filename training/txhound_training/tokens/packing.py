from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound_training.tokens.graphs import GraphSet, TransferGraph
from txhound_training.tokens.partition import EDGES_PER_NODE


@dataclass(frozen=True)
class Pack:
    """As many parts as fit in the memory budget, joined into one disconnected graph."""

    graph: TransferGraph
    owners: NDArray[np.int64]
    """[nodes]: the place of each node's graph among those asked for."""
    is_last: bool

    @classmethod
    def of(cls, parts: Sequence[TransferGraph], owners: Sequence[int], is_last: bool) -> Self:
        sizes = np.array([len(part.nodes) for part in parts])
        shifts = np.repeat(np.cumsum(sizes) - sizes, [len(part.edges) for part in parts])
        graph = TransferGraph(
            np.concatenate([part.nodes for part in parts]),
            np.concatenate([part.edge_index for part in parts], axis=1) + shifts,
            np.concatenate([part.edges for part in parts]),
        )
        return cls(graph, np.repeat(owners, sizes), is_last)


def packs(graphs: GraphSet, numbers: NDArray[np.int64], most_nodes: int) -> Iterator[Pack]:
    """Yield all parts of these graphs in order, packed. One over the limits is packed alone."""
    parts: list[TransferGraph] = []
    owners: list[int] = []
    nodes = edges = 0
    for owner, number in enumerate(numbers.tolist()):
        for part in graphs.parts(number):
            nodes, edges = nodes + len(part.nodes), edges + len(part.edges)
            if parts and (nodes > most_nodes or edges > EDGES_PER_NODE * most_nodes):
                yield Pack.of(parts, owners, is_last=False)
                parts, owners, nodes, edges = [], [], len(part.nodes), len(part.edges)
            parts.append(part)
            owners.append(owner)
    if parts:
        yield Pack.of(parts, owners, is_last=True)
