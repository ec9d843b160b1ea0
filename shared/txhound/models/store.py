"""Bundles kept by version, so that work in flight outlives a change of bundle."""

from pathlib import Path

from txhound.errors import InputError
from txhound.models.bundle import Bundle, bundle_files, load_bundle, save_bundle
from txhound.models.manifest import Pin
from txhound.models.object_store import ObjectStore, StoreUnavailableError
from txhound.settings import Settings
from txhound.state.atomic import atomic_write


class MissingBundleError(InputError):
    pass


class FolderStore:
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


class BundleStore:
    """`model_store`, with a copy in `state_dir` of each bundle that is fetched from it."""

    def __init__(self, settings: Settings) -> None:
        # No stream can have this name.
        self._copies = FolderStore(settings.state_dir / "_bundles")
        self._origin: FolderStore | ObjectStore = self._copies
        if settings.model_store:
            url = settings.model_store.get_secret_value().removeprefix("file://")
            self._origin = (
                ObjectStore(url, settings.model_store_seconds)
                if "://" in url
                else FolderStore(Path(url))
            )
        self.location = self._origin.location

    def get(self, pin: Pin) -> Bundle:
        """Raises InputError for one that is missing, damaged, or not as it was pinned."""
        try:
            return _checked(self._copies, pin)
        except InputError as error:
            only_copied = not isinstance(error, MissingBundleError)
            if self._origin is self._copies or (only_copied and pin.version not in self._origin):
                raise
        bundle = _checked(self._origin, pin)
        self._copies.write(bundle)
        return bundle

    def keep(self, bundle: Bundle) -> None:
        """In `state_dir` only, so that a service can start while the store is down."""
        _add(self._copies, bundle)

    def publish(self, bundle: Bundle) -> None:
        _add(self._origin, bundle)


def _checked(store: FolderStore | ObjectStore, pin: Pin) -> Bundle:
    if pin.version not in store:
        raise MissingBundleError(f"there is no bundle {pin.version} in {store.location}")
    bundle = store.read(pin.version)
    if not pin.fits(bundle.manifest):
        raise InputError(f"bundle {pin.version} in {store.location} was edited after publication")
    return bundle


def _add(store: FolderStore | ObjectStore, bundle: Bundle) -> None:
    """Mends a damaged copy, but never replaces a sound one: alerts name its version."""
    version = bundle.manifest.version
    try:
        held = _checked(store, Pin(version))
    except StoreUnavailableError:
        raise
    except InputError:
        store.write(bundle)
        held = store.read(version)
    if not Pin.of(bundle.manifest).fits(held.manifest):
        raise InputError(
            f"differs from the bundle {version} in {store.location}: after editing a manifest, "
            "give it a new version",
            bundle.folder,
        )
