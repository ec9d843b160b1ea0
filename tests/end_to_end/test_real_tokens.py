"""The shipped contract model on real tokens. Accuracy is asserted on the holdout alone."""

import json

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.chains import blocks_of, decoded
from tests.library.tokens.tokens import a_token_stage
from tests.ocsf_schema import validate_ocsf
from txhound.chain.addresses import parse_address
from txhound.sources.history import read_history
from txhound_training.datasets.folders import HOLDOUT, part_of

ESTABLISHED = {
    parse_address(address): name
    for address, name in {
        "0xdac17f958d2ee523a2206206994597c13d831ec7": "USDT",
        "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48": "USDC",
        "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2": "WETH",
    }.items()
}


@pytest.mark.parametrize(("hours", "plain_trees"), [(10**6, 0.664), (24, 0.594)])
def test_tokens_that_it_never_saw_are_ranked_better_than_by_plain_statistics(
    txhound, real_data, tmp_path, hours, plain_trees
):
    folder, time = real_data / "polygon-tokens-2022", pl.col("block_timestamp")
    labels = pl.read_csv(folder / "labels.csv")
    labels = labels.filter([part_of(parse_address(a)) == HOLDOUT for a in labels["address"]])
    pl.read_parquet(folder / "token_transfers.parquet").filter(
        pl.col("token_address").is_in(labels["address"].implode()),
        time < time.min().over("token_address") + pl.duration(hours=hours),
    ).write_parquet(path := tmp_path / "token_transfers.parquet")

    code, out, _ = txhound("scan", path, "--chain", "polygon", "--scores", tmp_path / "s.csv")

    scores = pl.read_csv(tmp_path / "s.csv").filter(kind="contract").join(labels, "address")
    assert (code, len(scores)) == (0, len(labels))
    assert roc_auc_score(scores["label"] == "fraud", scores["score"]) > plain_trees
    assert scores.filter(label="benign")["flagged"].mean() <= 0.06
    assert scores.filter(label="fraud")["flagged"].any()
    for line in out.splitlines():
        validate_ocsf(json.loads(line))


def test_established_tokens_cannot_alert_whichever_block_the_stream_joins_at(real_data, tmp_path):
    (logs,) = (real_data / "samples/cryo").glob("*logs*")
    timed = pl.read_parquet(logs).select(pl.col("block_number").unique())
    timed = timed.with_columns(timestamp=1_477_000_000 + 12 * pl.col("block_number").cast(pl.Int64))
    timed.write_parquet(tmp_path / "ethereum__blocks__1_to_2.parquet")
    records = read_history([logs, tmp_path]).records

    for block in blocks_of(records)[:-10]:
        captured = a_token_stage(max_contracts=9999).process(decoded(records.between(block, None)))

        assert ESTABLISHED.keys() <= set(captured.addresses)
        assert not ESTABLISHED.keys() & set(captured.take(captured.can_alert()).addresses)
