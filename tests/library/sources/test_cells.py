from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.library.sources.exports import (
    SUFFIXES,
    a_transaction,
    address,
    amounts,
    read,
    refusal,
    word,
)
from txhound.chain.networks import POLYGON
from txhound.sources.history import read_history

UINT256 = st.integers(0, 256).flatmap(lambda bits: st.integers(0, 2**bits - 1))
MOMENT = int(datetime(2024, 5, 22, 20, 2, 23, tzinfo=UTC).timestamp())


def times(history):
    return history.records.transactions["block_timestamp"].to_pylist()


@pytest.mark.slow
@given(values=st.lists(UINT256, min_size=1, max_size=8), suffix=st.sampled_from(SUFFIXES))
@example(values=[0, 2**64 - 1, 2**64, 2**128 - 1, 2**128, 2**256 - 1], suffix=".json")
def test_any_uint256_is_read_exactly(tmp_path, values, suffix):
    rows = [a_transaction(i, block=i, value=value) for i, value in enumerate(values)]
    assert amounts(read(tmp_path, {"t" + suffix: rows}).records.transactions) == values


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("123.0", 123),
        (" 7 ", 7),
        ("0E-9", 0),
        ("7.269200E+06", 7_269_200),
        ("1500.000000000", 1500),
        ("1,000,000", 10**6),
        ("1.000.000", 10**6),
        ("1 000", 1000),
        ("0x1F", 31),
    ],
)
def test_other_spellings_of_an_exact_amount_give_no_warning(tmp_path, cell, value):
    history = read(tmp_path, {"t.csv": [a_transaction(value=cell, nonce=0)]})
    assert (amounts(history.records.transactions), history.notes) == ([value], ())


@pytest.mark.parametrize("cell", ["4.7E+18", "4,7E+18", "47e17"])
def test_an_amount_with_an_exponent_is_read_with_a_warning(tmp_path, cell):
    history = read(tmp_path, {"t.csv": [a_transaction(value=cell)]})
    assert amounts(history.records.transactions) == [47 * 10**17]
    assert "lost precision" in history.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *(("value", c) for c in ["0.5", "1e-3", "-1", 2**256, "1e99", "1,234", "21.000", "", "x"]),
        *(("from_address", c) for c in ["", "0x12", address(1)[2:], "0x" + "g" * 40, "GENESIS"]),
        ("to_address", word(1)),
        ("hash", address(1)),
        *(("block_number", c) for c in ["", -1, 2**32, "1.7E+07", "1.5"]),
        *(("block_timestamp", c) for c in [-1, 2**32, 10**15, "2024-05-22", "45434.5", "soon"]),
        *(
            ("block_timestamp", c)
            for c in ["2024-02-30 08:00:00", "1/2/24 8:00", "2024-5-2 8:00 EST"]
        ),
        ("gas", 2**64),
        ("receipt_status", 2),
        ("input", "transfer"),
    ],
)
def test_a_bad_cell_is_named_with_its_file_row_and_column(tmp_path, column, cell):
    good = a_transaction(gas=1, receipt_status=1, input="0x")
    error = refusal(tmp_path, {"t.csv": [good, good | {"hash": word(2), column: cell}]})
    assert (error.path, error.row) == (tmp_path / "t.csv", 3)
    assert column.removeprefix("receipt_") in error.cause
    assert "--skip-bad-rows" in error.cause


def test_a_hostile_cell_is_shortened_and_escaped_in_the_message(tmp_path):
    error = refusal(tmp_path, {"t.csv": [a_transaction(to_address="\x1b[2J" + "x" * 5000)]})
    assert "\\x1b[2J" in error.cause
    assert len(error.cause) < 300


@pytest.mark.parametrize(
    "cell",
    [
        MOMENT,
        f"{MOMENT}.0",
        MOMENT * 1000 + 999,
        MOMENT * 10**9,
        "2024-05-22 20:02:23.000000 UTC",
        "2024-05-22T20:02:23Z",
        "2024-05-23T01:32:23+05:30",
        "2024-05-22 15:02:23 -0500",
        "2024/05/22 20:02:23",
        "5/22/2024 8:02:23 PM",
        "22.05.2024 20:02:23",
        "22 May 2024 20:02:23",
        "May-22-2024 08:02:23 PM +UTC",
        "Wed, 22 May 2024 20:02:23 GMT",
    ],
)
def test_each_spelling_of_a_time_gives_the_same_second(tmp_path, cell):
    assert times(read(tmp_path, {"t.csv": [a_transaction(block_timestamp=cell)]})) == [MOMENT]


def test_a_time_without_seconds_is_read_with_a_warning(tmp_path):
    history = read(tmp_path, {"t.csv": [a_transaction(block_timestamp="5/22/2024 20:02")]})
    assert times(history) == [MOMENT - 23]
    assert "no seconds" in history.notes[0]


@pytest.mark.parametrize(
    "dates",
    [
        {1: "2/1/2024", 2: "13/1/2024"},
        {1: "1/2/2024", 2: "1/13/2024"},
        {1: "2/1/2024", 2: "1/2/2024"},
        {18_920_000: "2/1/2024"},
        {18_920_000: "1/2/2024"},
    ],
)
def test_day_and_month_are_told_apart_when_the_file_proves_which_is_which(tmp_path, dates):
    rows = [a_transaction(b, b, block_timestamp=f"{date} 0:00:00") for b, date in dates.items()]
    first = times(read(tmp_path, {"t.csv": rows}))[0]
    assert datetime.fromtimestamp(first, UTC) == datetime(2024, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(("block", "chain"), [(100, None), (18_920_000, POLYGON)])
def test_an_ambiguous_date_is_refused_with_both_readings(tmp_path, block, chain):
    rows = [a_transaction(block=block, block_timestamp="1/2/2024 0:00:00")]
    error = refusal(tmp_path, {"t.csv": rows}, chain=chain, skip_bad_rows=True)
    assert error.row == 2
    assert "02 January 2024 or 01 February 2024" in error.cause


def test_a_file_that_mixes_day_first_and_month_first_is_refused(tmp_path):
    dates = ["13/1/2024 0:00:00", "1/14/2024 0:00:00"]
    rows = [a_transaction(i, i, block_timestamp=date) for i, date in enumerate(dates)]
    assert "mix" in refusal(tmp_path, {"t.csv": rows}).cause


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("value", pa.array([5000], pa.uint16())),
        ("value", pa.array([5000.0])),
        ("value", pa.array([Decimal(5000)], pa.decimal128(38, 9))),
        ("value", pa.array([Decimal(5000)], pa.decimal256(76, 38))),
        ("value", pa.array([(5000).to_bytes(32)], pa.binary(32))),
        ("value", pa.array([b"5000"])),
        ("from_address", pa.array([(0xA).to_bytes(20)])),
        ("from_address", pa.array([address(0xA)]).dictionary_encode()),
        ("block_number", pa.array([100.0])),
        ("block_timestamp", pa.array([1_700_001_200_000], pa.timestamp("ms", "Asia/Tokyo"))),
        ("block_timestamp", pa.array([1_700_001_200.0])),
        ("nonce", pa.nulls(1)),
        ("receipt_status", pa.array([None], pa.bool_())),
    ],
)
def test_any_parquet_type_of_a_column_gives_the_same_record(tmp_path, column, cells):
    columns = {name: [cell] for name, cell in a_transaction().items()} | {column: cells}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    expected = read(tmp_path, {"t.csv": [a_transaction()]}).records
    assert read_history([tmp_path / "t.parquet"]).records == expected


def test_genesis_allocations_need_no_sender_or_hash(tmp_path):
    rows = [
        a_transaction(block=0, hash="GENESIS_0b", from_address=None),
        a_transaction(block=0, hash=None, from_address="GENESIS", value=1),
    ]
    transactions = read(tmp_path, {"t.csv": rows}).records.transactions
    assert transactions["from_address"].to_pylist() == [None, None]
