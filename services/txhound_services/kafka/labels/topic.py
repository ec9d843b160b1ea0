"""Keeps a label store and the labels topic alike."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import TypeVar

from txhound.chain.networks import Chain
from txhound.labels.label import Label
from txhound.labels.store import LabelStore
from txhound.settings import Settings
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.labels.messages import LABEL_VERSION, encode_label, read_label
from txhound_services.kafka.labels.relay import relay
from txhound_services.kafka.messages import BadMessageError
from txhound_services.kafka.outages import InterruptedWaitError, OutageError, OutageRetry
from txhound_services.kafka.publisher import Publisher
from txhound_services.kafka.topics import Topic

_Item = TypeVar("_Item")

_PARTITION = 0
_BATCH = 5000
_PATIENCE_SECONDS = 30


class LabelsTopic:
    """Raises InputError when Kafka is down or refuses. The store then still holds every label."""

    def __init__(self, settings: Settings, store: LabelStore) -> None:
        self._settings = settings
        self._store = store
        self._broker = Broker(settings)
        identity = self._broker.create_topics()[Topic.LABELS].identity
        # With the format, so that a later txhound goes back for what this one could not read.
        self._identity = f"{identity}/{LABEL_VERSION}"
        self.received = 0
        self.sent = 0
        self.unreadable = 0
        self.first_fault: str | None = None

    def pull(self) -> None:
        start = self._store.place_in(self._identity)
        with closing(self._broker.read(Topic.LABELS, {_PARTITION: start})) as messages:
            for batch in _batches(messages):
                labels = []
                for message in batch:
                    try:
                        labels.append(read_label(message))
                    except BadMessageError as error:
                        self.unreadable += 1
                        self.first_fault = self.first_fault or f"offset {message.offset}: {error}"
                self.received += self._store.receive(labels, batch[-1].offset + 1)

    def push(self) -> None:
        """Call `pull` first, so that nothing out of date is sent."""
        if not (waiting := self._store.unpublished()):
            return
        outage_retry = OutageRetry()
        publisher = Publisher(self._settings, outage_retry)
        for batch in _batches(waiting):
            _deliver(batch, publisher, outage_retry)
            self.sent += len(batch)
        # A label is marked as published when it is read back.
        self.pull()


def _deliver(labels: list[Label], publisher: Publisher, outage_retry: OutageRetry) -> None:
    # A service waits out any outage, but here somebody is at the keyboard.
    limit = threading.Timer(_PATIENCE_SECONDS, outage_retry.stopping.set)
    limit.start()
    try:
        for chain in Chain:
            relay(publisher, chain, labels)
        for label in labels:
            publisher.send(Topic.LABELS, _PARTITION, *encode_label(label), key=label.key)
        publisher.flush()
    except InterruptedWaitError as error:
        raise OutageError("Kafka is not acknowledging messages") from error
    finally:
        limit.cancel()


def _batches(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, _BATCH)):
        yield batch
