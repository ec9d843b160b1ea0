import json
from functools import partial

import pytest

from tests.library.sources.exports import a_log, a_transaction, word, write


@pytest.fixture
def inspect(txhound):
    return partial(txhound, "inspect")


def test_counts_and_the_exact_value_of_what_did_not_fail_are_printed(tmp_path, inspect):
    outcomes = enumerate([1, None, 0])
    rows = [a_transaction(n, 100 + n, value=2**256 - 1, receipt_status=s) for n, s in outcomes]
    write(tmp_path / "t.csv", rows)
    write(tmp_path / "l.json", [a_log(0), a_log(5, topics=[*a_log()["topics"], word(1)])])
    code, out, err = inspect(tmp_path)
    expected = {
        "transactions": 3,
        "token_transfers": 1,
        "nft_transfers": 1,
        "skipped": 0,
        "first_block": 100,
        "last_block": 102,
        "first_time": "2023-11-14T22:33:20Z",
        "native_value": str(2 * (2**256 - 1)),
    }
    assert (code, err) == (0, "")
    assert expected.items() <= json.loads(out).items()


def test_a_bad_row_exits_with_2_unless_it_is_to_be_skipped(tmp_path, inspect):
    path = write(tmp_path / "t.csv", [a_transaction(1), a_transaction(2, value="0.5")])
    code, out, err = inspect(path)
    assert (code, out) == (2, "")
    assert f"{path}, row 3: value" in err
    code, out, err = inspect(path, "--skip-bad-rows")
    assert (code, json.loads(out)["skipped"]) == (0, 1)
    assert err.startswith("skipped: value")


def test_input_larger_than_memory_is_counted_the_same(simulated_folder, tmp_path, inspect):
    config = write(tmp_path / "small.toml", "memory_rows = 700")
    no_disk = write(tmp_path / "no-disk.toml", f'memory_rows = 700\ntemp_dir = "{config}"')

    assert inspect(simulated_folder, "--config", config) == inspect(simulated_folder)
    code, out, err = inspect(simulated_folder, "--config", no_disk)
    assert (code, out) == (2, "")
    assert err.startswith(f"error: {config}: cannot hold the temporary files")
