"""`make bench-disk`: python -m tests.benchmarks.disk [TRANSACTIONS]

The whole pipeline over far more addresses than memory holds, checkpointed as a service is. It then
takes some blocks one at a time, as from a node, and is restarted in a new process.
"""

import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import rocksdict

from tests.benchmarks.dense import BLOCK_TRANSACTIONS, dense_blocks
from tests.benchmarks.table import HEADER, Row, timed
from tests.pipelines import a_pipeline
from txhound.models.bundle import load_bundle
from txhound.pipeline import FeatureStage
from txhound.settings import Settings
from txhound.state.checkpoints import Checkpointer

NEW_EVERY = 3
ROWS = 40 * BLOCK_TRANSACTIONS
LIVE_BLOCKS = 300
SETTINGS = Settings()


class Service:
    """A pipeline at the default settings that is saved as `PartitionWorker` saves one."""

    def __init__(self, folder):
        FeatureStage.warm_up(SETTINGS)
        self.pipeline = a_pipeline(load_bundle(), undo_blocks=SETTINGS.undo_blocks)
        self.checkpointer = Checkpointer(folder / "state.npz", self.pipeline.chain, self.pipeline)
        self.checkpointer.restore(lambda _: None)
        self.pauses, self.saving, self._saved_at = [], None, time.monotonic()
        self._writer = ThreadPoolExecutor(1)

    def process(self, batch, *, final):
        self.pipeline.process(batch, final=final)
        if self.saving and self.saving.done():
            self.saving.result()
            self.saving, self._saved_at = None, time.monotonic()
        if not self.saving and time.monotonic() - self._saved_at > SETTINGS.snapshot_seconds:
            self.checkpoint()

    def checkpoint(self):
        if self.saving:
            self.saving.result()
        started = time.perf_counter()
        save = self.checkpointer.begin({})
        self.pauses.append(time.perf_counter() - started)
        self.saving = self._writer.submit(save)

    def count_locked_calls(self):
        """RocksDB's own checkpoint runs beside the stream but holds Python's lock, so it counts."""
        pauses, real = self.pauses, rocksdict.Checkpoint

        class Timed:
            def __init__(self, database):
                self._checkpoint = real(database)

            def create_checkpoint(self, path):
                pauses[-1] += timed(lambda: self._checkpoint.create_checkpoint(path))

        rocksdict.Checkpoint = Timed


def blocks(start, count, rows=BLOCK_TRANSACTIONS):
    return dense_blocks(start + count, rows, start=start, new_every=NEW_EVERY)


def rows(transactions, folder):
    service, seconds = Service(folder), []
    service.count_locked_calls()
    for batch in blocks(0, transactions, ROWS):
        seconds.append(timed(lambda batch=batch: service.process(batch, final=True)))
        if len(seconds) % 100 == 0:
            rate = 100 * ROWS / sum(seconds[-100:])
            print(f"{len(seconds) * ROWS:,}: {rate:,.0f}/s, {peak():.2f} GB", file=sys.stderr)
    live = LIVE_BLOCKS * BLOCK_TRANSACTIONS
    latencies = [
        timed(lambda block=block: service.process(block, final=False))
        for block in blocks(transactions, live)
    ]
    service.checkpoint()
    service.saving.result()
    storage, tenths = service.pipeline.features.storage, np.array_split(np.array(seconds), 10)
    rates = [ROWS / tenth.mean() for tenth in tenths]
    yield Row(
        f"{transactions:,} simulated transactions over "
        f"{service.pipeline.features.rules.origins.tracked:,} signers and payees",
        f"{rates[-1]:,.0f} a second in the last tenth",
        f"{rates[0]:,.0f} in the first, and {min(rates):,.0f} in the slowest",
        "10,000",
        min(rates) >= 10_000,
    )
    yield Row("Peak resident memory", f"{peak():.2f} GB", "", "3 GB", peak() < 3)
    yield Row(
        f"The longest of {len(service.pauses)} checkpoints holds up the stream",
        f"{max(service.pauses):.2f} s",
        f"median {np.median(service.pauses):.2f} s; the slowest batch of {ROWS:,} took "
        f"{max(seconds):.1f} s",
        "0.5 s",
        max(service.pauses) < 0.5,
    )
    yield Row(
        f"One block of {BLOCK_TRANSACTIONS} on that state, with undo journals",
        f"p99 {1000 * np.percentile(latencies, 99):,.0f} ms",
        f"median {1000 * np.median(latencies):,.0f}, maximum {1000 * max(latencies):,.0f}",
    )
    size = storage.database.size_bytes
    yield Row("On disk", f"{size / 1e9:.1f} GB", f"{size / transactions:,.0f} bytes a transaction")
    service.checkpointer.close()
    command = sys.executable, "-m", __spec__.name, "restart", str(folder), str(transactions + live)
    restart = timed(lambda: subprocess.run(command, check=True))
    yield Row("From a new process to its first block", f"{restart:.1f} s", "", "15 s", restart < 15)


def peak():
    most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return most * (1 if sys.platform == "darwin" else 1024) / 1e9


def restart(folder, start):
    service = Service(folder)
    assert service.pipeline.features.last_block == start // BLOCK_TRANSACTIONS
    service.process(next(blocks(start, BLOCK_TRANSACTIONS)), final=False)


def main(transactions="30000000", *arguments):
    if transactions == "restart":
        return restart(Path(arguments[0]), int(arguments[1]))
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for number, row in enumerate(rows(int(transactions) // ROWS * ROWS, Path(folder))):
            print(*([] if number else [HEADER]), row, sep="\n", flush=True)
            missed |= row.met is not None and not row.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
