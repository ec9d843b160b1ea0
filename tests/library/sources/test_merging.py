import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.library.sources.exports import (
    SUFFIXES,
    TIME,
    a_log,
    a_token_transfer,
    a_trace,
    a_transaction,
    address,
    amounts,
    read,
    refusal,
    without,
    word,
)
from txhound.chain import records

TABLES = {
    "transactions": [
        *(a_transaction(n, n // 3, nonce=n, transaction_index=n % 2 or None) for n in range(6)),
        *(a_transaction(0, 1, hash=None, nonce=n, transaction_index=None) for n in (3, 7, None)),
    ],
    "logs": [a_log(n // 2, 0, log_index=n, data=word(5000 + n % 2)) for n in range(4)],
    "tokens": [
        a_token_transfer(n // 2, 0, log_index=n if n % 2 else None, value=5000 + n % 2)
        for n in range(6)
    ],
    "traces": [
        a_trace(path, status=int(path != "1"), value=5000 + n, block_number=0, block_timestamp=TIME)
        for n, path in enumerate(("", "0", "1", "1,0", "10"))
    ],
}


@pytest.mark.slow
@settings(max_examples=15)
@given(data=st.data())
def test_records_do_not_depend_on_row_order_format_or_split(tmp_path, data):
    files = {}
    for table, rows in TABLES.items():
        rows = data.draw(st.permutations(rows))
        cut = data.draw(st.integers(1, len(rows) - 1))
        overlap = data.draw(st.integers(0, cut))
        for part, some in enumerate([rows[:cut], rows[cut - overlap :]]):
            prefix, suffix = data.draw(st.sampled_from("az")), data.draw(st.sampled_from(SUFFIXES))
            files[f"{prefix}{table}{part}{suffix}"] = some
    whole = read(tmp_path, {f"{table}.csv": rows for table, rows in TABLES.items()})
    assert read(tmp_path, files).records == whole.records


def test_one_json_file_of_mixed_types_gives_tables_of_the_exact_schemas(tmp_path):
    batch = read(tmp_path, {"all.json": [row for rows in TABLES.values() for row in rows]}).records
    schemas = [records.TRANSACTIONS, records.INTERNAL_TRANSFERS, records.LOGS]
    assert [table.schema for table in batch.tables] == [
        *schemas,
        records.TOKEN_TRANSFERS,
        records.CONTRACT_CHANGES,
    ]
    assert [len(table) for table in batch.tables] == [7, 2, 4, 6, 0]
    assert {column.num_chunks for table in batch.tables[:4] for column in table.columns} == {1}


def test_records_are_in_order_of_block_and_index(tmp_path):
    places = [(2, 0), (1, 10), (1, None), (1, 2)]
    rows = [a_transaction(n, b, transaction_index=i, value=n) for n, (b, i) in enumerate(places)]
    assert amounts(read(tmp_path, {"t.csv": rows}).records.transactions) == [3, 1, 2, 0]


def test_a_transaction_in_two_files_keeps_what_each_knows(tmp_path):
    files = {"a.csv": [a_transaction(receipt_status=0)], "b.json": [a_transaction(gas=9)]}
    history = read(tmp_path, files)
    (merged,) = history.records.transactions.to_pylist()
    assert history.notes == ("transactions: merged 1 of 2 rows, which were repeats",)
    assert (merged["succeeded"], merged["gas"], merged["value"]) == (False, 9, (5000).to_bytes(32))


def test_identical_rows_with_no_hash_count_as_in_the_file_with_most(tmp_path):
    row = without(a_transaction(), "hash")
    files = {"a.csv": [row] * 2, "b.csv": [row] * 3}
    assert len(read(tmp_path, files).records.transactions) == 3


def test_a_row_with_no_hash_meets_one_twin_that_has_one(tmp_path):
    files = {"a.csv": [a_transaction(hash=None, gas=9)] * 2, "b.csv": [a_transaction()]}
    transactions = read(tmp_path, files).records.transactions
    assert transactions["transaction_hash"].to_pylist() == [(1).to_bytes(32), None]
    assert transactions["gas"].to_pylist() == [9, 9]


@pytest.mark.parametrize("log_index", [0, None])
def test_a_transfer_and_its_log_are_one_event_and_the_log_says_it_is_an_nft(tmp_path, log_index):
    log = a_log(topics=[*a_log()["topics"], word(5000)], data="0x")
    files = {"a.csv": [a_token_transfer(log_index=log_index)], "b.csv": [log]}
    (transfer,) = read(tmp_path, files).records.token_transfers.to_pylist()
    assert (transfer["is_nft"], transfer["log_index"]) == (True, 0)


def test_identical_transfers_in_one_transaction_all_count(tmp_path):
    files = {
        "a.csv": [a_token_transfer(log_index=None)] * 3,
        "b.csv": [a_log(log_index=4), a_log(log_index=5)],
    }
    assert read(tmp_path, files).records.token_transfers["log_index"].to_pylist() == [4, 5, None]


@pytest.mark.parametrize("build", [a_transaction, a_token_transfer])
def test_an_exact_amount_replaces_its_rounded_twin(tmp_path, build):
    exact = 4_699_999_999_999_999_999
    batch = read(
        tmp_path, {"a.csv": [build(value="4.7E+18")], "b.csv": [build(value=exact)]}
    ).records
    assert amounts(batch.transactions) + amounts(batch.token_transfers) == [exact]


def test_amounts_that_differ_as_floats_would_are_one_with_a_warning(tmp_path):
    rows = [a_transaction(value=10**20), a_transaction(value=10**20 + 4096)]
    history = read(tmp_path, {"t.csv": rows})
    assert amounts(history.records.transactions) == [10**20 + 4096]
    assert "last digits" in history.notes[-1]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (a_transaction(value=6000), "another value"),
        (a_transaction(to_address=address(1)), "another to_address"),
        (a_transaction(block=101), "another block_number"),
        (a_transaction(2, block_timestamp=TIME), "block 100 has two times"),
        (a_transaction(2, block_hash=word(2)), "block 100 has two hashes"),
    ],
)
def test_files_that_contradict_each_other_are_both_named(tmp_path, other, cause):
    error = refusal(tmp_path, {"a.csv": [a_transaction(block_hash=word(1))], "b.csv": [other]})
    assert cause in error.cause
    assert f"{tmp_path / 'a.csv'}, row 2" in error.cause
    assert (error.path, error.row) == (tmp_path / "b.csv", 2)


def test_blocks_and_receipts_supply_time_and_outcome(tmp_path):
    files = {
        "t.csv": [without(a_transaction(), "block_timestamp")],
        "b.csv": [{"number": 100, "hash": word(100), "timestamp": TIME}],
        "r.csv": [{"transaction_hash": word(1), "gas_used": 21_000, "status": 0}],
    }
    (row,) = read(tmp_path, files).records.transactions.to_pylist()
    assert (row["block_timestamp"], row["gas_used"], row["succeeded"]) == (TIME, 21_000, False)


def test_a_row_whose_block_has_no_time_anywhere_is_a_bad_row(tmp_path):
    files = {"t.csv": [a_transaction()], "l.csv": [without(a_log(2, 7), "block_timestamp")]}
    assert "block 7" in refusal(tmp_path, files).cause
    assert read(tmp_path, files, skip_bad_rows=True).skipped == 1


def test_only_traces_that_moved_value_below_the_top_are_internal_transfers(tmp_path):
    traces = [
        a_trace(""),
        a_trace("10"),
        a_trace("2", call_type=None),
        a_trace("3", value=0),
        a_trace("4", call_type="delegatecall"),
        a_trace("4,0"),
        a_trace("5", call_type="callcode"),
        a_trace("6", status=0, to_address=None),
        a_trace("1", error="Reverted", value=0),
        a_trace("1,0,0"),
        a_trace("0", number=2),
        a_trace("", transaction_hash=None, from_address=None, call_type=None),
    ]
    files = {"a.csv": traces, "b.csv": [a_transaction(2, receipt_status=0)]}
    history = read(tmp_path, files)
    assert history.records.internal_transfers["trace_address"].to_pylist() == ["2", "4,0", "10"]
    assert (history.skipped, len(history.notes)) == (0, 2)
