"""`make bench`: python -m tests.benchmarks [--data FOLDER] [PART...]

Prints one table, and exits with 1 if a target is missed. Each part runs in a process of its own.
"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.benchmarks.table import HEADER, rows_of

ON_REAL_BLOCKS = "release", "node", "full_state"
PARTS = (
    *ON_REAL_BLOCKS,
    *("features", "scan", "own_rules", "stream", "models", "tokens", "costs", "api", "soak"),
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--data", type=Path, help="real history. Without it, all is simulated")
    arguments, missed = parser.parse_args(), False
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    print(f"On {os.cpu_count()} cores.\n\n{HEADER}", flush=True)
    spawn = multiprocessing.get_context("spawn")
    for part in arguments.parts or PARTS:
        with ProcessPoolExecutor(1, spawn) as pool:
            for row in pool.submit(rows_of, part, arguments.data).result():
                print(row, flush=True)
                missed |= row.met is not None and not row.met
    sys.exit(missed)


if __name__ == "__main__":
    main()
