"""Trains the attack-contract model on made-up code, which shows the plumbing and no accuracy."""

import numpy as np
import polars as pl
import pytest

from txhound.bytecode.disassembly import instructions_of
from txhound.models.bundle import load_bundle
from txhound.models.code_scorer import CodeScorer


def a_contract(rng, is_fraud):
    """Pushes and pops, with a check of the signer in a fraud and a log in the others."""
    body = b"".join(b"\x63" + rng.bytes(4) + b"\x50" for _ in range(20))
    return body + (b"\x32\x50" if is_fraud else b"\x5f\x5f\xa0") * 5


def a_folder(folder, count=160, **changes):
    rng, labels = (
        np.random.default_rng(0),
        ["Fraud", "benign", "unlabelled", "fraud"] * (count // 4),
    )
    codes = [a_contract(rng, label.lower() == "fraud") for label in labels]
    dates = np.datetime64("2022-01-01") + np.arange(count)
    folder.mkdir()
    pl.DataFrame({"code": codes, "label": labels, "date": dates} | changes).write_parquet(
        folder / "contracts.parquet"
    )
    return folder


@pytest.mark.training
def test_train_adds_a_model_that_tells_them_apart_and_keeps_the_others(txhound, tmp_path, bundle):
    run = txhound("train", a_folder(tmp_path / "code"), "--out", tmp_path / "bundle")

    trained, rng = load_bundle(tmp_path / "bundle"), np.random.default_rng(1)
    scorer = CodeScorer(trained)
    fraud, benign = (scorer.score(instructions_of(a_contract(rng, it))) for it in (True, False))
    assert benign < 0.5 < fraud
    assert trained.manifest.code.metrics.keys() == {"out_of_fold", "holdout", "by_time"}
    assert "by time" in run.err
    assert trained.manifest.models == bundle.manifest.models
    assert trained.manifest.contracts == bundle.manifest.contracts


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"count": 8}, "at least 20"),
        ({"label": "evil"}, "one of the labels"),
        ({"code": 7.5}, "needs the columns"),
    ],
)
@pytest.mark.slow
def test_unfit_data_is_refused(txhound, tmp_path, options, cause):
    run = txhound("train", a_folder(tmp_path / "code", **options), "--out", tmp_path / "bundle")
    assert (run.code, cause in run.err) == (2, True)
