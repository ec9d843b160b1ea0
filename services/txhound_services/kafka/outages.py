"""Waits out outages, so that nothing is skipped and nothing is given up."""

import threading
from collections.abc import Callable
from typing import TypeVar

import structlog

from txhound.errors import InputError

_Result = TypeVar("_Result")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 3.0

log = structlog.get_logger()


class OutageError(InputError):
    """Something outside does not answer. The same call may succeed later."""

    retry_after_seconds: float = 0
    """The least pause before that, if the other side asked for one."""


class InterruptedWaitError(Exception):
    """The process was told to stop during an outage. Work in hand must not be committed."""


class OutageRetry:
    """Retries a call with growing pauses, until it succeeds or `stopping` is set."""

    def __init__(self, stopping: threading.Event | None = None) -> None:
        self.stopping = stopping or threading.Event()
        self.waiting_for: str | None = None

    def retry(
        self,
        attempt: Callable[[], _Result],
        *outages: type[Exception],
        longest_pause_seconds: float = _LONGEST_PAUSE_SECONDS,
    ) -> _Result:
        pause, outages = _FIRST_PAUSE_SECONDS, (OutageError, *outages)
        while True:
            try:
                result = attempt()
            except outages as error:
                if self.waiting_for is None:
                    log.warning("waiting out an outage", cause=str(error))
                self.waiting_for = str(error)
                asked = error.retry_after_seconds if isinstance(error, OutageError) else 0
                if self.stopping.wait(max(pause, asked)):
                    raise InterruptedWaitError from error
                pause = min(2 * pause, longest_pause_seconds)
            else:
                if self.waiting_for is not None:
                    log.info("the outage is over")
                self.waiting_for = None
                return result
