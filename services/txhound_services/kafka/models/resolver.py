"""Finds the bundle that a batch names."""

from txhound.errors import InputError
from txhound.models.bundle import Bundle
from txhound.models.manifest import Pin
from txhound.models.store import BundleStore, MissingBundleError
from txhound.settings import Settings
from txhound_services.kafka.outages import OutageError


class BundleResolver:
    """Finds the bundle that a batch names: the configured one, or one in the store."""

    def __init__(self, settings: Settings, configured: Bundle) -> None:
        self.configured = configured
        self._store = BundleStore(settings)

    def get(self, pin: Pin) -> Bundle:
        """Return the bundle. A missing one raises OutageError, as it may yet be copied in."""
        if pin.fits(self.configured.manifest):
            return self.configured
        try:
            return self._store.get(pin)
        except MissingBundleError as error:
            raise OutageError(
                f"a batch needs bundle {pin.version}, which is not in {self._store.location}"
            ) from error
        except OSError as error:
            raise InputError(f"bundle {pin.version} cannot be read: {error}") from error
