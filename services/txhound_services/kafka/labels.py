"""Shares labels through Kafka.

The labels topic keeps label stores alike. A withdrawal is the label again, with `withdrawal` set.
Labels are also relayed to the raw topic, where they take effect between two blocks.
"""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Literal, TypeVar

import msgspec

from txhound.chain.networks import Chain
from txhound.errors import InputError, printable
from txhound.labels.label import Label
from txhound.labels.store import LabelStore, open_store, store_path
from txhound.settings import Settings
from txhound_services.kafka.broker import Broker, Publisher
from txhound_services.kafka.messages import (
    BadMessageError,
    Message,
    check_version,
    decode_json,
    read_header,
)
from txhound_services.kafka.outages import InterruptedWaitError, OutageError, OutageRetry
from txhound_services.kafka.raw import Relabel
from txhound_services.kafka.topics import (
    MAX_MESSAGE_BYTES,
    Topic,
    partition_of,
)

LABEL_VERSION = 1
"""Other topics move to later versions without this one."""
_RECONNECT_SECONDS = 3
_Item = TypeVar("_Item")
_PARTITION = 0
_BATCH = 5000
_DELIVERY_SECONDS = 30


class LabelHeader(msgspec.Struct, frozen=True, kw_only=True):
    """The header of a label. Unlike in a `MessageHeader`, its chain may be null."""

    kind: Literal["label"]
    format_version: int = LABEL_VERSION
    chain: Chain | None


_HEADER = msgspec.json.Decoder(LabelHeader)
_LABEL = msgspec.json.Decoder(Label)


def encode_label(label: Label) -> tuple[LabelHeader, bytes]:
    return LabelHeader(kind="label", chain=label.chain), msgspec.json.encode(label)


def read_label(message: Message) -> Label:
    check_version(read_header(message, _HEADER).format_version, LABEL_VERSION)
    return decode_json(message.body, _LABEL, "its label is invalid")


def label_messages(chain: Chain, labels: Iterable[Label]) -> Iterator[tuple[Relabel, bytes]]:
    """Yield as few raw messages as fit the labels that hold on the chain."""
    texts, size = list[bytes](), 1
    for text in (msgspec.json.encode(label) for label in labels if label.holds_on(chain)):
        if size + len(text) + 1 > MAX_MESSAGE_BYTES:
            yield Relabel(chain=chain), b"[%b]" % b",".join(texts)
            texts, size = [], 1
        texts.append(text)
        size += len(text) + 1
    if texts:
        yield Relabel(chain=chain), b"[%b]" % b",".join(texts)


def relay(publisher: Publisher, chain: Chain, labels: Iterable[Label]) -> None:
    for header, body in label_messages(chain, labels):
        publisher.send(Topic.RAW, partition_of(chain), header, body)


def send_labels(publisher: Publisher, chains: Iterable[Chain], labels: Sequence[Label]) -> None:
    """Queue labels for each chain's raw partition, and for the labels topic."""
    for chain in chains:
        relay(publisher, chain, labels)
    for label in labels:
        publisher.send(Topic.LABELS, _PARTITION, *encode_label(label), key=label.key)


def published_labels(broker: Broker) -> Iterator[Label]:
    """Yield every label on the topic that can be read."""
    for message in broker.read(Topic.LABELS, {_PARTITION: 0}):
        with suppress(BadMessageError):
            yield read_label(message)


class LabelFeed:
    """Collects all that the labels topic holds, so that a service can relay what it lacks.

    `labels` commands write to the raw topic themselves, so that a replay which follows one is
    behind its labels. This covers other producers, and a raw topic that is newer than a label.
    """

    def __init__(self) -> None:
        self.labels: list[Label] = []
        """Only ever appended to."""
        self._next_offset = 0

    def begin(self, broker: Broker) -> None:
        threading.Thread(target=self._follow, args=[broker], daemon=True).start()

    def _follow(self, broker: Broker) -> None:
        while True:
            with suppress(InputError):
                for message in broker.read(Topic.LABELS, {0: self._next_offset}, follow=True):
                    self._next_offset = message.offset + 1
                    # `labels` commands report those that cannot be read.
                    with suppress(BadMessageError):
                        self.labels.append(read_label(message))
            time.sleep(_RECONNECT_SECONDS)


class LabelsTopic:
    """Keeps a store and the topic alike. On InputError the store still holds every label."""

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
        """Read new labels from the topic into the store."""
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
        """Send the unpublished labels. Call `pull` first, so that nothing stale is sent."""
        if not (waiting := self._store.unpublished()):
            return
        outage_retry = OutageRetry()
        publisher = Publisher(self._settings, outage_retry)
        for batch in _batches(waiting):
            _deliver(batch, self._broker.chains(), publisher, outage_retry)
            self.sent += len(batch)
        # A label is marked as published when it is read back.
        self.pull()


def _deliver(
    labels: list[Label], chains: list[Chain], publisher: Publisher, outage_retry: OutageRetry
) -> None:
    # A service waits out any outage, but here somebody is at the keyboard.
    limit = threading.Timer(_DELIVERY_SECONDS, outage_retry.stopping.set)
    limit.start()
    try:
        send_labels(publisher, chains, labels)
        publisher.flush()
    except InterruptedWaitError as error:
        raise OutageError("Kafka is not acknowledging messages") from error
    finally:
        limit.cancel()


def _batches(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, _BATCH)):
        yield batch


@contextmanager
def shared_store(
    settings: Settings, *, kafka: bool | None, writes: bool, say: Callable[[str], None]
) -> Iterator[LabelStore]:
    """Open the label store for a command: pull from the topic before it, and push after it.

    With `kafka` True, an outage raises InputError, but only after the work is saved.
    """
    path = store_path(settings)
    if not (settings.has_broker if kafka is None else kafka):
        with open_store(path, create=writes) as store:
            yield store
            why = "kafka_servers is not set" if kafka is None else "--no-kafka"
            say(f"Labels are in {path}. Kafka was not used ({why}).")
        return

    with open_store(path) as store:
        failure: InputError | None = None
        try:
            topic = LabelsTopic(settings, store)
            topic.pull()
        except InputError as error:
            failure = error
        yield store
        if failure is None:
            try:
                topic.push()
            except InputError as error:
                failure = error
        if failure is None:
            if topic.first_fault:
                say(
                    f"warning: passed over {topic.unreadable:,} unreadable message(s), the first "
                    f"at {printable(topic.first_fault)}"
                )
            where = f"{path} and on {Topic.LABELS.of(settings.stream)}"
            say(f"Labels are in {where}: sent {topic.sent:,}, received {topic.received:,}.")
            return
        outcome = (
            f"{failure}. Labels are in {path}, which may lack those of other machines; "
            f"{store.count_unpublished():,} wait for the next `labels` command that reaches Kafka"
        )
    if kafka:
        raise InputError(outcome)
    say(f"warning: {outcome}.")
