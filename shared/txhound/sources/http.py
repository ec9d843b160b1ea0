"""HTTP calls that are bounded in size and time, and whose errors never show an API key."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import httpx
from tenacity import RetryCallState

from txhound import __version__
from txhound.errors import InputError

_MAX_RETRY_AFTER_SECONDS = 60


class UnavailableError(InputError):
    """The server did not answer, or asked us to come back. The same call may succeed later."""

    def __init__(self, cause: str, retry_after_seconds: float = 0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds


@dataclass(frozen=True)
class Reply:
    """An HTTP response, read whole."""

    status: int
    body: bytes
    retry_after_seconds: float
    """The pause that the server asked for, up to a minute, or 0."""


def new_client(timeout_seconds: float) -> httpx.Client:
    """Return a client that follows no redirect, as that would hand the key to another host."""
    return httpx.Client(timeout=timeout_seconds, headers={"User-Agent": f"txhound/{__version__}"})


def redacted(url: httpx.URL) -> str:
    """Return only the URL's origin, since a key may be in its path, query or user name."""
    return f"{url.scheme}://{url.netloc.decode()}"


def exchange(client: httpx.Client, request: httpx.Request, *, max_bytes: int) -> Reply:
    """Return the reply of any status. Raises UnavailableError, or InputError if it is too large."""
    server = redacted(request.url)
    # The client's timeout is for each read, which a trickle of bytes would never trip.
    deadline = time.monotonic() + (client.timeout.read or 0)
    chunks, size = [], 0
    try:
        response = client.send(request, stream=True)
        try:
            for chunk in response.iter_bytes():
                chunks.append(chunk)
                size += len(chunk)
                if size > max_bytes:
                    raise InputError(f"{server} sent more than the limit of {max_bytes:,} bytes")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("timed out")
        finally:
            response.close()
    except httpx.RequestError as error:
        raise UnavailableError(f"{server} does not answer: {error}") from None
    seconds = pause_in(response.headers.get("Retry-After", ""))
    return Reply(response.status_code, b"".join(chunks), bounded_pause(seconds))


def bounded_pause(seconds: float) -> float:
    """Return a pause that a server asked for, cut to a minute at most."""
    return min(seconds, _MAX_RETRY_AFTER_SECONDS) if seconds > 0 else 0


def pause_in(retry_after: str) -> float:
    """Read a Retry-After header, which is a number of seconds or a date."""
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


def wait_as_asked(backoff: Callable[[RetryCallState], float]) -> Callable[[RetryCallState], float]:
    """Return a tenacity wait: the backoff, or the pause that the server asked for if longer."""

    def seconds(state: RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        asked = error.retry_after_seconds if isinstance(error, UnavailableError) else 0
        return max(backoff(state), asked)

    return seconds
