import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from txhound_training.tokens.graphs import EDGES_PER_NODE, TransferGraph, most_nodes, partition


def numbered(wallets, edge_index):
    """A node's feature and an edge's are their numbers, by which they are known in a part."""
    nodes, edges = (np.arange(n, dtype=np.float32)[:, None] for n in (wallets, edge_index.shape[1]))
    return TransferGraph(nodes, edge_index, edges)


def numbers(features):
    return features[:, 0].astype(int)


def trails_from_a_pool(trails, hops):
    """Each leaves wallet 0, passes through its own wallets and returns. Numbers are shuffled."""
    random = np.random.default_rng(0)
    wallets = np.pad(1 + random.permutation(trails * hops).reshape(trails, hops), [(0, 0), (1, 1)])
    edge_index = np.stack([wallets[:, :-1].ravel(), wallets[:, 1:].ravel()])
    order = random.permutation(edge_index.shape[1])
    return numbered(1 + trails * hops, edge_index[:, order]), np.argsort(order).reshape(trails, -1)


def part_of_each_edge(parts):
    edges = [numbers(part.edges) for part in parts]
    owners = np.repeat(np.arange(len(parts)), [len(some) for some in edges])
    return owners[np.argsort(np.concatenate(edges))]


@given(
    wallets=st.integers(1, 150),
    transfers=st.integers(0, 400),
    nodes_limit=st.integers(2, 40),
    edges_limit=st.integers(1, 100),
    skew=st.sampled_from([1, 6]),
)
@example(wallets=50, transfers=0, nodes_limit=2, edges_limit=1, skew=1)
@example(wallets=1, transfers=9, nodes_limit=2, edges_limit=2, skew=1)
def test_parts_keep_to_the_limits_and_lose_nothing(
    wallets, transfers, nodes_limit, edges_limit, skew
):
    edge_index = (wallets * np.random.default_rng(0).random((2, transfers)) ** skew).astype(int)
    parts = list(partition(numbered(wallets, edge_index), nodes_limit, edges_limit))

    for part in parts:
        assert 1 <= len(part.nodes) <= nodes_limit
        assert len(part.edges) <= edges_limit
        ends = numbers(part.nodes)[part.edge_index]
        assert np.array_equal(ends, edge_index[:, numbers(part.edges)])
    assert sorted(edge for part in parts for edge in numbers(part.edges)) == list(range(transfers))
    assert {node for part in parts for node in numbers(part.nodes)} == set(range(wallets))


def test_a_graph_that_fits_is_left_whole():
    graph, _ = trails_from_a_pool(trails=3, hops=4)
    (part,) = partition(graph, len(graph.nodes))
    assert part is graph


def test_many_transfers_among_three_wallets_are_split_into_full_parts():
    graph = numbered(3, np.random.default_rng(0).integers(3, size=(2, 50 * EDGES_PER_NODE * 100)))
    assert [len(part.edges) for part in partition(graph, 100)] == [EDGES_PER_NODE * 100] * 50


def test_trails_that_share_only_a_hub_stay_whole_where_a_split_by_row_breaks_them_all():
    graph, edges_of_trail = trails_from_a_pool(trails=300, hops=7)
    parts = list(partition(graph, 100))
    by_row = np.arange(len(graph.edges)) * len(parts) // len(graph.edges)

    assert not np.ptp(part_of_each_edge(parts)[edges_of_trail], axis=1).any()
    assert np.ptp(by_row[edges_of_trail], axis=1).all()
    assert len(parts) == 22
    assert all(0 in numbers(part.nodes) for part in parts)


def test_a_trail_longer_than_a_part_is_cut_into_long_stretches():
    graph, (edges_in_turn,) = trails_from_a_pool(trails=1, hops=2000)
    parts = list(partition(graph, 100))
    cuts = np.count_nonzero(np.diff(part_of_each_edge(parts)[edges_in_turn]))
    assert len(parts) == 21
    assert cuts <= len(parts) + 1


def test_the_node_limit_follows_the_budget_and_the_size_of_the_model():
    assert most_nodes(200_000_000) == pytest.approx(10 * most_nodes(20_000_000), rel=0.01)
    assert most_nodes(hidden=128) < most_nodes(hidden=32) / 3
    assert most_nodes(layers=3) < most_nodes(layers=2)


def test_a_limit_too_small_for_one_transfer_is_refused():
    with pytest.raises(ValueError, match="room for one transfer"):
        next(partition(trails_from_a_pool(trails=1, hops=1)[0], 1))
