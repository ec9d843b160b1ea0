"""The shipped bundle on real histories. Accuracy is asserted on the holdout alone."""

import json

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.benchmarks.whole_blocks import accused, without_call_data
from tests.ocsf_schema import validate_ocsf
from txhound.alerts.severity import Severity
from txhound.chain.addresses import parse_address
from txhound.sources.history import read_history
from txhound_training.datasets.folders import HOLDOUT, part_of


def wallet_scores(path):
    columns = ["address", "kind", "score", "flagged"]
    return pl.read_csv(path, columns=columns).filter(kind="wallet")


@pytest.mark.parametrize(
    ("name", "least_auc", "least_caught", "most_mistaken"),
    [
        ("xblock-2019", 0.99, 0.58, 0.02),
        ("etherscan-2022", 0.97, 0.45, 0.02),
        ("tsgn-2019", 0.99, 0.68, 0.02),
        ("recent-2025", 0.8, 1 / 7, 2 / 97),
    ],
)
def test_a_scan_finds_fraud_and_spares_the_rest(
    request, txhound, real_data, tmp_path, name, least_auc, least_caught, most_mistaken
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
    assert unseen.filter(label="benign")["flagged"].mean() <= most_mistaken
    assert scores.filter(pl.col("label").is_null())["flagged"].mean() <= 0.01
    caught = unseen.filter(label="fraud")["flagged"].mean()
    if name == "recent-2025":
        request.applymarker(pytest.mark.xfail(strict=True, reason="a miss: see docs/results.md"))
    assert caught >= least_caught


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


@pytest.mark.slow
@pytest.mark.parametrize("has_call_data", [True, False])
def test_whole_blocks_that_it_never_saw_raise_few_findings(bundle, real_data, has_call_data):
    records = read_history([real_data / "traffic/ethereum-run-2017-03-29"]).records

    named = accused(records if has_call_data else without_call_data(records), bundle)

    medium = [wallet for wallet, severity in named.items() if severity >= Severity.MEDIUM]
    assert len(medium) <= 50e-6 * len(records.transactions)


@pytest.mark.parametrize("has_call_data", [True, False])
@pytest.mark.parametrize("name", ["blocks-derived", "run-2022-01", "run-2023-08"])
def test_no_exchange_or_router_of_recent_blocks_is_medium(bundle, real_data, name, has_call_data):
    records = read_history([real_data / f"traffic/ethereum-{name}"]).records
    named = accused(records if has_call_data else without_call_data(records), bundle)
    assert set(named.values()) <= {Severity.LOW}
