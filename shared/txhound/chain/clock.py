"""Reads the times of blocks, and formats times and durations."""

import time
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from txhound.chain.records import ChainBatch

HOUR_SECONDS, DAY_SECONDS = 3600, 86_400


def block_times(batch: ChainBatch) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the blocks that have records, in order, and the time of each."""
    numbers, times = (
        np.concatenate([table[name].to_numpy() for table in batch.tables])
        for name in ("block_number", "block_timestamp")
    )
    blocks, rows = np.unique(numbers, return_index=True)
    return blocks, times[rows]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def format_time(timestamp: int) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def format_span(seconds: float) -> str:
    """Format a duration in the largest unit that it has at least two of."""
    for unit, length in (("days", DAY_SECONDS), ("hours", HOUR_SECONDS), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} seconds"
