"""Times `txhound scan` from file to alerts, beside the time it takes only to load the file.

Run it as `make bench`. With no argument it scans a simulated chain of dense blocks.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from txhound.simulator.chain import simulate
from txhound.simulator.folder import write_folder

REPEATS = 3
TXHOUND = Path(sys.executable).with_name("txhound")
LOAD_ONLY = "import sys, polars; [polars.read_parquet(path) for path in sys.argv[1:]]"
WRITE_SIMULATION = "--write-simulation"


def measure(*command, repeats=REPEATS):
    """Median seconds and the highest peak of resident megabytes, each run in a new process."""
    seconds, megabytes = [], []
    for _ in range(repeats):
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(map(str, command))}")
        seconds.append(time.perf_counter() - started)
        megabytes.append(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
    return statistics.median(seconds), max(megabytes)


def simulated(folder, users):
    # In another process: a child's peak memory is never reported below its parent's size.
    folder.mkdir()
    command = [sys.executable, "-m", __spec__.name, WRITE_SIMULATION, folder, str(users)]
    subprocess.run(command, check=True)
    return folder


def report(title, folder, *flags):
    inspected = subprocess.run([TXHOUND, "inspect", folder], capture_output=True, check=True)
    transactions = json.loads(inspected.stdout)["transactions"]
    loading, _ = measure(sys.executable, "-c", LOAD_ONLY, *folder.glob("*.parquet"))
    seconds, megabytes = measure(TXHOUND, "scan", folder, "--device", "cpu", *flags)
    print(
        f"| {title} | {transactions:,} | {seconds:.1f} | {transactions / seconds:,.0f} "
        f"| {megabytes:,.0f} | {seconds / loading:.1f} |",
        flush=True,
    )


def main(folders):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        small = simulated(scratch / "small", users=50)
        subprocess.run([TXHOUND, "scan", small], capture_output=True, check=True)  # compiles
        print("| Input | Transactions | Seconds | Per second | Peak MB | Times loading alone |")
        print("|---|--:|--:|--:|--:|--:|")
        report("small file, simulated", small)
        report("dense blocks, simulated", simulated(scratch / "dense", users=40_000))
        for folder in folders:
            report(folder.name, folder)
            outputs = "--scores", scratch / "scores.csv", "--report", scratch / "report.html"
            report(f"{folder.name} with `--scores` and `--report`", folder, *outputs)


if __name__ == "__main__":
    if sys.argv[1:2] == [WRITE_SIMULATION]:
        write_folder(simulate(users=int(sys.argv[3]), days=1), Path(sys.argv[2]))
    else:
        main([Path(argument) for argument in sys.argv[1:]])
