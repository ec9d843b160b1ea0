"""The graphs that DLG-GNN learns from, and how they are loaded within a memory budget.

They may be whole histories, or the bounded graphs that the stream captures.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class TransferGraph:
    """One token's wallets and transfers, or a part of them. It has at least one node."""

    nodes: NDArray[np.float32]
    """[nodes, node features]"""
    edge_index: NDArray[np.int64]
    """[2, edges]: a message goes from the node in row 0 to the node in row 1. May repeat."""
    edges: NDArray[np.float32]
    """[edges, edge features]"""


class GraphSet(Protocol):
    """Numbered graphs, which need not all be in memory. No value is NaN or infinite."""

    @property
    def summaries(self) -> NDArray[np.float32]:
        """[graphs, summary features]: facts about each whole graph. There may be no columns."""

    def parts(self, graph: int) -> Iterator[TransferGraph]:
        """Yield a graph's parts: at least one, each within the set's memory budget."""


@dataclass(frozen=True)
class Neighbourhoods:
    """Tokens to score, each with its strongest links in the meta-graph, by graph number."""

    own: NDArray[np.int64]
    """[tokens]"""
    related: NDArray[np.int64]
    """[tokens, places], with -1 in an empty place."""
    links: NDArray[np.float32]
    """[tokens, places, link features]"""

    def __len__(self) -> int:
        return len(self.own)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        return type(self)(self.own[rows], self.related[rows], self.links[rows])
