"""The graphs that DLG-GNN learns from, and how they are loaded within a memory budget.

They may be whole histories, or the bounded graphs that the stream captures. A graph that is too
large is split into parts (equation 2 of the paper), and small parts are loaded together as a pack.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

MEMORY_BYTES = 160_000_000
HIDDEN = 32
LAYERS = 2
EDGES_PER_NODE = 8
# A wallet with more counterparties than this is a pool, an exchange or an airdrop. It joins
# strangers, so it is no step of a trail.
HUB_PEERS = 32


@dataclass(frozen=True)
class TransferGraph:
    """One token's wallets and transfers, or a part of them. It has at least one node."""

    nodes: NDArray[np.float32]  # [nodes, node features]
    edge_index: NDArray[np.int64]
    """[2, edges]: a message goes from the node in row 0 to the node in row 1. May repeat."""
    edges: NDArray[np.float32]  # [edges, edge features]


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

    own: NDArray[np.int64]  # [tokens]
    related: NDArray[np.int64]
    """[tokens, places], with -1 in an empty place."""
    links: NDArray[np.float32]  # [tokens, places, link features]

    def __len__(self) -> int:
        return len(self.own)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        return type(self)(self.own[rows], self.related[rows], self.links[rows])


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


def most_nodes(memory_bytes: int = MEMORY_BYTES, hidden: int = HIDDEN, layers: int = LAYERS) -> int:
    """Return the paper's K: how many nodes, with `EDGES_PER_NODE` edges each, fit in training."""
    # In single-precision numbers: what each layer keeps for the backward pass, that pass's own
    # working space, and an allowance for indices and for up to about 16 features.
    per_message = (3 * hidden + 16) * layers + 3 * hidden + 40
    per_node = 2 * hidden * layers + 4 * hidden + 40
    return max(2, memory_bytes // (4 * (per_node + (EDGES_PER_NODE + 1) * per_message)))


def partition(
    graph: TransferGraph, most_nodes: int, max_edges: int | None = None
) -> Iterator[TransferGraph]:
    """Split a graph into parts within the limits. By default a node allows `EDGES_PER_NODE`.

    No edge is cut: each is in exactly one part, with both its wallets. So a wallet may be in
    several parts, and counts in the readout once for each. Hubs are repeated in this way.

    A trail is what stays connected without the hubs, with its transfers to and from them. One that
    fits in a part is never split. A larger one is cut into stretches of a depth-first walk.
    """
    max_edges = EDGES_PER_NODE * most_nodes if max_edges is None else max_edges
    if most_nodes < 2 or max_edges < 1:
        raise ValueError("a part must have room for one transfer and its two wallets")
    wallets, transfers = len(graph.nodes), len(graph.edges)
    if wallets <= most_nodes and transfers <= max_edges:
        yield graph
        return

    # A wallet with no transfer gets its place by way of a loop, which no part keeps.
    alone = np.flatnonzero(np.bincount(graph.edge_index.ravel(), minlength=wallets) == 0)
    ends = np.concatenate([graph.edge_index, np.stack([alone, alone])], axis=1)
    order, trail_ends = _along_trails(ends, wallets)
    for stretch in _stretches(ends[:, order], trail_ends, most_nodes, max_edges):
        rows = np.sort(order[stretch])
        members, renumbered = np.unique(ends[:, rows].ravel(), return_inverse=True)
        is_real = rows < transfers
        edge_index = renumbered.reshape(2, -1)[:, is_real]
        yield TransferGraph(graph.nodes[members], edge_index, graph.edges[rows[is_real]])


def _along_trails(
    ends: NDArray[np.int64], wallets: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Order the edges by trail and then by walk. Also return where each trail ends."""
    is_hub = np.diff(_undirected(ends, wallets).indptr) > HUB_PEERS
    steps = ends[:, ~is_hub[ends].any(axis=0)]
    _, trail = csgraph.connected_components(_undirected(steps, wallets), directed=False)

    # One walk covers all trails once they are strung together. Hanging them from one root would
    # take quadratic time, as SciPy reads a node's neighbours anew on each return to it.
    _, firsts = np.unique(trail, return_index=True)
    strung = np.concatenate([steps, np.stack([firsts[:-1], firsts[1:]])], axis=1)
    walk = csgraph.depth_first_order(_undirected(strung, wallets), 0, return_predecessors=False)
    place = np.empty(wallets, np.int64)
    place[walk] = np.arange(wallets)

    # With its receiver where possible, so that a wallet gets all its messages in one part.
    senders, receivers = ends
    anchors = np.where(is_hub[receivers], senders, receivers)
    order = np.lexsort((place[anchors], trail[anchors]))
    return order, np.flatnonzero(np.diff(trail[anchors[order]], append=-1)) + 1


def _undirected(ends: NDArray[np.int64], wallets: int) -> csr_array:
    both_ways = np.concatenate([ends, ends[::-1]], axis=1)
    return csr_array((np.ones(both_ways.shape[1]), tuple(both_ways)), shape=(wallets, wallets))


def _stretches(
    ends: NDArray[np.int64], trail_ends: NDArray[np.intp], most_nodes: int, max_edges: int
) -> Iterator[slice]:
    """Yield the longest runs of edges within the limits, stopping at a trail's end if they can."""
    mentions = ends.T.ravel()
    by_wallet = np.argsort(mentions, kind="stable")
    is_repeat = mentions[by_wallet[1:]] == mentions[by_wallet[:-1]]
    last_seen_at_edge = np.full(len(mentions), -1)
    last_seen_at_edge[by_wallet[1:][is_repeat]] = by_wallet[:-1][is_repeat] // 2

    start = 0
    while start < ends.shape[1]:
        is_new = last_seen_at_edge[2 * start : 2 * (start + max_edges)] < start
        stop = start + int(np.searchsorted(np.cumsum(is_new)[1::2], most_nodes, side="right"))
        ended = np.searchsorted(trail_ends, stop, side="right")
        if ended and trail_ends[ended - 1] > start:
            stop = int(trail_ends[ended - 1])
        yield slice(start, stop)
        start = stop
