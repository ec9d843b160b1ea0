"""Real files, against counts that were made independently."""

import pytest

from txhound.errors import InputError
from txhound.sources.history import read_history
from txhound.sources.summary import summarise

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
    ],
)
def test_a_sample_gives_its_counts(sample, patterns, transactions, token_transfers, native_value):
    summary = summarise(sample(*patterns))
    found = [summary[key] for key in ("transactions", "token_transfers", "native_value", "skipped")]
    assert found == [transactions, token_transfers, native_value, 0]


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
        ("explorer/*.csv", "explorer"),
        ("cryo/*", "cryo"),
        ("xblock/*/*", "XBlock"),
        ("labels/*.csv", "labelled addresses"),
        ("labels/*", "not chain history|not a row of chain history|no header"),
        ("poisoning/*", "missing column|no header"),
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
        assert any(words in caught.value.cause for words in cause.split("|"))
