import json
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import txhound as library
from tests.chains import a_phishing_chain, address
from tests.services.kafka.stack import without_clock
from tests.simulated_folders import write_transactions
from txhound.chain.addresses import to_hex
from txhound.wallets.features import WALLET_FEATURES

THIEF = to_hex(address("thief"))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "transactions.parquet"
    write_transactions(a_phishing_chain(scale=10).records(), path)
    return path


def with_python_integers(path):
    frame = pd.read_parquet(path)
    return frame.assign(value=frame["value"].map(int))


@pytest.mark.parametrize(
    "read", [pq.read_table, pl.read_parquet, pd.read_parquet, with_python_integers]
)
def test_a_table_gives_the_alerts_of_its_file(file, read):
    expected = list(map(without_clock, library.scan(file)))

    assert list(map(without_clock, library.scan(read(file)))) == expected != []


def test_tables_and_files_mix_and_a_row_in_both_counts_once(file):
    table = pl.read_parquet(file)

    assert library.features([table[:9], file, table[20:]]).equals(library.features(file))


def test_settings_come_as_a_mapping_or_as_a_file(file, tmp_path):
    config = tmp_path / "txhound.toml"
    config.write_text('console_url = "https://soc.example/txhound/"')

    alert, *_ = library.scan(file, settings=config)

    uid = alert["finding_info"]["uid"]
    assert alert["finding_info"]["src_url"] == f"https://soc.example/txhound/#/findings/{uid}"
    assert list(library.scan(file, settings={"allow": [THIEF]})) == []


@pytest.mark.parametrize(
    ("history", "settings", "cause"),
    [
        (pl.DataFrame({"a": [1]}), None, "<table 1>: no header of a known table"),
        ([5], None, "int is neither a path nor a table"),
        ("anything", {"batch_size": 0}, "settings: batch_size: "),
        ("anything", {"config": 0}, "settings: config: is not a setting"),
    ],
)
def test_bad_input_names_its_cause(history, settings, cause):
    with pytest.raises(library.InputError, match=cause):
        library.scan(history, settings=settings)


def test_a_bad_cell_names_its_table_and_row(file):
    table = pl.read_parquet(file)
    table[2, "value"] = "many"

    with pytest.raises(library.InputError, match="<table 1>, row 3: "):
        library.scores(table)


@pytest.mark.slow
def test_each_function_gives_what_its_command_does(file, txhound, tmp_path):
    txhound("scan", file, "--scores", tmp_path / "scores.csv")
    explained = json.loads(txhound("explain", THIEF, file, "--json").out)
    traced = json.loads(txhound("trace", THIEF, file, "--json", "--coin-price", 200).out)

    assert (
        library.scores(file).write_csv(float_precision=6) == (tmp_path / "scores.csv").read_text()
    )
    assert library.explain(THIEF, file) == explained
    assert library.trace(THIEF, file, coin_price=200) == traced
    assert traced["root"]["party"]["alerts"][0]["uid"] == explained["finding_uid"]
    row = library.features(file).row(by_predicate=pl.col("address") == THIEF, named=True)
    assert {name: row[name] for name in WALLET_FEATURES} == explained["features"]


def test_importing_the_package_loads_no_compiler():
    code = "import sys, txhound; assert 'numba' not in sys.modules and 'trace' in dir(txhound)"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
