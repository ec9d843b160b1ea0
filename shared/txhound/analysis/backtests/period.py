"""The part of a history that a backtest judges. Earlier blocks only warm the state up."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.errors import InputError

_NEVER = 2**62


@dataclass(frozen=True)
class BacktestPeriod:
    """All ends are included."""

    first_block: int = 0
    last_block: int = _NEVER
    first_time: int = 0
    last_time: int = _NEVER

    @classmethod
    def parsed(
        cls, from_block: int | None, to_block: int | None, since: str | None, until: str | None
    ) -> Self:
        period = cls(
            min(from_block or 0, _NEVER),
            _NEVER if to_block is None else min(to_block, _NEVER),
            0 if since is None else _moments("--since", since)[0],
            _NEVER if until is None else _moments("--until", until)[1],
        )
        if period.first_time > period.last_time:
            raise InputError(f"--since {since} is after --until {until}")
        return period

    def has_begun(self, blocks: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (blocks >= self.first_block) & (times >= self.first_time)

    def has_ended(self, blocks: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (blocks > self.last_block) | (times > self.last_time)


def _moments(option: str, text: str) -> tuple[int, int]:
    """The first and last second of a date, or the same second twice for a time."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise InputError(
            f"{option}: {text[:40]!r} is not a date like 2025-03-01, or a time like "
            "2025-03-01T14:30"
        ) from error
    first = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    try:
        date.fromisoformat(text)
    except ValueError:
        return first, first
    return first, first + int(timedelta(days=1).total_seconds()) - 1
