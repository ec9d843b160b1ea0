from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.training.tokens.toys import a_graph, neighbourhoods, whole
from txhound_training.tokens.graphs import TransferGraph, packs
from txhound_training.tokens.network import FitPlan, Variant, untrained

CONTRACTS = 12


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def graphs(random):
    return whole(random, [a_graph(random, 1 + n, 2 * n) for n in range(CONTRACTS)], 3)


@pytest.fixture
def examples(random):
    return neighbourhoods(random, CONTRACTS, places=3)


def a_model(graphs, examples, **changes):
    torch.manual_seed(0)
    return untrained(graphs, examples, FitPlan(**changes)).eval()


def test_the_gradient_part_by_part_equals_that_of_one_pass(random, graphs, examples):
    twice = a_graph(random, 9, 20)
    # A part that comes twice ties for the maximum across packs.
    graphs.graphs[4] = [twice, a_graph(random, 10, 30), a_graph(random, 3, 0), twice]
    encoder = a_model(graphs, examples).encoder
    mixture = torch.randn(CONTRACTS, 2 * encoder.hidden)

    def gradient(most_nodes):
        encoder.most_nodes = most_nodes
        encoder.zero_grad()
        encoder.backpropagate(graphs, examples.own, lambda found: (mixture * found.sin()).sum())
        return torch.cat([parameter.grad.ravel() for parameter in encoder.parameters()])

    assert len(list(packs(graphs, examples.own, 12))) > 8
    assert len(list(packs(graphs, examples.own, 1000))) == 1
    assert gradient(1000).abs().mean() > 0.1
    torch.testing.assert_close(gradient(12), gradient(1000), atol=1e-4, rtol=1e-4)


def test_separate_parts_score_as_the_graph_that_joins_them(random, graphs, examples):
    first, second = a_graph(random, 4, 9), a_graph(random, 11, 20)
    graphs.graphs[0] = [
        TransferGraph(
            np.concatenate([first.nodes, second.nodes]),
            np.concatenate([first.edge_index, second.edge_index + 4], axis=1),
            np.concatenate([first.edges, second.edges]),
        )
    ]
    model = a_model(graphs, examples)
    joined = model.logits(graphs, examples)
    graphs.graphs[0], model.encoder.most_nodes = [first, second], 11
    np.testing.assert_allclose(model.logits(graphs, examples), joined, atol=1e-5)


def test_a_pack_is_bounded_in_edges_as_well_as_nodes(random):
    graphs = whole(random, [a_graph(random, 2, 30) for _ in range(5)])
    loaded = list(packs(graphs, np.arange(5), most_nodes=10))
    assert [len(pack.graph.edges) for pack in loaded] == [60, 60, 30]


@pytest.mark.parametrize("variant", Variant)
def test_a_score_does_not_depend_on_what_is_scored_with_it(graphs, examples, variant):
    model = a_model(graphs, examples, variant=variant)
    alone = [model.logits(graphs, examples.take([row]))[0] for row in range(CONTRACTS)]
    repeated = examples.take(np.tile(examples.own, 30))
    np.testing.assert_allclose(model.logits(graphs, repeated), alone * 30, atol=1e-5)


@pytest.mark.parametrize("variant", Variant)
def test_links_count_in_every_variant_but_the_first(graphs, examples, variant):
    model = a_model(graphs, examples, variant=variant)
    relinked = replace(examples, links=-examples.links)
    is_same = np.allclose(model.logits(graphs, examples), model.logits(graphs, relinked))
    assert is_same == (variant is Variant.L1)


def test_a_transfer_to_oneself_is_not_mistaken_for_a_self_loop(random, graphs, examples):
    model = a_model(graphs, examples)
    both = replace(a_graph(random, 2, 2), edge_index=np.array([[1, 0], [0, 0]]))
    pair = whole(random, [both, TransferGraph(both.nodes, both.edge_index[:, :1], both.edges[:1])])
    assert not torch.allclose(*model.encoder.readouts(pair, np.arange(2)))
