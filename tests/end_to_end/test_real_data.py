"""The shipped bundle on real histories. Accuracy is asserted on the holdout alone."""

import json

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.ocsf_schema import validate_ocsf
from txhound.chain.addresses import parse_address
from txhound_training.datasets.folders import HOLDOUT, part_of


def wallet_scores(path):
    columns = ["address", "kind", "score", "flagged"]
    return pl.read_csv(path, columns=columns).filter(kind="wallet")


@pytest.mark.parametrize(
    ("name", "least_auc", "least_caught", "most_mistaken"),
    [
        ("xblock-2019", 0.99, 0.58, 0.02),
        ("etherscan-2022", 0.955, 0.45, 0.02),
        ("tsgn-2019", 0.99, 0.68, 0.02),
        ("recent-2025", 0.8, 1 / 7, 2 / 97),
    ],
)
def test_a_scan_finds_fraud_and_spares_the_rest(
    txhound, real_data, tmp_path, name, least_auc, least_caught, most_mistaken
):
    code, out, _ = txhound("scan", real_data / name, "--scores", tmp_path / "scores.csv")

    assert code == 0
    for line in out.splitlines()[::10]:
        validate_ocsf(json.loads(line))
    labels = pl.read_csv(real_data / name / "labels.csv")
    scores = wallet_scores(tmp_path / "scores.csv").join(labels, "address", "left")
    labelled = scores.drop_nulls("label")
    assert len(labelled) == len(labels)
    unseen = labelled.filter([part_of(parse_address(a)) == HOLDOUT for a in labelled["address"]])
    assert roc_auc_score(unseen["label"] == "fraud", unseen["score"]) >= least_auc
    assert unseen.filter(label="fraud")["flagged"].mean() >= least_caught
    assert unseen.filter(label="benign")["flagged"].mean() <= most_mistaken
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
def test_ordinary_real_blocks_get_no_wallet_flagged(txhound, real_data, tmp_path, pattern):
    paths = sorted((real_data / "samples").glob(pattern))

    code, _, _ = txhound(
        "scan", *paths, "--scores", tmp_path / "s.csv", "--report", tmp_path / "r.html"
    )

    assert code == 0
    scores = wallet_scores(tmp_path / "s.csv")
    assert len(scores) > 20
    assert not scores["flagged"].any()
