"""What each address counts as, by the labels topic."""

import itertools

import structlog

from txhound.labels.kinds import LabelKind
from txhound.labels.label import lasting, standing
from txhound.labels.store import LabelStore
from txhound.settings import Settings
from txhound_services.kafka.labels.topic import LabelsTopic

log = structlog.get_logger()


class StandingLabels:
    def __init__(self, settings: Settings, store: LabelStore) -> None:
        self._chain, self._store = settings.trainer_chain, store
        self._topic = LabelsTopic(settings, store)
        self._received: int | None = None
        self._labels: dict[str, bool] = {}

    def read(self) -> dict[str, bool]:
        """True is fraud. A service is left out, as a mixer is one."""
        unreadable = self._topic.unreadable
        self._topic.pull()
        if self._topic.unreadable > unreadable:
            log.warning("passing over unreadable labels", first=self._topic.first_fault)
        if self._topic.received != self._received:
            self._received = self._topic.received
            grouped = itertools.groupby(lasting(self._store.find()), key=lambda it: it.address)
            kinds = ((address, standing(group, self._chain)) for address, group in grouped)
            self._labels = {
                a: k is LabelKind.FRAUD
                for a, k in kinds
                if k in (LabelKind.FRAUD, LabelKind.BENIGN)
            }
        return self._labels
