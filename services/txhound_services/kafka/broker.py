"""Questions for Kafka, and the creation of a stream's topics."""

import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.kafka.connection import client_config, tls_context
from txhound_services.kafka.messages import Message
from txhound_services.kafka.outages import OutageError
from txhound_services.kafka.topics import PARTITION_OF, Topic, plan

_Answer = TypeVar("_Answer")

_TIMEOUT_SECONDS = 5
_BROKERS_DEFAULT = -1
_EARLIEST, _LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
_REFUSALS = {
    KafkaError._AUTHENTICATION,
    KafkaError._SSL,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
}


@dataclass(frozen=True)
class TopicFacts:
    identity: str
    """Changes when a topic is deleted and made again, and with it the meaning of offsets."""
    partitions: int


class Broker:
    """Methods raise OutageError when Kafka does not answer, and InputError when it refuses."""

    def __init__(self, settings: Settings) -> None:
        tls_context(settings)
        self._settings = settings
        self._refusal: KafkaError | None = None
        self._admin = self._connect()

    def create_topics(self) -> dict[Topic, TopicFacts]:
        """Creates those that are missing, and leaves the others as the operator has them."""
        present = self._present()
        missing = [self._new(topic) for topic in Topic if self._name(topic) not in present]

        def create(admin: AdminClient) -> None:
            for future in admin.create_topics(missing, request_timeout=30).values():
                error = future.exception()
                if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise error

        if missing:
            self._ask(create)
        return {topic: self._describe(topic) for topic in Topic}

    def partitions(self, topic: Topic) -> int:
        name = self._name(topic)
        if name not in self._present():
            raise InputError(f"there is no topic {name}: start the services or replay something")
        return self._describe(topic).partitions

    def first_offset(self, topic: Topic, partition: int) -> int:
        return self._offsets([(topic, partition)], _EARLIEST)[topic, partition]

    def end_offsets(self, places: list[tuple[Topic, int]]) -> dict[tuple[Topic, int], int]:
        return self._offsets(places, _LATEST)

    def committed(self, group: str, topic: Topic, partition: int) -> int | None:
        request = ConsumerGroupTopicPartitions(group, [self._place(topic, partition)])

        def fetch(admin: AdminClient) -> int | None:
            futures = admin.list_consumer_group_offsets([request], request_timeout=_TIMEOUT_SECONDS)
            (place,) = futures[group].result().topic_partitions
            if place.error:
                raise KafkaException(place.error)
            return int(place.offset) if place.offset >= 0 else None

        return self._ask(fetch)

    def read(
        self, topic: Topic, starts: Mapping[int, int], *, follow: bool = False
    ) -> Generator[Message, None, None]:
        """From an offset in each partition to its end. Joins no group and commits nothing."""
        ends = self.end_offsets([(topic, partition) for partition in starts])
        unread = {p for p, start in starts.items() if follow or start < ends[topic, p]}
        config = client_config(self._settings) | {
            "group.id": f"{self._settings.stream}.reader",
            "enable.auto.commit": False,
            "enable.partition.eof": not follow,
            "auto.offset.reset": "earliest",
            "queued.max.messages.kbytes": 16_384,
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 100,
        }
        with closing(Consumer(config)) as consumer:
            consumer.assign([self._place(topic, p, starts[p]) for p in unread])
            heard_at = time.monotonic()
            while unread:
                record = consumer.poll(0.5)
                if record is None:
                    if not follow and time.monotonic() - heard_at > 6 * _TIMEOUT_SECONDS:
                        raise OutageError("Kafka stopped answering")
                elif (error := record.error()) is None:
                    yield Message.of(record.offset() or 0, record.headers(), record.value())
                    heard_at = time.monotonic()
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(record.partition())
                else:
                    raise self._translated(error)

    def _present(self) -> set[str]:
        return self._ask(lambda admin: set(admin.list_topics(timeout=_TIMEOUT_SECONDS).topics))

    def _new(self, topic: Topic) -> NewTopic:
        wanted = plan(topic, self._settings)
        replicas = self._settings.kafka_replication or _BROKERS_DEFAULT
        return NewTopic(self._name(topic), wanted.partitions, replicas, config=wanted.config)

    def _describe(self, topic: Topic) -> TopicFacts:
        name = self._name(topic)
        names = TopicCollection([name])
        description = self._ask(
            lambda a: a.describe_topics(names, request_timeout=_TIMEOUT_SECONDS)[name].result()
        )
        partitions = len(description.partitions)
        if topic.is_by_chain and partitions < len(PARTITION_OF):
            raise InputError(f"{name} needs {len(PARTITION_OF)} partitions, one for each chain")
        return TopicFacts(str(description.topic_id), partitions)

    def _offsets(
        self, places: list[tuple[Topic, int]], which: OffsetSpec
    ) -> dict[tuple[Topic, int], int]:
        def fetch(admin: AdminClient) -> dict[tuple[Topic, int], int]:
            requests = {self._place(*place): which for place in places}
            futures = admin.list_offsets(requests, request_timeout=_TIMEOUT_SECONDS)
            return {place: futures[self._place(*place)].result().offset for place in places}

        return self._ask(fetch) if places else {}

    def _name(self, topic: Topic) -> str:
        return topic.of(self._settings.stream)

    def _place(self, topic: Topic, partition: int, offset: int = OFFSET_INVALID) -> TopicPartition:
        return TopicPartition(self._name(topic), partition, offset)

    def _connect(self) -> AdminClient:
        config = client_config(self._settings)
        config["error_cb"] = self._note_error
        return AdminClient(config)

    def _ask(self, question: Callable[[AdminClient], _Answer]) -> _Answer:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            admin = self._admin
            try:
                answer = question(admin)
            except KafkaException as exception:
                # A refused login shows only as a timeout; its cause arrives by callback.
                self._refusal = None
                admin.poll(0)
                error = self._refusal or exception.args[0]
                # After a leader changes, a client would go on asking from what it has cached.
                self._admin = self._connect()
                if error.code() in _REFUSALS or time.monotonic() > deadline:
                    raise self._translated(error) from exception
                time.sleep(0.2)
            else:
                admin.poll(0)
                return answer

    def _note_error(self, error: KafkaError) -> None:
        if error.code() in _REFUSALS and "Disconnected" not in error.str():
            self._refusal = error

    def _translated(self, error: KafkaError) -> InputError:
        where = f"Kafka at {self._settings.kafka_servers}"
        if error.code() in _REFUSALS:
            return InputError(f"{where} refuses: {error.str()}")
        return OutageError(f"{where} does not answer: {error.str()}")
