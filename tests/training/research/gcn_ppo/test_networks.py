from types import SimpleNamespace

import numpy as np
import pytest
import torch

from txhound_training.research.gcn_ppo.networks import Neighbourhood, PaperGat, PaperGcn
from txhound_training.research.gcn_ppo.preset import Preset


def a_random_graph(nodes=300, edges=450):
    rng = np.random.default_rng(0)
    pairs = np.unique(rng.integers(nodes, size=(2, edges)), axis=1)
    pairs = pairs[:, pairs[0] != pairs[1]]
    weights = rng.choice(np.float32([0, 1e-4, 0.3, 5]), pairs.shape[1])
    features = rng.random((nodes, 4), np.float32)
    return SimpleNamespace(features=features, edges=pairs, weights=weights)


@pytest.mark.parametrize("kind", [PaperGcn, PaperGat])
def test_logits_embeddings_and_gradients_equal_pygs_on_the_whole_graph(kind):
    graph, wallets = a_random_graph(), np.random.default_rng(1).permutation(300)[:30]
    torch.manual_seed(0)
    network = kind(16)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter)
    edges = [
        torch.tensor(graph.edges),
        *([torch.tensor(graph.weights)] if kind is PaperGcn else []),
    ]
    hidden = network.first(torch.tensor(graph.features), *edges).relu()
    whole = network.second(hidden, *edges)[wallets]

    around = Neighbourhood.of(graph, wallets)
    cheap = network.classify(network.encode(around), around.second)

    def gradients(logits):
        return torch.autograd.grad(logits.square().mean(), list(network.parameters()))

    assert around.features.shape[1] < 150
    torch.testing.assert_close(cheap, whole)
    torch.testing.assert_close(gradients(cheap), gradients(whole), rtol=1e-4, atol=1e-4)
    embeddings = network.requires_grad_(False).embeddings(around)
    np.testing.assert_allclose(embeddings, hidden[wallets].detach(), atol=1e-5)


def test_an_isolated_wallet_is_encoded_as_a_node_without_edges():
    features = a_random_graph().features
    network = PaperGcn(32).requires_grad_(False)

    expected = network.first(torch.tensor(features), torch.empty((2, 0), dtype=torch.long)).relu()

    embeddings = network.embeddings(Neighbourhood.isolated(features))
    np.testing.assert_allclose(embeddings, expected, atol=1e-6)


@pytest.mark.parametrize("kind", [PaperGcn, PaperGat])
def test_it_learns_a_class_that_only_the_payer_shows(kind):
    wallets = np.arange(200)
    is_fraud = wallets % 2 == 0
    features = np.zeros((400, 4), np.float32)
    features[200:, 0] = is_fraud
    edges = np.stack([wallets + 200, wallets])
    graph = SimpleNamespace(features=features, edges=edges, weights=np.ones(200, np.float32))
    torch.manual_seed(0)

    network = kind(16).fit(
        Neighbourhood.of(graph, wallets[:100]), is_fraud[:100], Preset(epochs=60)
    )

    flagged = network.probabilities(Neighbourhood.of(graph, wallets[100:])) > 0.5
    assert np.array_equal(flagged, is_fraud[100:])
