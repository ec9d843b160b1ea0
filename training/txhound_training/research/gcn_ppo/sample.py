from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound_training.datasets.examples import ExampleLabel
from txhound_training.datasets.folders import LabelledFolder
from txhound_training.research.gcn_ppo.graph import TransactionGraph

MAX_NODES = 1000
_MAX_NEIGHBOURS = 10


@dataclass(frozen=True)
class GraphSample:
    """A part of the transaction graph that is small enough to draw."""

    labels: NDArray[np.int64]
    volumes: NDArray[np.float64]
    """The weights of each node's edges in the whole graph, added up."""
    edges: NDArray[np.int64]

    @classmethod
    def of(cls, graph: TransactionGraph, folder: LabelledFolder, seed: int) -> Self:
        """Draw labelled wallets, each with some neighbours, as random nodes share few edges."""
        rng = np.random.default_rng(seed)
        labels = np.array(
            [folder.labels.get(a, ExampleLabel.UNLABELLED) for a in graph.addresses], int
        )
        senders, receivers = graph.edges
        chosen: dict[int, None] = {}
        for wallet in rng.permutation(np.flatnonzero(labels != ExampleLabel.UNLABELLED)):
            peers = np.union1d(senders[receivers == wallet], receivers[senders == wallet])
            chosen |= dict.fromkeys([wallet, *rng.permutation(peers)[:_MAX_NEIGHBOURS]])
            if len(chosen) >= MAX_NODES:
                break
        nodes = np.sort(list(chosen)[:MAX_NODES])
        edges = graph.edges[:, np.isin(graph.edges, nodes).all(axis=0)]
        volumes = np.bincount(graph.edges.ravel(), np.tile(graph.weights, 2), len(labels))
        return cls(labels[nodes], volumes[nodes].astype(np.float64), np.searchsorted(nodes, edges))
