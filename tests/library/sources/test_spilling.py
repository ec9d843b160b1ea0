"""Input that goes through temporary files must read exactly as it does in memory."""

import random
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.library.sources.exports import (
    TIME,
    a_log,
    a_token_transfer,
    a_trace,
    a_transaction,
    address,
    read,
    refusal,
    without,
    word,
    write,
)
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.sources.history import read_history
from txhound.sources.source import Totals

BLOCKS = 6
TRANSACTIONS = 12
FAULTS = {
    "another block_number": lambda row: in_block(row, (row["block_number"] + 3) % BLOCKS),
    "another from_address": lambda row: row | {"from_address": address(1)},
    "another value": lambda row: row | {"value": 1},
    "two times": lambda row: row | {"block_timestamp": TIME - 1},
    "two hashes": lambda row: row | {"block_hash": word(2**200)},
}


def in_block(row, block):
    return row | {
        "block_number": block,
        "block_timestamp": TIME + 12 * block,
        "block_hash": word(block),
    }


def untidy_tables(rng):
    """Repeats, gaps, strays and failures, over so few blocks and hashes that they often meet."""

    def rows(count, build, *optional, strays=0.0):
        made = []
        for _ in range(rng.randint(1, count)):
            number = rng.randrange(TRANSACTIONS)
            block = rng.randrange(BLOCKS) if rng.random() < strays else number % BLOCKS
            row = in_block(build(number), block) | {"transaction_index": number}
            gaps = (*optional, "transaction_index", "block_timestamp", "block_hash")
            made.append(row | {name: None for name in gaps if rng.random() < 0.35})
        return made

    def nearly():
        return 10**20 + rng.choice([0, 0, 4096])

    def trace(number):
        path = rng.choice(["0", "1", "1,0", "10"])
        return a_trace(path, number, value=nearly(), status=int(rng.random() < 0.8))

    def transaction(number):
        return a_transaction(number, value=nearly(), gas=9, receipt_status=number % 4 and 1)

    receipts = [
        {
            "transaction_hash": word(number),
            "status": rng.choice([0, 1, 1]),
            "gas_used": rng.randrange(3),
            "transaction_index": rng.choice([None, 50 + number]),
        }
        for number in rng.choices(range(TRANSACTIONS + 2), k=6)
    ]
    late_traces = [in_block(a_trace(f"1,{n + 1}", n), rng.randrange(BLOCKS)) for n in range(5)]
    return {
        "transactions": rows(20, transaction, "hash", "gas", "receipt_status"),
        "traces": rows(14, trace, "transaction_hash"),
        "stray-traces": late_traces,
        "logs": rows(10, a_log, "log_index", "transaction_hash", strays=0.3),
        "tokens": rows(10, a_token_transfer, "log_index", "transaction_hash", strays=0.3),
        "receipts": receipts,
        "undated": [without(a_log(n, 40 + n), "block_timestamp") for n in range(rng.randrange(3))],
        "early": [{"number": 20 + n, "timestamp": TIME - rng.randrange(99)} for n in range(4)],
    }


def scattered(tables, rng):
    files = {}
    for name, rows in tables.items():
        rng.shuffle(rows)
        cut = rng.randint(0, len(rows))
        for part, some in enumerate([rows[:cut], rows[max(cut - 2, 0) :]]):
            if some:
                files[f"{rng.randrange(9)}{name}{part}{rng.choice(['.csv', '.json'])}"] = some
    return files


def outcome(folder, files, **options):
    try:
        history = read(folder, files, **options)
    except InputError as error:
        return str(error)
    return [table.to_pylist() for table in history.records.tables], history.notes, history.skipped


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_memory_gives_the_same_records_and_notes(tmp_path, seed):
    rng = random.Random(seed)
    files = scattered(untidy_tables(rng), rng)

    expected = outcome(tmp_path, files, skip_bad_rows=True)

    assert not isinstance(expected, str)
    memory_rows = rng.choice([1, 5, 12, 25])
    assert outcome(tmp_path, files, skip_bad_rows=True, memory_rows=memory_rows) == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_memory_names_the_same_one_of_several_faults(tmp_path, seed):
    rng = random.Random(seed)
    tables = untidy_tables(rng)
    causes = rng.sample(list(FAULTS), 2)
    table, build = rng.choice([("transactions", a_transaction), ("traces", a_nested_trace)])
    for number in rng.sample(range(100, 120), 6):
        sound = in_block(build(number), rng.randrange(BLOCKS))
        tables[f"torn-{table}-{number % 2}-{number % 3}"] = [
            sound,
            FAULTS[rng.choice(causes)](sound),
        ]
    files, options = scattered(tables, rng), {"skip_bad_rows": seed % 4 > 0}

    expected = outcome(tmp_path, files, **options)

    assert any(cause in expected for cause in [*causes, "has no time"])
    assert outcome(tmp_path, files, memory_rows=rng.choice([1, 5, 12]), **options) == expected


def a_nested_trace(number):
    return a_trace("0", number)


def test_one_transaction_in_two_far_blocks_is_refused(tmp_path):
    rows = [a_transaction(n % 30, block=n) for n in range(31)]

    error = refusal(tmp_path, {"t.csv": rows}, memory_rows=8)

    assert (error.row, "another block_number" in error.cause) == (32, True)


@pytest.mark.parametrize(
    ("dates", "first_block", "verdict"),
    [
        (["1/2/2024", "2/2/2024", "1/3/2024"], 1, "day/month/year, to agree with the order"),
        (["2/1/2024", "2/2/2024", "3/1/2024"], 1, "month/day/year, to agree with the order"),
        (["8/3/2021", "8/3/2021", "9/3/2021"], 12_000_000, "agree with Ethereum's"),
        (["1/2/2024", "1/3/2024", "1/4/2024"], 1, "ambiguous: it could be 04 January"),
        (["13/2/2024", "2/2/2024", "2/14/2024"], 1, "mix day/month with month/day"),
    ],
)
def test_the_order_of_day_and_month_is_proved_across_ranges(tmp_path, dates, first_block, verdict):
    rows = [
        a_transaction(n, first_block + n, block_timestamp=f"{date} 8:02:23")
        for n, date in enumerate(dates)
    ]
    files = {"t.csv": rows[::-1]}

    spilled = outcome(tmp_path, files, memory_rows=1)

    assert spilled == outcome(tmp_path, files)
    assert verdict in str(spilled)


def test_ranges_follow_the_rows_however_unevenly_they_fill_the_blocks(tmp_path):
    blocks = [*range(60), *[70] * 50, *range(4_000_000, 4_000_060)]
    rows = [a_transaction(number, block) for number, block in enumerate(blocks)]
    random.Random(0).shuffle(rows)
    files = {f"{start}.csv": rows[start : start + 30] for start in range(0, len(rows), 30)}

    history = read(tmp_path, files, memory_rows=20)

    *sizes, with_the_crowded_block = sorted(segment.totals.rows for segment in history.segments)
    assert max(sizes) <= 20
    assert 50 <= with_the_crowded_block <= 70


def test_any_range_of_blocks_is_served_and_counted(tmp_path):
    files = {"t.csv": [a_transaction(n, 2 * (n // 2)) for n in range(20)]}
    whole, spilled = read(tmp_path, files).records, read(tmp_path, files, memory_rows=9)

    for first, last in [(0, None), (3, 3), (3, 12), (4, 4), (11, None), (19, None), (9, 2)]:
        wanted = whole.between(first, last)
        assert ChainBatch.joined([ChainBatch(), *spilled.batches(3, first, last)]) == wanted
        assert spilled.totals(first, last) == Totals.of(wanted)


@pytest.fixture
def rows_file(tmp_path):
    return write(tmp_path / "t.parquet", [a_transaction(n, n) for n in range(40)])


def test_the_disk_is_needed_only_beyond_the_memory(rows_file, tmp_path):
    missing = tmp_path / "missing"

    assert read_history([rows_file], memory_rows=40, temp_dir=missing).totals().rows == 40
    with pytest.raises(InputError, match="TXHOUND_TEMP_DIR") as caught:
        read_history([rows_file], memory_rows=39, temp_dir=missing)
    assert caught.value.path == missing


def test_a_full_disk_is_not_blamed_on_the_input(rows_file, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot hold the temporary files") as caught:
            read_history([rows_file], memory_rows=10, temp_dir=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.path == tmp_path


def test_a_killed_process_leaves_no_temporary_file(rows_file, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    program = (
        "import os, sys, pathlib, txhound.sources.history as h\n"
        "file, folder = map(pathlib.Path, sys.argv[1:])\n"
        "history = h.read_history([file], memory_rows=30, temp_dir=folder)\n"
        "print(len(history.segments) > 1, flush=True)\n"
        "os.kill(os.getpid(), 9)"
    )

    ended = subprocess.run([sys.executable, "-c", program, rows_file, folder], capture_output=True)

    assert (ended.returncode, ended.stdout) == (-9, b"True\n")
    assert list(folder.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="lists open files through /proc")
def test_only_the_records_stay_on_disk_and_only_while_the_history_lives(rows_file, tmp_path):
    def open_files():
        targets = []
        for link in Path("/proc/self/fd").iterdir():
            with suppress(FileNotFoundError):
                targets.append(link.readlink())
        return sum(target.is_relative_to(tmp_path) for target in targets)

    history = read_history([rows_file], memory_rows=30, temp_dir=tmp_path)
    assert open_files() == len(ChainBatch().tables)
    del history
    assert open_files() == 0


def test_real_histories_read_the_same_through_the_disk(real_data):
    paths = [real_data / "recent-2025"]

    whole, spilled = read_history(paths), read_history(paths, memory_rows=3000)

    assert len(spilled.segments) > 2
    assert (spilled.records, spilled.notes) == (whole.records, whole.notes)
