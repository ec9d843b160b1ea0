"""A row of the benchmark's table, and ways to time things."""

import importlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

TXHOUND = Path(sys.executable).with_name("txhound")
HEADER = "| What | Measured | Beside | Target | Met |\n|---|---|---|---|---|"


class Row(NamedTuple):
    what: str
    measured: str
    beside: str = ""
    target: str = ""
    met: bool | None = None

    def __str__(self):
        return f"| {' | '.join(self[:4])} | {({True: 'yes', False: '**no**'}).get(self.met, '')} |"


def rows_of(part, folder):
    return list(importlib.import_module(f"tests.benchmarks.{part}").rows(folder))


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(*works, repeats=3):
    """The median seconds of each. They take turns, so a slow spell of the machine hits all."""
    seconds = [[timed(work) for work in works] for _ in range(repeats)]
    return [statistics.median(own) for own in zip(*seconds, strict=True)]


def run(*command, **variables):
    """The peak of resident megabytes of a new process."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env=os.environ | variables, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
