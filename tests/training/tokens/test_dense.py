from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from tests import ROOT
from tests.training.tokens.toys import EDGE_FEATURES, a_graph, neighbourhoods, noise, whole
from txhound.models.runtime import open_sessions
from txhound.settings import Device
from txhound_training.tokens.dense import to_onnx
from txhound_training.tokens.network import FitPlan, Variant, untrained

SUMMARY_FEATURES = 4
# Few nodes and many edges give duplicates and transfers to oneself.
SIZES = st.lists(st.tuples(st.integers(1, 40), st.integers(0, 60)), min_size=1, max_size=8)


def a_world(sizes, places, seed=0):
    random = np.random.default_rng(seed)
    graphs = whole(random, [a_graph(random, *size) for size in sizes], SUMMARY_FEATURES)
    return graphs, neighbourhoods(random, len(sizes), places)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = untrained(*a_world([(9, 20)] * 20, places=3), FitPlan(hidden=16)).eval()
    # Some biases start at zero, and an export could drop them unseen.
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.fixture(scope="module")
def exported(model):
    return to_onnx(model)


@pytest.fixture(scope="module")
def sessions(exported):
    return open_sessions(list(exported), Device.CPU).sessions


def embeddings(sessions, graphs, numbers, spare_places=0):
    parts = [next(graphs.parts(number)) for number in numbers]
    total = sum(len(part.nodes) for part in parts)
    places = spare_places + max(np.bincount(p.edge_index[1], minlength=1).max() for p in parts)
    peers = np.full((total, places), -1)
    edges = noise(np.random.default_rng(total), total, places, EDGE_FEATURES)
    members = np.full((len(parts), spare_places + max(len(part.nodes) for part in parts)), -1)
    first = 0
    for row, part in enumerate(parts):
        members[row, : len(part.nodes)] = first + np.arange(len(part.nodes))
        for (sender, receiver), edge in zip(part.edge_index.T + first, part.edges, strict=True):
            place = np.count_nonzero(peers[receiver] >= 0)
            peers[receiver, place], edges[receiver, place] = sender, edge
        first += len(part.nodes)
    inputs = {
        "nodes": np.concatenate([part.nodes for part in parts]),
        "peers": peers,
        "edges": edges,
        "members": members,
        "summaries": graphs.summaries[numbers],
    }
    return sessions[0].run(["embedding"], inputs)[0]


def logits_and_attention(sessions, embedded, examples):
    inputs = {
        "own": embedded[examples.own],
        "related": embedded[examples.related],
        "links": examples.links,
        "present": examples.related >= 0,
    }
    return sessions[1].run(["logit", "attention"], inputs)


@given(sizes=SIZES, places=st.integers(0, 5), seed=st.integers(0, 99))
@example(sizes=[(1, 0)], places=0, seed=0)
@example(sizes=[(1, 1)], places=1, seed=0)
@example(sizes=[(6, 0), (1, 0)], places=2, seed=0)
@example(sizes=[(2, 30), (500, 1500)], places=3, seed=0)
def test_onnx_agrees_with_pyg(model, sessions, sizes, places, seed):
    graphs, examples = a_world(sizes, places, seed)
    embedded = embeddings(sessions, graphs, examples.own)
    logits, attention = logits_and_attention(sessions, embedded, examples)

    present = examples.related >= 0
    with torch.no_grad():
        readouts = model.encoder.readouts(graphs, examples.own)
        own = model.embed(readouts, torch.from_numpy(graphs.summaries))
        links, receivers = map(torch.from_numpy, (examples.links[present], present.nonzero()[0]))
        _, by_head = model.relate(own, own[examples.related[present]], links, receivers)
    np.testing.assert_allclose(embedded, own, atol=1e-4)
    np.testing.assert_allclose(logits, model.logits(graphs, examples), atol=1e-4)
    np.testing.assert_allclose(attention[present], by_head.mean(dim=1), atol=1e-4)
    assert not attention[~present].any()


def test_a_result_is_the_same_to_the_bit_whatever_else_is_in_the_batch(sessions):
    graphs, examples = a_world([(nodes, 2 * nodes) for nodes in range(1, 40)], places=4)
    together = embeddings(sessions, graphs, examples.own, spare_places=3)
    logits, _ = logits_and_attention(sessions, together, examples)
    for row in examples.own:
        assert np.array_equal(embeddings(sessions, graphs, [row])[0], together[row])
        assert logits_and_attention(sessions, together, examples.take([row]))[0] == logits[row]


def test_the_files_hold_no_paths_of_this_machine(exported):
    for folder in (Path(torch.__file__).parent, ROOT / "training"):
        assert not any(bytes(folder) in file for file in exported)


def test_a_variant_without_the_fusion_head_is_refused():
    model = untrained(*a_world([(3, 3)], places=1), FitPlan(variant=Variant.L1))
    with pytest.raises(ValueError, match="only the Full variant"):
        to_onnx(model)
