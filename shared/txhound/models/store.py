"""Stores bundles by version, so that work in flight outlives a change of bundle."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import fsspec

from txhound.errors import InputError, without_secrets
from txhound.models.bundle import (
    MAX_FILE_BYTES,
    TOO_LARGE,
    Bundle,
    bundle_files,
    load_bundle,
    read_bundle,
    save_bundle,
)
from txhound.models.manifest import MANIFEST_FILE, Pin
from txhound.settings import Settings
from txhound.state.atomic import atomic_write

_Result = TypeVar("_Result")


class MissingBundleError(InputError):
    """The store has no bundle of that version."""


class StoreUnavailableError(InputError):
    """The store failed or was too slow, which says nothing about the bundle."""


class BundleStore:
    """The bundles in `model_store`, with a copy in `state_dir` of each that is fetched."""

    def __init__(self, settings: Settings) -> None:
        # No stream can have this name.
        self._copies = _FolderStore(settings.state_dir / "_bundles")
        self._origin: _FolderStore | _ObjectStore = self._copies
        if settings.model_store:
            url = settings.model_store.get_secret_value().removeprefix("file://")
            self._origin = (
                _ObjectStore(url, settings.model_store_seconds)
                if "://" in url
                else _FolderStore(Path(url))
            )
        self.location = self._origin.location

    def get(self, pin: Pin) -> Bundle:
        """Return a bundle. Raise InputError if it is missing, damaged, or not as it was pinned."""
        try:
            return _read_pinned(self._copies, pin)
        except InputError as error:
            only_copied = not isinstance(error, MissingBundleError)
            if self._origin is self._copies or (only_copied and pin.version not in self._origin):
                raise
        bundle = _read_pinned(self._origin, pin)
        self._copies.write(bundle)
        return bundle

    def keep(self, bundle: Bundle) -> None:
        """Save a bundle in `state_dir` only, so that a service can start with the store down."""
        _add(self._copies, bundle)

    def publish(self, bundle: Bundle) -> None:
        """Save a bundle in `model_store`, for other machines to fetch."""
        _add(self._origin, bundle)


class _FolderStore:
    """Bundles in a local folder, with a subfolder for each version."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.location = str(folder)

    def __contains__(self, version: str) -> bool:
        return (self._folder / version).is_dir()

    def read(self, version: str) -> Bundle:
        return load_bundle(self._folder / version)

    def write(self, bundle: Bundle) -> None:
        version = bundle.manifest.version
        if version in self:
            for name, content in bundle_files(bundle).items():
                with atomic_write(self._folder / version / name) as file:
                    file.write(content)
            return
        try:
            save_bundle(bundle, self._folder / version)
        except InputError:
            # Another process may have been first.
            if version not in self:
                raise


class _ObjectStore:
    """Bundles under an fsspec URL.

    Object stores cannot rename, so the manifest is written last and marks a bundle as complete. No
    call takes longer than `limit_seconds`, and no error shows the URL's secrets.
    """

    def __init__(self, url: str, limit_seconds: float) -> None:
        self._url, self._limit_seconds = url, limit_seconds
        self.location, self._secrets = _split_off_secrets(url)
        try:
            fsspec.get_filesystem_class(url.partition(":")[0])
        except (ImportError, ValueError) as error:
            raise InputError(f"model_store: {self._scrubbed(error)}") from None

    def __contains__(self, version: str) -> bool:
        def has_manifest(files: Any, root: str) -> bool:
            # `exists` would take a refused login for a missing file.
            try:
                files.info(f"{root}/{version}/{MANIFEST_FILE}")
            except FileNotFoundError:
                return False
            return True

        return self._call(has_manifest)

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
        if not wait([outcome], self._limit_seconds).done:
            cause = f"did not finish within {self._limit_seconds:g} seconds"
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


def _read_pinned(store: _FolderStore | _ObjectStore, pin: Pin) -> Bundle:
    if pin.version not in store:
        raise MissingBundleError(f"there is no bundle {pin.version} in {store.location}")
    bundle = store.read(pin.version)
    if not pin.fits(bundle.manifest):
        raise InputError(f"bundle {pin.version} in {store.location} was edited after publication")
    return bundle


def _add(store: _FolderStore | _ObjectStore, bundle: Bundle) -> None:
    """Write a bundle, or repair a damaged copy. An intact one stays: alerts name its version."""
    version = bundle.manifest.version
    try:
        stored = _read_pinned(store, Pin(version))
    except StoreUnavailableError:
        raise
    except InputError:
        store.write(bundle)
        stored = store.read(version)
    if not Pin.of(bundle.manifest).fits(stored.manifest):
        raise InputError(
            f"differs from the bundle {version} in {store.location}: after editing a manifest, "
            "give it a new version",
            bundle.folder,
        )
