"""Finds a stream's bundles, reports their faults, publishes them, and requests switches."""

import math
import secrets
import time
from collections.abc import Mapping, Sequence

import structlog

from txhound.chain.clock import now_ms
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.models.bundle import Bundle
from txhound.models.manifest import Pin
from txhound.models.store import BundleStore, MissingBundleError
from txhound.settings import Settings
from txhound_services.kafka import metrics
from txhound_services.kafka.broker import Broker, Publisher
from txhound_services.kafka.notices import (
    DecisionNotice,
    FaultNotice,
    ModelCatalog,
    PublishedNotice,
    announce,
)
from txhound_services.kafka.outages import OutageError, OutageRetry
from txhound_services.kafka.raw import Shadow, SwitchCause, UseBundle
from txhound_services.kafka.raw_topic import RawTopic
from txhound_services.kafka.schedule import BundleSchedule
from txhound_services.kafka.service import ServiceContext
from txhound_services.kafka.topics import Topic, partition_of

_QUIET_SECONDS = 60
_POLL_SECONDS = 0.3

log = structlog.get_logger()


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


class BundleFaultReporter:
    """Reports a bundle that a service could not use, at most once a minute for each bundle."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._reported_at: dict[str, float] = {}

    def report(self, version: str, reason: str) -> None:
        metrics.BUNDLE_REFUSALS.inc()
        if time.monotonic() > self._reported_at.get(version, -math.inf) + _QUIET_SECONDS:
            self._reported_at[version] = time.monotonic()
            log.error("refused bundle", bundle=version, reason=reason)
            fault = FaultNotice(self._context.service, version, reason, at_ms=now_ms())
            announce(self._context.publisher, fault)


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


def promotions(
    schedules: Mapping[Chain, BundleSchedule],
    pin: Pin | None,
    chain: Chain | None,
    every: Sequence[Chain],
) -> dict[Chain, Pin]:
    """Return the bundle to promote on each chain.

    With no `pin`, that is its candidate. With no `chain`, the chains are those on which the bundle
    is the candidate, or else `every` chain.
    """
    candidates = {
        each: schedule.candidate
        for each, schedule in schedules.items()
        if schedule.candidate and chain in (None, each)
    }
    if pin is None:
        if not candidates:
            raise InputError("there is no candidate in shadow: name a version")
        return candidates
    shadowed = [each for each, candidate in candidates.items() if candidate.version == pin.version]
    return dict.fromkeys([chain] if chain else shadowed or every, pin)


def rollbacks(schedules: Mapping[Chain, BundleSchedule], chain: Chain | None) -> dict[Chain, Pin]:
    """Return the bundle to go back to on each chain.

    With no `chain`, the chains are those that use the bundle which was switched to last.
    """
    possible = {
        each: own for each, own in schedules.items() if own.earlier and chain in (None, each)
    }
    if not possible:
        raise InputError("there is no earlier bundle to go back to")
    last = max((schedule.latest for schedule in possible.values()), key=lambda switch: switch.at_ms)
    return {
        each: schedule.earlier[-1]
        for each, schedule in possible.items()
        if schedule.latest.bundle.version == last.bundle.version
    }


class BundleRequests:
    """Makes control messages for the raw topic, sends them, and waits for the answers."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        broker = Broker(settings)
        broker.create_topics()
        self.chains = broker.chains()
        self.catalog = ModelCatalog(broker)
        self.catalog.refresh()
        self.store = BundleStore(settings)
        self.publisher = Publisher(settings, OutageRetry())

    def pin(self, version: str) -> Pin:
        known = self.catalog.pins()
        if version not in known:
            raise InputError(f"this stream knows no bundle {version!r}: see `txhound models`")
        return known[version]

    def switch(self, chain: Chain, pin: Pin, cause: SwitchCause, block: int | None) -> UseBundle:
        if block is None:
            cursor = RawTopic(self._settings, chain, OutageRetry()).trail()
            lead = 0 if cause is SwitchCause.ROLLBACK else self._settings.switch_lead_blocks
            block = (cursor.last_block + 1 if cursor else 0) + lead
        return UseBundle.of(chain, pin, cause, from_block=block, request=secrets.token_hex(8))

    def shadow(self, chain: Chain, pin: Pin | None) -> Shadow:
        return Shadow(pin=pin, request=secrets.token_hex(8), chain=chain)

    def send(
        self, requests: Sequence[UseBundle | Shadow], wait_seconds: float
    ) -> dict[Chain, DecisionNotice | None]:
        """Send requests and wait for the decisions. None is one that has not been made yet."""
        if absent := [request.chain for request in requests if request.chain not in self.chains]:
            raise InputError(f"{absent[0]} has not joined this stream: follow or replay it first")
        for request in requests:
            self.publisher.send(Topic.RAW, partition_of(request.chain), request)
        self.publisher.flush()
        deadline = time.monotonic() + wait_seconds
        while True:
            self.catalog.refresh()
            decisions = {
                sent.chain: self.catalog.decision(sent.chain, sent.request) for sent in requests
            }
            if all(decisions.values()) or time.monotonic() >= deadline:
                return decisions
            time.sleep(_POLL_SECONDS)
