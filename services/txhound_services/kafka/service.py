"""Defines what a service must implement, and what the runner provides to it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import structlog
from prometheus_client import Gauge

from txhound.settings import Settings
from txhound.state.storage import Storage
from txhound.state.store import State
from txhound_services.kafka import metrics
from txhound_services.kafka.broker import Publisher, TopicInfo
from txhound_services.kafka.messages import DeadLetter, Message
from txhound_services.kafka.outages import OutageRetry
from txhound_services.kafka.topics import MAX_MESSAGE_BYTES, Topic

_MAX_HEADER_BYTES = 2000

log = structlog.get_logger()


@dataclass(frozen=True)
class ServiceContext:
    """Gives a running service its settings, topics, publisher and way to wait out an outage."""

    service: str
    settings: Settings
    topics: Mapping[Topic, TopicInfo]
    publisher: Publisher
    outage_retry: OutageRetry

    def reject(self, topic: Topic, partition: int, message: Message, reason: str) -> None:
        """Send a message to dead letters, with its origin and the reason."""
        header = message.header and message.header[:_MAX_HEADER_BYTES]
        letter = DeadLetter(
            topic=topic.of(self.settings.stream),
            partition=partition,
            offset=message.offset,
            service=self.service,
            reason=reason,
            body_bytes=len(message.body),
            original_header=None if header is None else header.decode(errors="replace"),
        )
        body = message.body[:MAX_MESSAGE_BYTES]
        self.publisher.send(Topic.DEAD_LETTERS, 0, letter, body, key=letter.origin)
        metrics.DEAD_LETTERS.labels(topic).inc()
        log.warning("dead letter", origin=letter.origin, reason=reason)


class Handler(ABC):
    """Handles one partition. All handlers of a service are called from one thread."""

    @abstractmethod
    def handle(self, message: Message) -> None:
        """Process one message. Offsets come in order, and repeat only after a restart.

        It may block, and waits out outages with `OutageRetry`. BadMessageError sends the message
        to dead letters. Any other exception stops the process before anything more is committed.
        """

    def oldest_needed(self) -> int | None:
        """Return the offset of the oldest message not yet applied. A restart resumes there."""
        return None

    def trouble(self) -> str | None:
        """Return why no progress can be made although messages are accepted, if that is so."""
        return None

    def tick(self) -> None:  # noqa: B027
        """Write out what is buffered. It is called twice a second, and before each checkpoint."""


class StatefulHandler(Handler):
    """Handles one chain's partition, with state that is saved together with its offset."""

    storages: Mapping[str, Storage]

    @abstractmethod
    def checkpoint(self) -> State: ...

    @abstractmethod
    def restore(self, state: State) -> None: ...

    def start(self) -> None:
        """Prepare for the first message. It is called once, after any saved state is restored."""


class Service(ABC):
    """Names the topics that a service reads, and opens a handler for each of their partitions."""

    name: str
    """Also names its consumer group."""
    reads: ClassVar[tuple[Topic, ...]]
    usual_port: ClassVar[int]
    may_miss_expired: ClassVar[bool] = False
    """Whether it goes on when retention has deleted messages that it had not read."""

    @abstractmethod
    def __init__(self, settings: Settings) -> None:
        """Check all that can be checked without a server, and raise InputError for a fault."""

    @classmethod
    def instances(cls, settings: Settings) -> Sequence["Service"]:
        """Return the instances for one process, each with its own name, thread and outages."""
        return [cls(settings)]

    def begin(self, context: ServiceContext) -> None:  # noqa: B027
        """Start any work that goes on beside the handlers. It is called once the topics exist."""

    @abstractmethod
    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler: ...

    def lag_series(self, topic: Topic, partition: int) -> tuple[Gauge, tuple[str, object]]:
        """Return the gauge and labels of a partition's lag, which instances must not share."""
        return metrics.LAG, (topic, partition)
