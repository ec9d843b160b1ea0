"""Copes with a block whose time is absurd, by comparing it with the blocks beside it."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from txhound.chain.clock import DAY_SECONDS, now_ms

# A pause is absurd if it is a year longer than its blocks would take on a very slow chain.
_SPARE_SECONDS = 365 * DAY_SECONDS
_SLOW_BLOCK_SECONDS = 60


def last_expired_block(blocks: Iterable[tuple[int, int]], cutoff: float) -> int | None:
    """Return the block up to which retention may delete, given numbers and times in order.

    That block and the one before it, if any, are both older than `cutoff`. Reading stops at two
    newer ones in a row. So one wrong time neither expires other blocks, nor keeps them for ever.
    """
    last_expired, was_old = None, True
    for block, seconds in blocks:
        is_old = seconds < cutoff
        if is_old and was_old:
            last_expired = block
        elif not is_old and not was_old:
            break
        was_old = is_old
    return last_expired


def find_odd_times(
    blocks: NDArray[np.int64], seconds: NDArray[np.int64]
) -> tuple[list[int], list[int]]:
    """Return the positions of the blocks that are dated too late, and of those dated too early.

    Time has an odd step where it runs backwards, or pauses absurdly beside the first or last
    block. Of the step's two blocks, the odd one is in the future, or further from their neighbours.
    """
    pauses, last = np.diff(seconds), len(seconds) - 1
    is_odd = pauses < 0
    is_absurd = pauses > _SPARE_SECONDS + _SLOW_BLOCK_SECONDS * np.diff(blocks)
    if last > 0:
        # If time runs backwards next to the pause, the inner block is the odd one.
        # Ethereum's block 0 is rightly dated 1970.
        is_odd[0] |= is_absurd[0] and blocks[0] > 0 and (pauses[:2] >= 0).all()
        is_odd[-1] |= is_absurd[-1] and blocks[-2] > 0 and (pauses[-2:] >= 0).all()
    late, early, tomorrow = set(), set(), now_ms() // 1000 + DAY_SECONDS
    for step in np.flatnonzero(is_odd).tolist():
        lower, higher = sorted((step, step + 1), key=lambda position: seconds[position])
        neighbours = seconds[[i for i in (step - 1, step + 2) if 0 <= i <= last]]
        is_further = len(neighbours) and seconds[[lower, higher]].mean() > neighbours.mean()
        if is_further or seconds[lower] <= tomorrow < seconds[higher]:
            late.add(higher)
        else:
            early.add(lower)
    return sorted(late), sorted(early)
