"""An operator's orders: which chains each is for, and the control messages that carry it."""

import secrets
import time
from collections.abc import Mapping, Sequence

from txhound.alerts.ocsf import now_ms
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.models.manifest import Pin
from txhound.models.store import BundleStore
from txhound.settings import Settings
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.models.catalog import ModelCatalog
from txhound_services.kafka.models.notices import DecisionNotice
from txhound_services.kafka.models.schedule import BundleSchedule
from txhound_services.kafka.outages import OutageRetry
from txhound_services.kafka.publisher import Publisher
from txhound_services.kafka.raw import Shadow, SwitchCause, UseBundle
from txhound_services.kafka.raw_topic import RawTopic
from txhound_services.kafka.topics import PARTITION_OF, Topic

_POLL_SECONDS = 0.3


def promotions(
    lineups: Mapping[Chain, BundleSchedule], pin: Pin | None, chain: Chain | None
) -> dict[Chain, Pin]:
    """With no chain: those where it is the candidate, or else all."""
    candidates = {
        place: lineup.candidate
        for place, lineup in lineups.items()
        if lineup.candidate and chain in (None, place)
    }
    if pin is None:
        if not candidates:
            raise InputError("there is no candidate in shadow: name a version")
        return candidates
    shadowed = [place for place, held in candidates.items() if held.version == pin.version]
    return dict.fromkeys([chain] if chain else shadowed or Chain, pin)


def rollbacks(lineups: Mapping[Chain, BundleSchedule], chain: Chain | None) -> dict[Chain, Pin]:
    """With no chain: those that are on the bundle which was switched to last."""
    asked = {place: lineup for place, lineup in lineups.items() if chain in (None, place)}
    possible = {place: lineup for place, lineup in asked.items() if lineup.earlier}
    if not possible:
        raise InputError("there is no earlier bundle to go back to")
    last = max((lineup.latest for lineup in possible.values()), key=lambda switch: switch.at_ms)
    return {
        place: lineup.earlier[-1]
        for place, lineup in possible.items()
        if lineup.latest.bundle.version == last.bundle.version
    }


class BundleRequests:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        broker = Broker(settings)
        broker.create_topics()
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
            trail = RawTopic(self._settings, chain, OutageRetry()).trail()
            lead = 0 if cause is SwitchCause.ROLLBACK else self._settings.switch_lead_blocks
            block = (trail.last_block + 1 if trail else 0) + lead
        return UseBundle.ordering(chain, pin, cause, block, secrets.token_hex(8), now_ms())

    def shadow(self, chain: Chain, pin: Pin | None) -> Shadow:
        return Shadow(pin=pin, request=secrets.token_hex(8), chain=chain)

    def send(
        self, orders: Sequence[UseBundle | Shadow], wait_seconds: float
    ) -> dict[Chain, DecisionNotice | None]:
        """None where the feature service has not answered yet. It will when it gets there."""
        for order in orders:
            self.publisher.send(Topic.RAW, PARTITION_OF[order.chain], order)
        self.publisher.flush()
        deadline = time.monotonic() + wait_seconds
        while True:
            self.catalog.refresh()
            rulings = {o.chain: self.catalog.ruling(o.chain, o.request) for o in orders}
            if all(rulings.values()) or time.monotonic() >= deadline:
                return rulings
            time.sleep(_POLL_SECONDS)
