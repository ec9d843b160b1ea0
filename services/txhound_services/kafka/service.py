"""What a service gives the runner, and what it gets from it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import structlog
from prometheus_client import Gauge

from txhound.settings import Settings
from txhound.state.store import State
from txhound_services.kafka.broker import TopicFacts
from txhound_services.kafka.dead_letters import DeadLetter
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.outages import OutageRetry
from txhound_services.kafka.publisher import Publisher
from txhound_services.kafka.topics import MAX_MESSAGE_BYTES, Topic

_MAX_HEADER_BYTES = 2000

log = structlog.get_logger()


@dataclass(frozen=True)
class ServiceContext:
    service: str
    settings: Settings
    topics: Mapping[Topic, TopicFacts]
    publisher: Publisher
    outage_retry: OutageRetry

    def reject(self, topic: Topic, partition: int, message: Message, reason: str) -> None:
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
        """Gets each offset once, in order; after a restart, again from the last checkpoint.

        May block, and waits out outages with `OutageRetry`. BadMessageError sends the message to
        dead letters. Any other exception stops the process before anything more is committed.
        """

    def oldest_needed(self) -> int | None:
        """A message that was taken in but not yet applied. A restart resumes from there."""
        return None

    def trouble(self) -> str | None:
        """Why no progress can be made, although messages are being taken in."""
        return None

    def tick(self) -> None:  # noqa: B027
        """Called about twice a second, and before each checkpoint. Writes out what is buffered."""


class StatefulHandler(Handler):
    """Its partition is a chain's, and its state is saved together with its offset."""

    @abstractmethod
    def checkpoint(self) -> State: ...

    @abstractmethod
    def restore(self, state: State) -> None: ...

    def start(self) -> None:
        """Called once, after any saved state is restored."""


class Service(ABC):
    name: str
    """Also names its consumer group."""
    reads: ClassVar[tuple[Topic, ...]]
    usual_port: ClassVar[int]
    may_miss_expired: ClassVar[bool] = False
    """Whether it goes on when retention has deleted messages that it had not read."""

    @abstractmethod
    def __init__(self, settings: Settings) -> None:
        """Checks all that can be checked without a server, and raises InputError."""

    @classmethod
    def instances(cls, settings: Settings) -> Sequence["Service"]:
        """Those that one process runs. Each has its own name and thread, and its own outages."""
        return [cls(settings)]

    def begin(self, context: ServiceContext) -> None:  # noqa: B027
        """Called once the topics exist. Starts any work that goes on beside the handlers."""

    @abstractmethod
    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler: ...

    def lag_series(self, topic: Topic, partition: int) -> tuple[Gauge, tuple[str, int]]:
        """The gauge and labels of a partition's lag, which instances must not share."""
        return metrics.LAG, (topic, partition)


class Idle(Handler):
    """For a partition that an operator added, and that belongs to no chain."""

    def handle(self, message: Message) -> None:
        raise BadMessageError("its partition belongs to no chain")
