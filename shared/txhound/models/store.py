"""Stores bundles by version, so that work in flight outlives a change of bundle."""

from pathlib import Path
from typing import Any

from txhound.errors import InputError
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
from txhound.state.inventory import BUNDLES_FOLDER
from txhound.state.object_store import ObjectStore, StoreUnavailableError


class MissingBundleError(InputError):
    """The store has no bundle of that version."""


class BundleStore:
    """The bundles in `model_store`, with a copy in `state_dir` of each that is fetched."""

    def __init__(self, settings: Settings) -> None:
        self._copies = _FolderStore(settings.state_dir / BUNDLES_FOLDER)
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
        self._store, self._limit_seconds = ObjectStore(url, named="model_store"), limit_seconds
        self.location = self._store.location

    def __contains__(self, version: str) -> bool:
        def has_manifest(files: Any, root: str) -> bool:
            # `exists` would take a refused login for a missing file.
            try:
                files.info(f"{root}/{version}/{MANIFEST_FILE}")
            except FileNotFoundError:
                return False
            return True

        return self._store.call(has_manifest, self._limit_seconds)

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

        return self._store.call(fetch, self._limit_seconds)

    def write(self, bundle: Bundle) -> None:
        def upload(files: Any, root: str) -> None:
            folder = f"{root}/{bundle.manifest.version}"
            files.makedirs(folder, exist_ok=True)
            for name, content in bundle_files(bundle).items():
                files.pipe_file(f"{folder}/{name}", content)

        self._store.call(upload, self._limit_seconds)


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
