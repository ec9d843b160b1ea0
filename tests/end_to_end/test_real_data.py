"""The shipped bundle on real histories. Accuracy is asserted on the holdout alone."""

import json

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.ocsf_schema import validate_ocsf
from txhound.chain.addresses import parse_address
from txhound_training.datasets.split import HOLDOUT, part_of


@pytest.mark.parametrize(
    ("name", "least_auc", "least_caught"),
    [
        ("xblock-2019", 0.99, 0.5),
        ("etherscan-2022", 0.97, 0.35),
        ("tsgn-2019", 0.99, 0.5),
        ("recent-2025", 0.5, 0),
    ],
)
def test_a_scan_finds_fraud_and_spares_the_rest(
    txhound, real_data, tmp_path, name, least_auc, least_caught
):
    code, out, _ = txhound("scan", real_data / name, "--scores", tmp_path / "scores.csv")

    assert code == 0
    for line in out.splitlines()[::10]:
        validate_ocsf(json.loads(line))
    labels = pl.read_csv(real_data / name / "labels.csv")
    scores = pl.read_csv(tmp_path / "scores.csv").join(labels, "address", "left")
    labelled = scores.drop_nulls("label")
    assert len(labelled) == len(labels)
    unseen = labelled.filter([part_of(parse_address(a)) == HOLDOUT for a in labelled["address"]])
    assert roc_auc_score(unseen["label"] == "fraud", unseen["score"]) >= least_auc
    assert unseen.filter(label="fraud")["flagged"].mean() >= least_caught
    assert unseen.filter(label="benign")["flagged"].mean() <= 0.02
    assert scores.filter(pl.col("label").is_null())["flagged"].mean() <= 0.01


@pytest.mark.parametrize(
    "pattern",
    [
        "rpc/ethereum-18000000-*",
        "rpc/ethereum-4369999-*",
        "rpc/ethereum-2243108?-block.json",
        "rpc/ethereum-poisoning-receipt.json",
        "rpc/polygon-50000000-*",
        "rpc/bsc-63113398-block.json",
        "ethereum-etl/stream-17173049",
        "bigquery/transactions.csv",
    ],
)
def test_ordinary_real_blocks_raise_no_alert(txhound, real_data, tmp_path, pattern):
    paths = sorted((real_data / "samples").glob(pattern))

    code, out, _ = txhound(
        "scan", *paths, "--scores", tmp_path / "s.csv", "--report", tmp_path / "r.html"
    )

    assert (code, out) == (0, "")
    assert len(pl.read_csv(tmp_path / "s.csv")) > 20
