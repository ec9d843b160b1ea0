"""Each served graph model in ONNX Runtime beside its PyG original, on the same neighbourhoods.

A bundle holds no torch weights, so each pair is built anew in the shipped shape, and is checked
to agree. Both sides start from their own ready tensors.
"""

from functools import partial

import numpy as np
import torch

from tests.benchmarks.table import Row, in_turns
from tests.chains import decoded
from txhound.models.bundle import load_bundle
from txhound.models.runtime import open_sessions, run
from txhound.settings import Device
from txhound.simulator.chain import simulate
from txhound.sources.history import read_history
from txhound.state.storage import Storage
from txhound.tokens.layout import NO_GRAPH
from txhound.tokens.stage import TokenStage
from txhound.tokens.tensors import GraphTensors
from txhound.wallets.stage import WalletStage
from txhound.wallets.tensors import ModelInputs
from txhound_training.recipe import TokenRecipe
from txhound_training.tokens.dense import to_onnx
from txhound_training.tokens.graphs import packs
from txhound_training.tokens.network import untrained
from txhound_training.tokens.replay import BoundedGraphs
from txhound_training.tokens.train import plan_of
from txhound_training.wallets.gcn import Gcn, Scaling, WalletTensors

# One, about a live block's worth, and the most that a scorer puts in one run.
WALLETS, GRAPHS, CONTRACTS = (1, 64, 1024), (1, 8, 128), (1, 8, 1024)


def gcn(wallets, names, size):
    inputs = ModelInputs.of(spread(wallets, size), names)
    network = Gcn(Scaling(names, torch.from_numpy(ModelInputs.of(wallets, names).features))).eval()
    exported = network.to_onnx(ModelInputs.of(spread(wallets, 64), names))
    (session,) = open_sessions([exported], Device.CPU, quick=True).sessions
    return lambda: run(session, inputs.arrays())["logit"], partial(
        network, WalletTensors.of(inputs)
    )


def dlg_gnn(captured, names):
    graphs = BoundedGraphs(captured, names)
    model = untrained(graphs, graphs.neighbourhoods, plan_of(TokenRecipe(0))).eval()
    return (
        model,
        graphs,
        open_sessions(list(to_onnx(model)), Device.CPU, quick=True).sessions,
    )


def level_1(model, graphs, session, captured, names, size):
    numbers = spread(np.arange(len(captured.graphs)), size)
    feed = GraphTensors.of(captured.graphs.take(numbers), names).arrays()
    (pack,), summaries = packs(graphs, numbers, 10**6), torch.from_numpy(feed["summaries"])

    def original():
        sizes, sums, maxima = model.encoder(pack, size)
        return model.embed(torch.cat([sums / sizes, maxima], dim=1), summaries)

    return lambda: run(session, feed)["embedding"], original


def level_2(model, graphs, session, size):
    examples = graphs.neighbourhoods.take(spread(np.arange(len(graphs.neighbourhoods)), size))
    shape = len(graphs.summaries), model.embedding_width
    embedded, present = np.random.default_rng(0).random(shape, "f4"), examples.related != NO_GRAPH
    own, related, links = embedded[examples.own], embedded[examples.related], examples.links
    feed = {"own": own, "related": related, "links": links, "present": present}
    sparse = own, related[present], links[present], present.nonzero()[0]
    sparse = [torch.from_numpy(array) for array in sparse]
    return lambda: run(session, feed)["logit"], lambda: model.classify(
        sparse[0], model.relate(*sparse)[0]
    )


def spread(values, size):
    return values[np.linspace(0, len(values) - 1, size).astype(int)]


def compare(name, unit, pairs):
    """`pairs` are the served model and its original, by size."""
    measured, ratios = [], []
    for size, (served, original) in pairs.items():
        with torch.inference_mode():
            np.testing.assert_allclose(served(), original(), atol=1e-3)
            own, other = in_turns(*map(fifty_times, (served, original)), repeats=7)
        measured.append(f"{own * 20:.2f} ms for {size:,}")
        ratios.append(other / own)
    beside = f"{', '.join(f'{ratio:.1f}' for ratio in ratios)} times as fast as PyG"
    return Row(name, f"{', '.join(measured)} {unit}", beside, "1 time", min(ratios) >= 1)


def fifty_times(work):
    return lambda: [work() for _ in range(50)]


def rows(folder):
    records = read_history([folder]).records if folder else simulate(rugs=40, users=3000).records
    records, manifest = next(records.split(300_000)), load_bundle().manifest
    wallets = WalletStage(Storage(), 10**6).process(decoded(records))
    names = manifest.feature_names
    yield compare("GCN", "wallets", {size: gcn(wallets, names, size) for size in WALLETS})
    captured, names = (
        TokenStage(Storage(), 10**4).process(decoded(records)),
        manifest.contracts.feature_names,
    )
    model, graphs, (first, second) = dlg_gnn(captured, names)
    pairs = {size: level_1(model, graphs, first, captured, names, size) for size in GRAPHS}
    yield compare("DLG-GNN, level 1", "graphs", pairs)
    pairs = {size: level_2(model, graphs, second, size) for size in CONTRACTS}
    yield compare("DLG-GNN, level 2", "tokens", pairs)
