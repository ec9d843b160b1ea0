"""Peak memory and time of `txhound inspect` as its input grows past `memory_rows`.

Run it as `python -m tests.benchmarks.memory`. The input is a simulated chain, repeated in later
blocks under new hashes and shuffled, which is the hardest order.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from tests.benchmarks.scan import simulated
from tests.benchmarks.table import TXHOUND, run

USERS = 20_000
GROWTH = 8
MEMORY_ROWS = 100_000
WRITE_COPIES = "--write-copies"


def write_copies(simulation, folder, copies):
    """Prints the number of rows."""
    folder.mkdir()
    total = 0
    for path in simulation.glob("*.parquet"):
        rows = pl.read_parquet(path)
        name = "hash" if "hash" in rows.columns else "transaction_hash"
        repeated = pl.concat(
            rows.with_columns(
                pl.col("block_number") + copy * 100_000,
                pl.col("block_timestamp") + pl.duration(days=2 * copy),
                (f"0x{copy:02x}" + pl.col(name).str.slice(4)).alias(name),
            )
            for copy in range(copies)
        )
        repeated.sample(fraction=1, shuffle=True, seed=0).write_parquet(folder / path.name)
        total += len(repeated)
    print(total)


def copied(simulation, folder, copies):
    # In another process, for the same reason as the simulation.
    command = [sys.executable, "-m", __spec__.name, WRITE_COPIES, simulation, folder, str(copies)]
    return folder, int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def inspected(folder):
    started, megabytes = time.perf_counter(), run(TXHOUND, "inspect", folder)
    return time.perf_counter() - started, megabytes


def main():
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        simulation = simulated(scratch / "simulation", USERS)
        inputs = [copied(simulation, scratch / str(copies), copies) for copies in (1, GROWTH)]
        print("| `memory_rows` | Rows | Seconds | Peak MB | Times the time | Times the memory |")
        print("|--:|--:|--:|--:|--:|--:|")
        for memory_rows in (MEMORY_ROWS, 10**9):
            os.environ["TXHOUND_MEMORY_ROWS"] = str(memory_rows)
            results = [inspected(folder) for folder, _ in inputs]
            base_seconds, base_megabytes = results[0]
            for (_, rows), (seconds, megabytes) in zip(inputs, results, strict=True):
                print(
                    f"| {memory_rows:,} | {rows:,} | {seconds:.1f} | {megabytes:,.0f} "
                    f"| {seconds / base_seconds:.1f} | {megabytes / base_megabytes:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    if sys.argv[1:2] == [WRITE_COPIES]:
        write_copies(Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
    else:
        main()
