"""Paces a replay at a multiple of the speed at which its history happened."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise, tee
from statistics import median_low

import numpy as np

from txhound.chain.clock import block_times
from txhound.chain.records import ChainBatch

_UNCONFIRMED_PAUSE_SECONDS = 600


def paced(batches: Iterable[ChainBatch], speed: float | None) -> Iterator[ChainBatch]:
    """Yield whole blocks when they are due at `speed` times chain time, or at once without one."""
    if speed is None:
        yield from batches
        return
    to_send, ahead = tee(batch for batch in batches if batch.rows)
    elapsed = _elapsed_seconds(t for batch in ahead for t in block_times(batch)[1].tolist())
    started_at: float | None = None
    for batch in to_send:
        blocks, _ = block_times(batch)
        seconds = np.fromiter(elapsed, np.float64, count=len(blocks))
        started_at = started_at or time.monotonic()
        due_at = started_at + seconds / speed
        sent = 0
        while sent < len(blocks):
            time.sleep(max(due_at[sent] - time.monotonic(), 0))
            due = max(int(np.searchsorted(due_at, time.monotonic(), side="right")), sent + 1)
            yield batch.between(int(blocks[sent]), int(blocks[due - 1]))
            sent = due


def _elapsed_seconds(times: Iterator[int]) -> Iterator[int]:
    """Yield the chain time from the start to each of one or more blocks. It never runs backwards.

    A time counts only as far as the next block confirms it. Nothing can confirm the pause after
    the first block, or the one before the last, so those count only if they are short.
    """
    first_times = list(islice(times, 3))
    start, typical = first_times[0], median_low(first_times)
    if abs(start - typical) > _UNCONFIRMED_PAUSE_SECONDS:
        start = typical
    clock = following = start
    for seconds, following in pairwise(chain(first_times, times)):
        clock = max(clock, min(seconds, following))
        yield clock - start
    if clock < following <= clock + _UNCONFIRMED_PAUSE_SECONDS:
        clock = following
    yield clock - start
