"""The chain's own clock, by which state is kept and forgotten."""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.clock import HOUR_SECONDS
from txhound.chain.columns import Records
from txhound.state.store import (
    BEFORE_GENESIS,
    RollbackLimit,
    State,
    Store,
    prefixed,
    unprefixed,
)

TICK = np.dtype([("block", "i8"), ("time", "i8")])
"""What the clock showed at a block."""
_READING = np.dtype([*TICK.descr, ("claimed", "i8")])


def times_at(ticks: Records, blocks: NDArray[np.integer] | int) -> NDArray[np.int64]:
    """Return the time of the latest tick at or before each block, or else of the first tick."""
    rows = ticks["block"].searchsorted(blocks, side="right") - 1
    return np.asarray(ticks["time"][np.maximum(rows, 0)])


class BlockClock(Store):
    """The latest time that two blocks in a row have reached. It starts at 0, and never goes back.

    So it is a block behind the chain, and one block with an absurd date does not move it.
    """

    def __init__(self, undo_blocks: int) -> None:
        self.limit = RollbackLimit(undo_blocks)
        self.ticks: Records = np.empty(0, TICK)
        """The tick of each block of the latest batch."""
        self._recent: Records = np.array([(BEFORE_GENESIS, 0, 0)], _READING)
        """The last block that is final, and those after it."""
        self._hours: Records = np.empty(0, TICK)
        """The first final tick of each hour."""

    @property
    def now(self) -> int:
        return int(self._recent["time"][-1])

    @property
    def last_block(self) -> int:
        return int(self._recent["block"][-1])

    @property
    def last_time(self) -> int:
        """The time that the last block claims."""
        return int(self._recent["claimed"][-1])

    @property
    def first_block(self) -> int:
        """The first block that is final and has a time, or else the last that is final."""
        return int(self._hours["block"][0]) if len(self._hours) else self.limit.block

    def advance(
        self, blocks: NDArray[np.int64], times: NDArray[np.int64], *, final: bool = False
    ) -> None:
        """Take the next blocks, in order, with the times that they claim."""
        agreed = np.minimum(times, np.append(self._recent["claimed"][-1], times[:-1]))
        readings = np.empty(len(blocks), _READING)
        readings["block"], readings["claimed"] = blocks, times
        readings["time"] = np.maximum.accumulate(np.maximum(agreed, self.now))
        self._add(readings, final=final)

    def follow(self, ticks: Records, *, final: bool = False) -> None:
        """Take the ticks of an earlier stage's clock, passing over any that are not new."""
        if len(ticks := ticks[ticks["block"] > self.last_block]):
            readings = np.zeros(len(ticks), _READING)
            readings["block"], readings["time"] = (
                ticks["block"],
                np.maximum(ticks["time"], self.now),
            )
            self._add(readings, final=final)

    def _add(self, readings: Records, *, final: bool) -> None:
        self.limit.advance(int(readings["block"][-1]), final=final)
        self.ticks = readings[["block", "time"]].astype(TICK)
        recent = np.append(self._recent.view("V24"), readings.view("V24")).view(_READING)
        settled = int(recent["block"].searchsorted(self.limit.block, side="right"))
        hours = recent["time"][:settled] // HOUR_SECONDS
        if len(firsts := np.flatnonzero(hours[1:] > hours[:-1]) + 1):
            self._hours = np.append(self._hours, recent[firsts][["block", "time"]].astype(TICK))
        self._recent = recent[settled - 1 :]

    def block_before(self, seconds: float) -> int:
        """Return a block such that all before it are that much older than any yet to come."""
        time = self._recent["time"][0] - seconds
        row = int(self._hours["time"].searchsorted(time)) - 1
        return int(self._hours["block"][row]) if row >= 0 else BEFORE_GENESIS

    def seconds_since(self, block: int) -> int:
        """Return the time since a block, to within an hour, or since the clock started."""
        if len(self._hours):
            return self.now - int(times_at(self._hours, block))
        started = self._recent["time"][self._recent["time"] > 0]
        return self.now - int(started[0]) if len(started) else 0

    def checkpoint(self) -> State:
        limit = prefixed(RollbackLimit.STORED_AS, self.limit.checkpoint())
        return {"recent": self._recent, "hours": self._hours, **limit}

    def restore(self, state: State) -> None:
        self._recent, self._hours = state["recent"], state["hours"]
        self.limit.restore(unprefixed(RollbackLimit.STORED_AS, state))

    def rollback(self, block: int) -> None:
        self.limit.rollback(block)
        self._recent = self._recent[: self._recent["block"].searchsorted(block, side="right")]
