"""`txhound scan` beside the last release, in new processes, with every model and rule on."""

import subprocess
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor
from io import BytesIO
from multiprocessing import get_context
from pathlib import Path

from tests import ROOT
from tests.benchmarks.real_load import BSC_HOUR, ETHEREUM_DAY, RealLoad
from tests.benchmarks.scan import counted, scan, simulated
from tests.benchmarks.table import TXHOUND, Row, in_turns, timed

RELEASE = "52119c3"
RUNS = "ethereum-run-2017-03-16", "ethereum-run-2017-03-29"
WITH_LOGS = "ethereum-blocks-logs", "ethereum-blocks-traced"


def released(folder):
    """Unpack the release, and return the variables that make `txhound` run it."""
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    packages = (str(folder / name) for name in ("shared", "services", "training"))
    return {"PYTHONPATH": ":".join(packages)}


def write(traffic, shape, folder):
    RealLoad(traffic, shape).write(folder)


def compare(title, folder, old, least, repeats=3):
    transactions, peaks = counted(folder), []
    own, other = in_turns(
        lambda: peaks.append(scan(folder)()), scan(folder, **old), repeats=repeats
    )
    return Row(
        f"`scan`, {title}",
        f"{transactions / own:,.0f} transactions/s: {own:.1f} s, {max(peaks):,.0f} MB",
        f"{other / own:.2f} times the speed of `{RELEASE}` ({other:.1f} s)",
        f"{least:g}",
        other / own >= least,
    )


def small_scans(scratch, old):
    small, empty = simulated(scratch / "small", users=8), str(scratch / "no cache")
    title = f"`scan` of {counted(small)} simulated transactions"
    first = timed(scan(small, NUMBA_CACHE_DIR=empty, XDG_CACHE_HOME=empty))
    beside = f"`{RELEASE}`: {timed(scan(small, **old)):.0f} s"
    yield Row(f"{title}, with nothing compiled", f"{first:.1f} s", beside, "10 s", first < 10)
    own, other = in_turns(scan(small), scan(small, **old), repeats=5)
    beside = f"{own / other:.2f} of the time of `{RELEASE}`"
    yield Row("The same, later", f"{own:.1f} s", beside, "0.7", own / other <= 0.7)


def rows(data):
    subprocess.run([TXHOUND, "compile"], capture_output=True, check=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        old = released(scratch / "release")
        yield from small_scans(scratch, old)
        if not data:
            return
        traffic = data.parent / "traffic"
        # The release compiles what only logs need.
        scan(traffic / WITH_LOGS[1], **old)()
        for shape in (ETHEREUM_DAY, BSC_HOUR):
            # In another process: a child's peak memory is never reported below its parent's size.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                pool.submit(write, traffic, shape, folder := scratch / shape.title).result()
            yield compare(f"real blocks as {shape.title}", folder, old, 1.5, repeats=1)
        for name in (*WITH_LOGS, *RUNS):
            yield compare(name, traffic / name, old, 1.5)
        yield compare(data.name, data, old, 1)
