"""Single precision, and trees as tensor operations, change no alert."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from msgspec.structs import replace

from tests.chains import decoded
from tests.library.tokens.tokens import a_token_stage
from tests.library.wallets.running import a_stage
from txhound.models import runtime
from txhound.models.bundle import Bundle
from txhound.models.quick_forms import in_single_precision, trees_as_tensors
from txhound.models.runtime import faster_trees, open_sessions, run
from txhound.models.scorers import TokenScorer, WalletScorer
from txhound.settings import Device
from txhound.simulator.chain import simulate
from txhound.wallets.tensors import ModelInputs


@pytest.fixture(scope="module")
def wallets(simulation):
    return a_stage(max_addresses=10_000).process(decoded(simulation.records))[::10]


@pytest.mark.parametrize("name", ["gcn", "ppo", "dlg_gnn_level1", "dlg_gnn_level2"])
def test_no_double_is_left_in_a_served_network(bundle, name):
    stored = bundle.files[f"{name}.onnx"]

    def has_doubles(content):
        graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(content)).graph
        types = {value.type.tensor_type.elem_type for value in graph.value_info}
        return onnx.TensorProto.DOUBLE in types | {it.data_type for it in graph.initializer}

    assert (has_doubles(stored), has_doubles(in_single_precision(stored))) == (True, False)


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_wallets_at_or_over_a_threshold_get_their_exact_scores(bundle, wallets, size):
    wallets = wallets[:600]
    exact = WalletScorer(bundle).score(wallets).combined
    # One wallet's score is the threshold itself, where an error in the last digit would decide.
    threshold = float(np.sort(exact)[-100])
    moved = Bundle(replace(bundle.manifest, threshold=threshold), bundle.files)
    scorer = WalletScorer(moved, quick=True)

    parts = [scorer.score(wallets[at : at + size]) for at in range(0, len(wallets), size)]

    quick, is_high = np.concatenate([part.combined for part in parts]), exact >= threshold
    assert np.array_equal(quick >= threshold, is_high)
    assert np.array_equal(quick[is_high], exact[is_high])
    assert 0 < np.abs(quick - exact).max() < 1e-5


def test_flagged_tokens_get_their_exact_scores_and_attention(bundle):
    records = simulate(users=100, rugs=5, honest_tokens=5).records
    tokens = a_token_stage(max_contracts=100).process(decoded(records))

    exact, quick = (TokenScorer(bundle, quick=it).score(tokens) for it in (False, True))

    is_high = exact.scores.combined >= bundle.manifest.contracts.threshold
    assert is_high.any()
    assert np.array_equal(quick.scores.combined[is_high], exact.scores.combined[is_high])
    assert np.array_equal(quick.attention[is_high], exact.attention[is_high])
    assert 0 < np.abs(quick.scores.combined - exact.scores.combined).max() < 1e-5


def test_both_quick_forms_of_trees_give_the_same_logits_with_missing_features_too(bundle, wallets):
    trees = bundle.files["xgboost.onnx"]
    arrays = ModelInputs.of(wallets[:300], bundle.manifest.feature_names).arrays()
    sessions = open_sessions([trees, trees_as_tensors(trees)], Device.CPU).sessions
    sessions += open_sessions([trees], Device.CPU, quick=True).sessions

    walked, as_tensors, compiled = (run(session, arrays)["logit"] for session in sessions)

    assert np.isnan(arrays["features"]).any()
    assert np.array_equal(walked, as_tensors)
    assert sessions[2] is not sessions[0]
    assert np.array_equal(walked, compiled)
    assert trees_as_tensors(bundle.files["gcn.onnx"]) is None


@pytest.mark.parametrize(
    ("fixed_cost", "chosen"), [(10, "TTT"), (500, "WWT"), (10_000, "WWW")], ids=str
)
def test_the_tensor_form_is_used_for_the_batches_on_which_it_won(monkeypatch, fixed_cost, chosen):
    def session(name, cost):
        return SimpleNamespace(
            cost=cost,
            get_inputs=lambda: [SimpleNamespace(name="features", shape=["rows", 2])],
            get_outputs=lambda: [SimpleNamespace(name="logit")],
            get_providers=list,
            run=lambda *_: [name],
        )

    def made_up_times(work, **_):
        return [work.args[0].cost(len(work.args[1]["features"]))]

    monkeypatch.setattr(runtime, "repeat", made_up_times)

    trees = faster_trees(session("W", lambda rows: rows), session("T", lambda _: fixed_cost))

    used = [run(trees, {"features": np.zeros((rows, 2))})["logit"] for rows in (64, 300, 2000)]
    assert "".join(used) == chosen
