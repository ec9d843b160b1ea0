import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.progress import Progress

from tests.chains import address, chains
from tests.library.wallets.running import after
from tests.pipelines import records_of
from txhound.chain.networks import ETHEREUM
from txhound.models.runtime import open_sessions
from txhound.models.scorers import run_model
from txhound.settings import Device
from txhound.wallets.features import WALLET_FEATURES
from txhound.wallets.layout import PROFILE, WALLET
from txhound.wallets.tensors import ModelInputs, resolutions
from txhound_training.datasets.folders import FOLDS
from txhound_training.datasets.replay import replay_folders
from txhound_training.export import ExportError, checked_export
from txhound_training.wallets.gcn import Gcn
from txhound_training.wallets.trees import Trees

NAMES = list(WALLET_FEATURES)


@pytest.fixture(scope="module")
def examples(folders):
    return replay_folders(folders[:1], ETHEREUM, FOLDS, NAMES, Progress(disable=True)).examples


@pytest.fixture(scope="module")
def trees(examples):
    return Trees.fit(examples, np.ones(len(examples)), rounds=30, seed=0)


@pytest.fixture(scope="module")
def gcn(examples):
    return Gcn.fit(examples, np.ones(len(examples)), NAMES, steps=30, seed=0)


@pytest.fixture(scope="module")
def sessions(trees, gcn, examples):
    return open_sessions([trees.to_onnx(), gcn.to_onnx(examples.inputs)], Device.CPU).sessions


@given(chains(most_blocks=40), st.integers(0, 12))
def test_exports_agree_with_their_originals_on_empty_to_full_neighbourhoods(
    trees, gcn, sessions, chain, count
):
    wallets = np.concatenate([records_of(after(chain))[:count], np.zeros(1, WALLET)], dtype=WALLET)
    inputs = ModelInputs.of(wallets, NAMES)

    for original, session in zip((trees, gcn), sessions, strict=True):
        assert run_model(session, inputs) == pytest.approx(original.logits(inputs), abs=1e-4)


@pytest.mark.parametrize(
    "name", ["neighbour_weight", "neighbour_profile", "second_hop_weight", "second_hop_profile"]
)
def test_both_hops_and_their_edge_weights_reach_the_gcns_output(gcn, examples, name):
    inputs = examples.inputs.take(np.arange(200))
    before = gcn.logits(inputs)

    inputs.arrays()[name][:] *= 0.5

    assert np.abs(gcn.logits(inputs) - before).max() > 1e-3


@given(chains())
def test_a_neighbours_profile_is_on_the_same_scale_as_its_own_features(chain):
    stage = after(chain.later().pay(0, 1, 10**6))

    (payer,), payee = stage.lookup(address(0)), stage.lookup(address(1))

    entry = max(payer["neighbours"], key=lambda neighbour: neighbour["paid_out"])
    own = np.nan_to_num(ModelInputs.of(payee, PROFILE).features[0])
    assert entry["profile"] == pytest.approx(np.log1p(own / resolutions(PROFILE)), rel=1e-5)


def test_an_export_that_disagrees_is_caught(trees, examples):
    with pytest.raises(ExportError, match=r"differs from its original by 0\.01"):
        checked_export(
            "trees", trees.to_onnx(), lambda i: trees.logits(i) + 0.0101, examples.inputs
        )
