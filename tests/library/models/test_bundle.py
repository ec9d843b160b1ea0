import hashlib
import json
import re
import shutil

import numpy as np
import pytest

from tests.chains import decoded
from tests.library.tokens.tokens import a_rug_pull, a_token_stage
from tests.library.wallets.running import a_stage
from txhound.errors import InputError
from txhound.models import bundle as bundles
from txhound.models.bundle import SHIPPED, load_bundle, save_bundle
from txhound.models.scorers import TokenScorer, WalletScorer


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "bundle")


def edit(folder, **changes):
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))


def test_the_shipped_bundle_is_small_and_holds_no_address_or_path():
    files = {path.name: path.read_bytes() for path in SHIPPED.iterdir()}

    assert sum(map(len, files.values())) < 10_000_000
    models = {"xgboost.onnx", "gcn.onnx", "ppo.onnx"}
    tokens = (
        "token_trees.onnx",
        "token_attributions.npz",
        "dlg_gnn_level1.onnx",
        "dlg_gnn_level2.onnx",
    )
    assert files.keys() == {
        "manifest.json",
        "attributions.npz",
        "attack_contract.onnx",
        *models,
        *tokens,
    }
    for content in files.values():
        assert not re.search(rb"0x[0-9a-fA-F]{40}|site-packages|txhound_training", content)


@pytest.mark.parametrize("name", ["manifest.json", "xgboost.onnx", "gcn.onnx", "attributions.npz"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda p: p.unlink(),
        lambda p: p.write_bytes(p.read_bytes()[:-20]),
        lambda p: p.write_bytes(b"\xff"),
    ],
    ids=["missing", "truncated", "overwritten"],
)
def test_a_damaged_file_is_named(folder, name, damage):
    damage(folder / name)

    with pytest.raises(InputError, match="bundle") as refusal:
        load_bundle(folder)

    assert refusal.value.path == folder / name


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 99, "models": "new shape"}, "format 99.*upgrade"),
        ({"feature_definitions": 99}, "version 99.*upgrade"),
        ({"features": [{"name": "shoe_size", "benign_median": 1}]}, "shoe_size"),
        ({"threshold": 7}, "threshold"),
        ({"sha256": {}}, "checksum"),
        ({"sha256": {"../outside": "0"}}, "sha256"),
        ({"version": "a\nb"}, "version"),
    ],
)
def test_a_manifest_that_cannot_be_honoured_is_refused(folder, changes, cause):
    edit(folder, **changes)

    with pytest.raises(InputError, match=cause):
        load_bundle(folder)


@pytest.mark.parametrize("version", ["DEFINITIONS_VERSION", "TOKEN_DEFINITIONS_VERSION"])
def test_a_bundle_with_older_feature_definitions_loads_and_scores_the_same(
    bundle, simulation, monkeypatch, version
):
    wallets = a_stage().process(decoded(simulation.records))[:200]
    tokens = a_token_stage(max_contracts=1).process(decoded(a_rug_pull().records()))

    def scores(loaded):
        of_tokens = TokenScorer(loaded).score(tokens).scores
        return np.r_[WalletScorer(loaded).score(wallets).combined, of_tokens.combined].tolist()

    expected = scores(bundle)
    monkeypatch.setattr(bundles, version, getattr(bundles, version) + 1)

    assert len(expected) == 200 + len(tokens) > 200
    assert scores(load_bundle()) == expected


@pytest.mark.parametrize(
    ("catalog", "removed"), [("WALLET_FEATURES", "payments_in"), ("TOKEN_FEATURES", "withdrawals")]
)
def test_a_bundle_that_needs_a_missing_feature_is_refused_by_its_name(
    monkeypatch, catalog, removed
):
    monkeypatch.setattr(bundles, catalog, getattr(bundles, catalog).keys() - {removed})

    with pytest.raises(InputError, match=f"needs a feature .*'{removed}'"):
        load_bundle()


def test_models_that_do_not_fit_the_manifest_are_refused_before_any_scoring(folder):
    edit(folder, features=[{"name": "age", "benign_median": 1}])

    with pytest.raises(InputError, match="damaged bundle: a model fails"):
        WalletScorer(load_bundle(folder))


@pytest.mark.parametrize("name", ["gcn.onnx", "attributions.npz"])
def test_garbage_with_a_matching_checksum_is_refused(
    folder, bundle, txhound, simulated_folder, name
):
    (folder / name).write_bytes(b"garbage")
    edit(folder, sha256=bundle.manifest.sha256 | {name: hashlib.sha256(b"garbage").hexdigest()})

    code, _, err = txhound("scan", simulated_folder, "--model", folder)

    assert code == 2
    assert "damaged bundle" in err


def test_a_saved_bundle_loads_the_same_and_is_never_overwritten(bundle, tmp_path):
    save_bundle(bundle, tmp_path / "models" / "new")

    loaded = load_bundle(tmp_path / "models" / "new")

    assert (loaded.manifest, loaded.files) == (bundle.manifest, bundle.files)
    with pytest.raises(InputError, match="already exists"):
        save_bundle(bundle, tmp_path / "models" / "new")
