from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from txhound.sources.spilling.shelves import Shelves
from txhound_training.research.dlg_gnn.corpus import Corpus
from txhound_training.research.dlg_gnn.histories import TokenHistory
from txhound_training.research.dlg_gnn.windows import Window
from txhound_training.tokens.graphs import TransferGraph, partition

_PARTS = pa.schema(
    {
        "nodes": pa.list_(pa.float32()),
        "edge_index": pa.list_(pa.int32()),
        "edges": pa.list_(pa.float32()),
    }
)
_NODE_FEATURES = 4
_EDGE_FEATURES = 6


def transfer_graph(history: TokenHistory) -> TransferGraph:
    """Build a token's graph. All transfers from one wallet to another are one edge each way.

    A node has the logarithms of its degrees in and out, by transfers and by peers. An edge has its
    direction and the logarithms of: its total value, raw and as a share of the token's largest
    transfer; its transfers; and the times of its first and last, from the token's first.
    """
    ends = np.stack([history.sender, history.receiver])
    _, first_seen, by_id = np.unique(ends.T.ravel(), return_index=True, return_inverse=True)
    wallets = len(first_seen)
    senders, receivers = first_seen.argsort().argsort()[by_id].reshape(-1, 2).T
    pairs, first, pair_of, transfers = np.unique(
        senders * wallets + receivers, return_index=True, return_inverse=True, return_counts=True
    )
    pair_ends = np.stack(np.divmod(pairs, wallets))
    degrees = [
        np.bincount(end, minlength=wallets) for end in (receivers, senders, *pair_ends[::-1])
    ]

    ages = history.seconds - history.seconds[0]
    last_age = np.zeros(len(pairs), ages.dtype)
    np.maximum.at(last_age, pair_of, ages)
    size = np.log10(np.bincount(pair_of, 10 ** history.size.astype(float)))
    facts = np.column_stack(
        [size, size - history.size.max(), *np.log1p([transfers, ages[first], last_age])]
    ).astype(np.float32)
    directions = np.repeat(np.array([1, -1], np.float32), len(pairs))
    return TransferGraph(
        np.log1p(np.column_stack(degrees), dtype=np.float32),
        np.concatenate([pair_ends, pair_ends[::-1]], axis=1),
        np.column_stack([directions, np.tile(facts, (2, 1))]),
    )


class PartStore:
    """Partitions each window's graph when it is first asked for, and keeps the parts on disk."""

    def __init__(self, corpus: Corpus, most_nodes: int) -> None:
        self._corpus, self._most_nodes = corpus, most_nodes
        self._shelves = Shelves(_PARTS, corpus.histories.temp_dir)
        self._shelves_of: dict[Window, range] = {}

    def parts(self, window: Window) -> Iterator[TransferGraph]:
        if window not in self._shelves_of:
            self._store(window)
        for shelf in self._shelves_of[window]:
            nodes, edge_index, edges = (
                column.chunk(0).values.to_numpy() for column in self._shelves[shelf].columns
            )
            yield TransferGraph(
                nodes.reshape(-1, _NODE_FEATURES),
                edge_index.reshape(2, -1).astype(np.int64),
                edges.reshape(-1, _EDGE_FEATURES),
            )

    def _store(self, window: Window) -> None:
        first = self._shelves.rows
        for part in partition(transfer_graph(window.of(self._corpus)), self._most_nodes):
            arrays = part.nodes, part.edge_index.astype(np.int32), part.edges
            columns = [[array.ravel()] for array in arrays]
            self._shelves.put(self._shelves.rows, pa.table(columns, schema=_PARTS))
        self._shelves_of[window] = range(first, self._shelves.rows)


@dataclass(frozen=True)
class StoredGraphs:
    """A GraphSet of windows. It has no summaries, so the network sees what the paper's does."""

    store: PartStore
    windows: Sequence[Window]

    @property
    def summaries(self) -> NDArray[np.float32]:
        return np.empty((len(self.windows), 0), np.float32)

    def parts(self, graph: int) -> Iterator[TransferGraph]:
        return self.store.parts(self.windows[graph])
