"""Paces a replay at a multiple of the speed at which its history happened."""

import time
from collections.abc import Iterable, Iterator

import numpy as np

from txhound.chain.clock import block_times
from txhound.chain.records import ChainBatch


def paced(batches: Iterable[ChainBatch], speed: float | None) -> Iterator[ChainBatch]:
    """Yield whole blocks when they are due at `speed` times chain time, or at once without one."""
    if speed is None:
        yield from batches
        return
    started: tuple[float, int] | None = None
    for batch in batches:
        if not batch.rows:
            continue
        blocks, seconds = block_times(batch)
        # A block that is dated before its predecessor is due with that one.
        seconds = np.maximum.accumulate(seconds)
        started = started or (time.monotonic(), int(seconds[0]))
        clock, chain_time = started
        due_at = clock + (seconds - chain_time) / speed
        sent = 0
        while sent < len(blocks):
            time.sleep(max(due_at[sent] - time.monotonic(), 0))
            due = max(int(np.searchsorted(due_at, time.monotonic(), side="right")), sent + 1)
            yield batch.between(int(blocks[sent]), int(blocks[due - 1]))
            sent = due
