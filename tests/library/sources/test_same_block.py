"""One real block, written out in every format, gives the records that its node gave."""

from collections import Counter
from functools import partial

import pytest

from tests.library.sources import rewriting
from tests.library.sources.exports import read
from txhound.sources.history import read_history

GAS = ["nonce", "gas", "gas_price", "gas_used"]
# Each format, with the columns that it cannot state. None stands for a whole table.
FORMATS = {
    "BigQuery": (rewriting.as_bigquery, [], [], []),
    **{
        f"cryo {suffix}{' in hex' * is_hex}": (
            partial(rewriting.as_cryo, suffix=suffix, is_hex=is_hex),
            *(["contract_address"], [], []),
        )
        for suffix, is_hex in [(".parquet", 0), (".parquet", 1), (".csv", 1), (".json", 1)]
    },
    "explorer API": (rewriting.as_explorer_replies, [], None, ["log_index"]),
    "explorer CSV": (
        rewriting.as_explorer_exports,
        *(["transaction_index", "selector", "code", *GAS], None),
        ["transaction_index", "log_index", "value"],
    ),
    "XBlock": (rewriting.as_xblock, ["transaction_index", *GAS], None, None),
}


@pytest.fixture(scope="module")
def block_files(real_data):
    return list((real_data / "samples/rpc").glob("ethereum-18000000-*"))


@pytest.fixture(scope="module")
def block(block_files):
    return read_history(block_files).records


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_gives_the_nodes_records_as_far_as_it_states_them(tmp_path, block, name):
    rewrite, *unstated = FORMATS[name]
    records = read(tmp_path, rewrite(block)).records
    for table, columns in zip(("transactions", "logs", "token_transfers"), unstated, strict=True):
        found, expected = getattr(records, table), getattr(block, table)
        if columns is None:
            assert not len(found)
        elif not columns:
            assert found == expected
        else:
            assert _rows(found, columns) == _rows(expected, columns)


def test_all_formats_at_once_give_the_block_once(tmp_path, block, block_files):
    files = {path.name: path.read_bytes() for path in block_files}
    for name, (rewrite, *_) in FORMATS.items():
        files |= {f"{name}/{file}": content for file, content in rewrite(block).items()}
    assert read(tmp_path, files).records == block


def _rows(table, unstated):
    return Counter(tuple(row.values()) for row in table.drop_columns(unstated).to_pylist())
