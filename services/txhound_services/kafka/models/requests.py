"""An operator's requests to switch bundles: the chains that they are for, and how they are sent."""

import secrets
import time
from collections.abc import Mapping, Sequence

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
    """Return the bundle to promote on each chain.

    With no `pin`, that is its candidate. With no `chain`, the chains are those on which the bundle
    is the candidate, or else all.
    """
    candidates = {
        each_chain: lineup.candidate
        for each_chain, lineup in lineups.items()
        if lineup.candidate and chain in (None, each_chain)
    }
    if pin is None:
        if not candidates:
            raise InputError("there is no candidate in shadow: name a version")
        return candidates
    shadowed = [
        each_chain
        for each_chain, candidate in candidates.items()
        if candidate.version == pin.version
    ]
    return dict.fromkeys([chain] if chain else shadowed or Chain, pin)


def rollbacks(lineups: Mapping[Chain, BundleSchedule], chain: Chain | None) -> dict[Chain, Pin]:
    """Return the bundle to go back to on each chain.

    With no `chain`, the chains are those that use the bundle which was switched to last.
    """
    asked = {
        each_chain: lineup for each_chain, lineup in lineups.items() if chain in (None, each_chain)
    }
    possible = {each_chain: lineup for each_chain, lineup in asked.items() if lineup.earlier}
    if not possible:
        raise InputError("there is no earlier bundle to go back to")
    last = max((lineup.latest for lineup in possible.values()), key=lambda switch: switch.at_ms)
    return {
        each_chain: lineup.earlier[-1]
        for each_chain, lineup in possible.items()
        if lineup.latest.bundle.version == last.bundle.version
    }


class BundleRequests:
    """Makes control messages for the raw topic, sends them, and waits for the answers."""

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
        return UseBundle.of(chain, pin, cause, from_block=block, request=secrets.token_hex(8))

    def shadow(self, chain: Chain, pin: Pin | None) -> Shadow:
        return Shadow(pin=pin, request=secrets.token_hex(8), chain=chain)

    def send(
        self, requests: Sequence[UseBundle | Shadow], wait_seconds: float
    ) -> dict[Chain, DecisionNotice | None]:
        """Send requests and wait for the decisions. None is one that has not been made yet."""
        for request in requests:
            self.publisher.send(Topic.RAW, PARTITION_OF[request.chain], request)
        self.publisher.flush()
        deadline = time.monotonic() + wait_seconds
        while True:
            self.catalog.refresh()
            decisions = {
                sent.chain: self.catalog.ruling(sent.chain, sent.request) for sent in requests
            }
            if all(decisions.values()) or time.monotonic() >= deadline:
                return decisions
            time.sleep(_POLL_SECONDS)
