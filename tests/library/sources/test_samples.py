"""Real files, against counts that were made independently."""

import json

import polars as pl
import pytest

from tests.library.sources.exports import TIME, a_transaction, amounts, write
from txhound.errors import InputError
from txhound.sources.history import read_history
from txhound.sources.source import summarise

STREAM = "ethereum-etl/stream-17173049"


@pytest.fixture
def sample(real_data):
    def read(*patterns):
        return read_history([p for glob in patterns for p in (real_data / "samples").glob(glob)])

    return read


@pytest.mark.parametrize(
    ("patterns", "transactions", "token_transfers", "native_value"),
    [
        (["rpc/ethereum-18000000-*"], 94, 141, "39903547555932352441"),
        (["rpc/ethereum-4369999-*"], 22, 158, "391983716062307242"),
        (["rpc/polygon-50000000-*"], 564, 68, "310628360522772667468"),
        (["rpc/ethereum-22431086-block.json"], 124, 0, "4182925602096833095"),
        (["rpc/bsc-63113398-block.json"], 112, 0, "1802063702389705630"),
        (["rpc/ethereum-poisoning-receipt.json"], 0, 61, "0"),
        ([f"{STREAM}/transactions.json", f"{STREAM}/logs.json"], 298, 282, "82246255043361813012"),
        ([STREAM, "ethereum-etl/transactions.csv"], 298, 282, "82246255043361813012"),
        (["ethereum-etl/transactions.csv"], 298, 0, "82692008376751083333"),
        (["bigquery/transactions.csv"], 500, 0, "1048434826486930137769"),
        (["bigquery/transactions-few-columns.csv"], 3, 0, "195"),
        (["bigquery/token_transfers.csv"], 0, 500, "0"),
        (["explorer/transactions-2024.csv"], 482, 0, "505840258354672290165"),
        (["explorer/transactions-2023.csv"], 110, 0, "0"),
        (["explorer/tokens-2024.csv"], 0, 428, "0"),
        (["explorer/export-token-*"], 0, 328, "0"),
        (["explorer/api-*"], 11, 0, "149667286162139096482"),
        (["explorer/api-tokentx-empty.json"], 0, 0, "0"),
        (["explorer/api-txlistinternal-empty.json"], 0, 0, "0"),
        (["explorer"], 603, 756, "655507544516811386647"),
        (["xblock"], 217, 0, "206494914421303922000117"),
    ],
)
def test_a_sample_gives_its_counts(sample, patterns, transactions, token_transfers, native_value):
    summary = summarise(sample(*patterns))
    found = [summary[key] for key in ("transactions", "token_transfers", "native_value", "skipped")]
    assert found == [transactions, token_transfers, native_value, 0]


@pytest.mark.parametrize(
    ("pattern", "count", "total"),
    [
        ("explorer/internal-2017.csv", 1014, 6759200600000000000000),
        ("explorer/internal-2024.csv", 48, 467452289982998897680),
        ("explorer/*-2024.csv", 48, 467452289982998897680),
        ("cryo/*traces*", 770, 780316791748522816263),
        ("bigquery/traces.csv", 0, 0),
        ("ethereum-etl/traces.csv", 0, 0),
    ],
)
def test_a_sample_gives_its_internal_transfers(sample, pattern, count, total):
    values = amounts(sample(pattern).records.internal_transfers)
    assert (len(values), sum(values)) == (count, total)


def test_cryos_logs_are_read_beside_a_file_of_blocks(real_data, tmp_path):
    numbers = pl.int_range(18426253, 18426304, eager=True)
    blocks = pl.DataFrame({"block_number": numbers, "timestamp": TIME + numbers, "chain_id": 1})
    blocks.write_parquet(tmp_path / "blocks.parquet")
    summary = summarise(read_history([tmp_path, *real_data.glob("samples/cryo/*logs*")]))
    found = [summary[key] for key in ("chain", "logs", "token_transfers", "nft_transfers")]
    assert found == ["ethereum", 17096, 7430, 370]


def test_every_block_of_a_node_has_the_transactions_that_it_lists(real_data):
    paths = list(real_data.glob("samples/rpc/*-block.json"))
    assert paths
    for path in paths:
        block = json.loads(path.read_text())
        listed = block.get("result", block)["transactions"]
        values = amounts(read_history([path]).records.transactions)
        assert values == [int(transaction["value"], 16) for transaction in listed]


def test_ethereum_etls_receipts_and_logs_join_their_transactions(real_data, tmp_path):
    receipts = pl.read_csv(real_data / "samples/ethereum-etl/receipts.csv", infer_schema=False)
    rows = [a_transaction(block=483920, hash=each) for each in receipts["transaction_hash"]]
    samples = [real_data / f"samples/ethereum-etl/{name}.csv" for name in ("receipts", "logs")]
    records = read_history([write(tmp_path / "t.csv", rows), *samples]).records
    gas_used = sorted(map(int, receipts["gas_used"]))
    assert sorted(records.transactions["gas_used"].to_pylist()) == gas_used
    assert len(records.token_transfers) == 2


def test_decoded_logs_are_the_transfers_that_ethereum_etl_found(sample):
    decoded = sample(f"{STREAM}/logs.json")
    exported = sample(f"{STREAM}/token_transfers.json").records.token_transfers
    shared = [name for name in exported.column_names if name not in ("is_nft", "transaction_index")]
    assert summarise(decoded)["nft_transfers"] == 9
    assert len(exported) == 291
    assert decoded.records.token_transfers.select(shared) == exported.select(shared)


def test_the_same_blocks_as_csv_and_as_json_give_the_same_transactions(sample):
    from_csv = sample("ethereum-etl/transactions.csv").records.transactions
    from_json = sample(f"{STREAM}/transactions.json").records.transactions
    outcome = ["gas_used", "succeeded", "contract_address"]
    assert from_csv.drop_columns(outcome) == from_json.drop_columns(outcome)


def test_bigquery_exports_that_went_through_a_spreadsheet_are_read(sample):
    history = sample("bigquery")
    summary = summarise(history)
    assert (summary["transactions"], summary["logs"], summary["skipped"]) == (503, 201, 0)
    assert summary["first_time"].startswith("2016-12-09")
    assert any("lost precision" in note for note in history.notes)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("cryo/*logs*", "file of blocks"),
        (f"{STREAM}/blocks.json", "no transactions"),
        ("labels/*.csv", "labelled addresses"),
        ("labels/*.json", "addresses, not chain history"),
        ("labels/*.yaml", "no header"),
        ("poisoning/*", "list of attacks"),
        ("rpc/polygon-polling-*", "recording"),
        ("ethereum-etl/logs.csv", "file of blocks"),
        ("ethereum-etl/receipts.csv", "no transactions"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(real_data, pattern, cause):
    paths = list((real_data / "samples").glob(pattern))
    assert paths
    for path in paths:
        with pytest.raises(InputError) as caught:
            read_history([path])
        assert cause in caught.value.cause
