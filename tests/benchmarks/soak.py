"""Time and memory as a stream grows long: the whole pipeline, on simulated dense blocks."""

import time

import numpy as np
import psutil

from tests.benchmarks.dense import dense_blocks
from tests.benchmarks.table import Row
from tests.pipelines import a_pipeline
from txhound.models.bundle import load_bundle

TRANSACTIONS = 10_000_000
ADDRESSES = 1_000_000


def rows(_):
    pipeline, process = a_pipeline(load_bundle(), max_addresses=ADDRESSES), psutil.Process()
    log = []
    for batch in dense_blocks(TRANSACTIONS, rows=12_500 // 300 * 300):
        started = time.perf_counter()
        pipeline.process(batch)
        size = process.memory_info().rss, pipeline.usage()["features"].entries
        log.append((len(batch.transactions), time.perf_counter() - started, *size))
    # The first batch loads the kernels.
    counts, seconds, resident, tracked = np.array(log[1:]).T
    tenth = len(seconds) // 10
    growth = seconds[: 10 * tenth].sum() / seconds[:tenth].sum()
    yield Row(
        "10 million simulated transactions, in memory to findings",
        f"{counts.sum() / seconds.sum():,.0f} a second",
        f"{growth:.1f} times as long as the first million",
        "12 times",
        growth <= 12,
    )
    full = np.argmax(tracked > 0.97 * ADDRESSES)
    # By half way the rules' and tokens' own limits are reached, and only addresses still grow.
    each = np.polyfit(tracked[full // 2 : full], resident[full // 2 : full], 1)[0]
    in_all = (resident[full] - resident[0]) / (tracked[full] - tracked[0])
    yield Row(
        "Resident memory for each further tracked address",
        f"{each:,.0f} bytes",
        f"{in_all:,.0f} over the first million, with the memories that have their own limits",
        "1,500",
        each <= 1500,
    )
    levels = [resident[n * tenth : (n + 1) * tenth].max() / 1e6 for n in (0, 5, 7, 9)]
    yield Row(
        "Resident memory after 1, 6, 8 and 10 million",
        f"{', '.join(f'{level:,.0f}' for level in levels)} MB",
        f"{levels[-1] / levels[-2] - 1:+.1%} over the last 2 million",
        "level, within 3%",
        levels[-1] / levels[-2] <= 1.03,
    )
