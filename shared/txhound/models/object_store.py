"""Bundles under an fsspec URL. There is no rename, so the manifest goes last and marks a whole."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import fsspec

from txhound.errors import InputError, without_secrets
from txhound.models.bundle import MAX_FILE_BYTES, TOO_LARGE, Bundle, bundle_files, read_bundle
from txhound.models.manifest import MANIFEST_FILE

_Result = TypeVar("_Result")


class StoreUnavailableError(InputError):
    """The store failed or was too slow. It says nothing of the bundle."""


class ObjectStore:
    """No call takes longer than `limit_seconds`, and no error shows the URL's secrets."""

    def __init__(self, url: str, limit_seconds: float) -> None:
        self._url, self._limit_seconds = url, limit_seconds
        self.location, self._secrets = _split_off_secrets(url)
        try:
            fsspec.get_filesystem_class(url.partition(":")[0])
        except (ImportError, ValueError) as error:
            raise InputError(f"model_store: {self._scrubbed(error)}") from None

    def __contains__(self, version: str) -> bool:
        def look(files: Any, root: str) -> bool:
            # `exists` would take a refused login for a missing file.
            try:
                files.info(f"{root}/{version}/{MANIFEST_FILE}")
            except FileNotFoundError:
                return False
            return True

        return self._call(look)

    def read(self, version: str) -> Bundle:
        def fetch(files: Any, root: str) -> Bundle:
            def read(path: Path) -> bytes:
                try:
                    if files.size(f"{root}/{path}") > MAX_FILE_BYTES:
                        raise InputError(TOO_LARGE, path)
                    return bytes(files.cat_file(f"{root}/{path}"))
                except FileNotFoundError:
                    raise InputError("damaged bundle: this part is missing", path) from None

            try:
                bundle = read_bundle(Path(version), read)
            except InputError as error:
                raise InputError(error.cause, f"{self.location}/{error.path}") from None
            return Bundle(bundle.manifest, bundle.files)

        return self._call(fetch)

    def write(self, bundle: Bundle) -> None:
        def upload(files: Any, root: str) -> None:
            folder = f"{root}/{bundle.manifest.version}"
            files.makedirs(folder, exist_ok=True)
            for name, content in bundle_files(bundle).items():
                files.pipe_file(f"{folder}/{name}", content)

        self._call(upload)

    def _call(self, task: Callable[[Any, str], _Result]) -> _Result:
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
        if not wait([outcome], self._limit_seconds).done:
            cause = f"did not finish within {self._limit_seconds:g} seconds"
            raise StoreUnavailableError(cause, self.location)
        return outcome.result()

    def _scrubbed(self, error: Exception) -> str:
        return without_secrets(" ".join(str(error).split()), *self._secrets)


def _split_off_secrets(url: str) -> tuple[str, list[str]]:
    """The URL without login and query, and their pieces."""
    scheme, _, rest = url.partition("://")
    login, _, rest = rest.rpartition("@")
    place, _, query = rest.partition("?")
    if "?" in login:  # The @ may be inside the query, so nothing is known to be safe.
        place, query = "***", rest
    pieces = {login, *re.split("[:/?&]", login), *(p.split("=", 1)[-1] for p in query.split("&"))}
    secrets = {form for piece in pieces for form in (piece, unquote(piece)) if form}
    return f"{scheme}://{place.rstrip('/')}", sorted(secrets)
