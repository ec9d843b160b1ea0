"""`txhound scan` from file to alerts, in a new process, with every model and rule on."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.table import TXHOUND, Row, in_turns, run
from tests.simulated_folders import write_folder
from txhound.simulator.chain import simulate

LOAD_ONLY = "import sys, polars; [polars.read_parquet(path) for path in sys.argv[1:]]"


def simulated(folder, users):
    # In another process: a child's peak memory is never reported below its parent's size.
    folder.mkdir()
    subprocess.run([sys.executable, "-m", __spec__.name, folder, str(users)], check=True)
    return folder


def scan(folder, *flags, **variables):
    return partial(run, TXHOUND, "scan", folder, "--device=cpu", "--no-labels", *flags, **variables)


def counted(folder):
    inspected = subprocess.run([TXHOUND, "inspect", folder], capture_output=True, check=True)
    return json.loads(inspected.stdout)["transactions"]


def compare(title, folder, least=None):
    transactions = counted(folder)
    load = partial(run, sys.executable, "-c", LOAD_ONLY, *folder.glob("*.parquet"))
    megabytes = scan(folder)()
    whole, tokenless, loading = in_turns(
        scan(folder), scan(folder, TXHOUND_MAX_CONTRACTS="0"), load
    )
    yield Row(
        f"`scan`, {title}",
        f"{transactions / whole:,.0f} transactions/s: {whole:.1f} s, {megabytes:,.0f} MB",
        f"{whole / loading:.0f} times as long as loading the files",
        f"{least:,}" if least else "",
        least and transactions / whole >= least,
    )
    kept = tokenless / whole
    yield Row("The same, with contracts", f"{kept:.0%} of its speed", "without", "70%", kept >= 0.7)


def rows(folder):
    with tempfile.TemporaryDirectory() as scratch:
        dense = simulated(Path(scratch) / "dense", users=40_000)
        if folder:
            yield from compare(folder.name, folder, least=50_000)
        yield from compare("a simulated day with exchanges", dense)


if __name__ == "__main__":
    write_folder(simulate(users=int(sys.argv[2]), days=1), Path(sys.argv[1]))
