"""Puts a bundle in the store, and only then says so."""

from txhound.alerts.ocsf import now_ms
from txhound.bundles.bundle import Bundle
from txhound.bundles.pin import Pin
from txhound.bundles.store import BundleStore
from txhound.errors import InputError
from txhound_services.models.catalog import Catalog
from txhound_services.models.notices import Published, announce
from txhound_services.streaming.publisher import Publisher


def publish_bundle(
    bundle: Bundle, author: str, store: BundleStore, catalog: Catalog, publisher: Publisher
) -> Pin:
    """Safe to repeat. `catalog` is up to date."""
    pin = Pin.of(bundle.manifest)
    if not catalog.pins().get(pin.version, pin).fits(bundle.manifest):
        raise InputError(
            f"differs from the bundle {pin.version} that this stream knows: after editing a "
            "manifest, give it a new version",
            bundle.folder,
        )
    store.publish(bundle)
    announce(publisher, Published(pin, author, at_ms=now_ms()))
    publisher.flush()
    return pin
