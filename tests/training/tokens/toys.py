"""Small made-up graphs for the tests of DLG-GNN itself."""

from dataclasses import dataclass

import numpy as np

from txhound_training.tokens.graphs import Neighbourhoods, TransferGraph

NODE_FEATURES = 5
EDGE_FEATURES = 3
LINK_FEATURES = 2


@dataclass
class Listed:
    """A GraphSet that is all in memory."""

    graphs: list[list[TransferGraph]]
    summaries: np.ndarray

    def parts(self, graph):
        return iter(self.graphs[graph])


def noise(random, *shape):
    return random.normal(1, 2, shape).astype(np.float32)


def a_graph(random, nodes, edges):
    return TransferGraph(
        noise(random, nodes, NODE_FEATURES),
        random.integers(nodes, size=(2, edges)),
        noise(random, edges, EDGE_FEATURES),
    )


def whole(random, graphs, summary_features=0):
    return Listed([[graph] for graph in graphs], noise(random, len(graphs), summary_features))


def neighbourhoods(random, contracts, places):
    """Each contract is related to any others, and about a third of its places are empty."""
    related = random.integers(contracts, size=(contracts, places))
    related[random.random(related.shape) < 1 / 3] = -1
    links = noise(random, contracts, places, LINK_FEATURES)
    return Neighbourhoods(np.arange(contracts), related, links)
