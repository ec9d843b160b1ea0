"""Puts a bundle in the store, and only then says so."""

from txhound.alerts.ocsf import now_ms
from txhound.errors import InputError
from txhound.models.bundle import Bundle
from txhound.models.manifest import Pin
from txhound.models.store import BundleStore
from txhound_services.kafka.models.catalog import ModelCatalog
from txhound_services.kafka.models.notices import PublishedNotice, announce
from txhound_services.kafka.publisher import Publisher


def publish_bundle(
    bundle: Bundle, author: str, store: BundleStore, catalog: ModelCatalog, publisher: Publisher
) -> Pin:
    """Put a bundle in the store, then announce it. This is safe to repeat.

    `catalog` must be up to date.
    """
    pin = Pin.of(bundle.manifest)
    if not catalog.pins().get(pin.version, pin).fits(bundle.manifest):
        raise InputError(
            f"differs from the bundle {pin.version} that this stream knows: after editing a "
            "manifest, give it a new version",
            bundle.folder,
        )
    store.publish(bundle)
    announce(publisher, PublishedNotice(pin, author, at_ms=now_ms()))
    publisher.flush()
    return pin
