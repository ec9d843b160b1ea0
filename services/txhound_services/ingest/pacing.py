"""Paces a replay at a multiple of the speed at which its history happened."""

import time
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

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
        blocks, seconds = _block_times(batch)
        started = started or (time.monotonic(), int(seconds[0]))
        clock, chain_time = started
        due_at = clock + (seconds - chain_time) / speed
        sent = 0
        while sent < len(blocks):
            time.sleep(max(due_at[sent] - time.monotonic(), 0))
            due = max(int(np.searchsorted(due_at, time.monotonic(), side="right")), sent + 1)
            yield batch.between(int(blocks[sent]), int(blocks[due - 1]))
            sent = due


def _block_times(batch: ChainBatch) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the blocks and their times. One dated before its predecessor gets that one's time."""
    blocks, seconds = (
        np.concatenate([table[name].to_numpy() for table in batch.tables])
        for name in ("block_number", "block_timestamp")
    )
    blocks, first_rows = np.unique(blocks, return_index=True)
    return blocks, np.maximum.accumulate(seconds[first_rows])
