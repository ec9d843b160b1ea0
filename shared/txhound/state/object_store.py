"""Reaches an fsspec URL within a time limit, and keeps the URL's secrets out of every error."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar
from urllib.parse import unquote

import fsspec

from txhound.errors import InputError, without_secrets

_Result = TypeVar("_Result")


class StoreUnavailableError(InputError):
    """The store failed or was too slow, which says nothing about what it holds."""


class ObjectStore:
    """The files under a URL. `named` is the setting or argument that gave it."""

    def __init__(self, url: str, *, named: str) -> None:
        self._url = url
        self.location, self._secrets = _split_off_secrets(url) if "://" in url else (url, [])
        try:
            fsspec.get_filesystem_class(url.partition(":")[0] if "://" in url else "file")
        except (ImportError, ValueError) as error:
            raise InputError(f"{named}: {self._scrubbed(error)}") from None

    def call(self, task: Callable[[Any, str], _Result], limit_seconds: float) -> _Result:
        """Run a task on the file system and its root path, within the time limit."""
        outcome: Future[_Result] = Future()

        def run() -> None:
            try:
                files, root = fsspec.url_to_fs(self._url)
                files.invalidate_cache()
                outcome.set_result(task(files, root.rstrip("/")))
            except InputError as error:
                outcome.set_exception(error)
            except Exception as error:  # Each file system has exceptions of its own.
                cause = f"{type(error).__name__}: {self._scrubbed(error)}"
                outcome.set_exception(StoreUnavailableError(cause, self.location))

        # fsspec has no common timeout, and a pool's thread would hold up the exit.
        threading.Thread(target=run, daemon=True).start()
        if not wait([outcome], limit_seconds).done:
            cause = f"did not finish within {limit_seconds:g} seconds"
            raise StoreUnavailableError(cause, self.location)
        return outcome.result()

    def _scrubbed(self, error: Exception) -> str:
        return without_secrets(" ".join(str(error).split()), *self._secrets)


def _split_off_secrets(url: str) -> tuple[str, list[str]]:
    """Return the URL without its login and query, and the pieces of those."""
    scheme, _, rest = url.partition("://")
    login, _, rest = rest.rpartition("@")
    location, _, query = rest.partition("?")
    if "?" in login:  # The @ may be inside the query, so nothing is known to be safe.
        location, query = "***", rest
    query_values = (parameter.split("=", 1)[-1] for parameter in query.split("&"))
    pieces = {login, *re.split("[:/?&]", login), *query_values}
    secrets = {form for piece in pieces for form in (piece, unquote(piece)) if form}
    return f"{scheme}://{location.rstrip('/')}", sorted(secrets)
