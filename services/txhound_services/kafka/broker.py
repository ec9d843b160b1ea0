"""Reaches Kafka: creates a stream's topics, looks up offsets, and reads and writes messages.

`Clients` is the only way to the broker, so that tests can run all the rest on one in memory.
"""

import logging
import ssl
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.kafka.messages import HEADER_NAME, Message
from txhound_services.kafka.outages import OutageError, OutageRetry
from txhound_services.kafka.topics import PartitionKey, Topic, chain_partitions, partition_of

if TYPE_CHECKING:
    from txhound_services.kafka.consumer import GroupConsumer

_Result = TypeVar("_Result")

_TIMEOUT_SECONDS = 5
_BROKER_DEFAULT_REPLICAS = -1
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
_BUFFER_KILOBYTES = 32_768
_FLUSH_SECONDS = 3
_LOG_ERRORS_ONLY = 3


@dataclass(frozen=True)
class TopicInfo:
    """Describes a topic as it exists on the broker."""

    identity: str
    """Changes when a topic is deleted and made again, and with it the meaning of offsets."""
    partitions: int


class Broker:
    """Manages and reads a stream's topics.

    Its methods raise OutageError when Kafka does not answer, and InputError when it refuses.
    """

    def __init__(self, settings: Settings) -> None:
        tls_context(settings)  # This explains bad TLS files better than the client would.
        self._settings, self._clients = settings, clients_for(settings)
        self._stream = settings.stream
        self._refusal: KafkaError | None = None
        self._admin = self._connect()
        self._offset_readers: dict[str, Consumer] = {}

    def create_topics(self) -> dict[Topic, TopicInfo]:
        """Create the missing topics and describe all. Existing ones are left as they are."""
        settings, present = self._settings, self._topic_names()
        missing = [
            NewTopic(
                topic.of(self._stream),
                num_partitions=topic.planned_partitions(settings),
                replication_factor=settings.kafka_replication or _BROKER_DEFAULT_REPLICAS,
                config=topic.planned_config(settings),
            )
            for topic in Topic
            if topic.of(self._stream) not in present
        ]

        def create(admin: AdminClient) -> None:
            for future in admin.create_topics(missing, request_timeout=30).values():
                error = future.exception()
                if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise error

        if missing:
            self._request(create)
        return {topic: self._describe(topic) for topic in Topic}

    def existing_topics(self) -> dict[Topic, TopicInfo]:
        """Describe those of the stream's topics that exist, and create none."""
        present = self._topic_names()
        return {it: self._describe(it) for it in Topic if it.of(self._stream) in present}

    def chains(self) -> list[Chain]:
        """Return the chains whose partitions the stream has."""
        count = self.partition_count(Topic.RAW)
        return [chain for partition, chain in chain_partitions().items() if partition < count]

    def add_chain(self, chain: Chain) -> None:
        """Give the topics a chain's partition if they lack it. Their others are not touched."""
        count = partition_of(chain) + 1
        # The raw topic comes last, so that whatever is made of its messages has somewhere to go.
        for topic in (Topic.ALERTS, Topic.SCORES, Topic.RAW):
            if self.partition_count(topic) < count:
                self._request(partial(_add_partitions, topic.of(self._stream), count))
            # A new partition has no leader for a moment.
            self.end_offsets([(topic, count - 1)])

    def partition_count(self, topic: Topic) -> int:
        name = topic.of(self._stream)
        if name not in self._topic_names():
            raise InputError(f"there is no topic {name}: start the services or replay something")
        return self._describe(topic).partitions

    def first_offset(self, topic: Topic, partition: int) -> int:
        """Return the oldest offset that retention has not deleted."""
        return self._offsets([(topic, partition)], _EARLIEST)[topic, partition]

    def end_offsets(self, keys: list[PartitionKey]) -> dict[PartitionKey, int]:
        """Return the offset that each partition's next message will get."""
        return self._offsets(keys, _LATEST)

    def committed(self, group: str, topic: Topic, partition: int) -> int | None:
        """Return the offset that a consumer group has committed, if it has."""
        # The admin client's call for this crashes the process if the group's coordinator is moving
        # or still loading. A consumer that never subscribes does not join the group.
        if group not in self._offset_readers:
            config = {"group.id": group, "enable.auto.commit": False}
            self._offset_readers[group] = self._clients.consumer(
                client_config(self._settings) | config
            )
        reader = self._offset_readers[group]

        def fetch(_admin: AdminClient) -> int | None:
            (found,) = reader.committed([self._partition(topic, partition)], _TIMEOUT_SECONDS)
            if found.error:
                raise KafkaException(found.error)
            return int(found.offset) if found.offset >= 0 else None

        return self._request(fetch)

    def read(
        self, topic: Topic, starts: Mapping[int, int], *, follow: bool = False
    ) -> Generator[Message, None, None]:
        """Yield each partition's messages from its start offset, without joining a group.

        It stops at the end of the partitions, or with `follow` waits for more.
        """
        ends = self.end_offsets([(topic, partition) for partition in starts])
        unread = {p for p, start in starts.items() if follow or start < ends[topic, p]}
        with closing(self._reader(reports_end=not follow)) as consumer:
            consumer.assign([self._partition(topic, p, starts[p]) for p in unread])
            received_at = time.monotonic()
            while unread:
                record = consumer.poll(0.5)
                if record is None:
                    if not follow and time.monotonic() - received_at > 6 * _TIMEOUT_SECONDS:
                        raise OutageError("Kafka stopped answering")
                elif (error := record.error()) is None:
                    yield Message.of(record.offset() or 0, record.headers(), record.value())
                    received_at = time.monotonic()
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(record.partition())
                else:
                    raise self._to_error(error)

    def follow(
        self, starts: Mapping[PartitionKey, int], most: int
    ) -> Generator[list[tuple[PartitionKey, Message]], None, None]:
        """Yield up to `most` messages of any topics as they come, and none while it is quiet."""
        topics = {topic.of(self._stream): topic for topic in Topic}
        with closing(self._reader(reports_end=False)) as consumer:
            consumer.assign([self._partition(*key, start) for key, start in starts.items()])
            while True:
                batch: list[tuple[PartitionKey, Message]] = []
                while len(batch) < most:
                    if (record := consumer.poll(0 if batch else 0.2)) is None:
                        break
                    if error := record.error():
                        raise self._to_error(error)
                    message = Message.of(record.offset() or 0, record.headers(), record.value())
                    batch.append(((topics[record.topic() or ""], record.partition() or 0), message))
                yield batch

    def _reader(self, *, reports_end: bool) -> Consumer:
        config = {
            "group.id": f"{self._stream}.reader",
            "enable.auto.commit": False,
            "enable.partition.eof": reports_end,
            "auto.offset.reset": "earliest",
            "queued.max.messages.kbytes": 16_384,
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 100,
        }
        return self._clients.consumer(client_config(self._settings) | config)

    def _topic_names(self) -> set[str]:
        return self._request(lambda admin: set(admin.list_topics(timeout=_TIMEOUT_SECONDS).topics))

    def _describe(self, topic: Topic) -> TopicInfo:
        name = topic.of(self._stream)
        names = TopicCollection([name])
        description = self._request(
            lambda a: a.describe_topics(names, request_timeout=_TIMEOUT_SECONDS)[name].result()
        )
        partitions = len(description.partitions)
        least = topic.planned_partitions(self._settings)
        if topic.has_partition_per_chain and partitions < least:
            raise InputError(f"{name} needs {least} partitions, one for each chain")
        return TopicInfo(str(description.topic_id), partitions)

    def _offsets(self, keys: list[PartitionKey], spec: OffsetSpec) -> dict[PartitionKey, int]:
        def fetch(admin: AdminClient) -> dict[PartitionKey, int]:
            requests = {self._partition(*key): spec for key in keys}
            futures = admin.list_offsets(requests, request_timeout=_TIMEOUT_SECONDS)
            return {key: futures[self._partition(*key)].result().offset for key in keys}

        return self._request(fetch) if keys else {}

    def _partition(
        self, topic: Topic, partition: int, offset: int = OFFSET_INVALID
    ) -> TopicPartition:
        return TopicPartition(topic.of(self._stream), partition, offset)

    def _connect(self) -> AdminClient:
        return self._clients.admin(client_config(self._settings) | {"error_cb": self._note_error})

    def _request(self, call: Callable[[AdminClient], _Result]) -> _Result:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            admin = self._admin
            try:
                result = call(admin)
            except KafkaException as exception:
                # A refused login shows only as a timeout; its cause arrives by callback.
                self._refusal = None
                admin.poll(0)
                error = self._refusal or exception.args[0]
                # After a leader changes, a client would go on asking from what it has cached.
                self._admin = self._connect()
                if error.code() in _REFUSALS or time.monotonic() > deadline:
                    raise self._to_error(error) from exception
                time.sleep(0.2)
            else:
                admin.poll(0)
                return result

    def _note_error(self, error: KafkaError) -> None:
        if error.code() in _REFUSALS and "Disconnected" not in error.str():
            self._refusal = error

    def _to_error(self, error: KafkaError) -> InputError:
        where = f"Kafka at {self._settings.kafka_servers}"
        if error.code() in _REFUSALS:
            return InputError(f"{where} refuses: {error.str()}")
        return OutageError(f"{where} does not answer: {error.str()}")


def _add_partitions(name: str, count: int, admin: AdminClient) -> None:
    (future,) = admin.create_partitions([NewPartitions(name, count)], request_timeout=30).values()
    # That code means that another process has just added them.
    if (error := future.exception()) and error.args[0].code() != KafkaError.INVALID_PARTITIONS:
        raise error


class Publisher:
    """Writes to a stream's topics in order, once per call, and waits out any outage."""

    def __init__(self, settings: Settings, outage_retry: OutageRetry) -> None:
        self._stream = settings.stream
        self._outage_retry = outage_retry
        self._failure: KafkaError | None = None
        self._producer = clients_for(settings).producer(
            client_config(settings)
            | {
                "enable.idempotence": True,
                # Never give one message up and go on to the next.
                "enable.gapless.guarantee": True,
                "log_level": _LOG_ERRORS_ONLY,  # or it warns at each start that the above is new
                "message.timeout.ms": 0,
                "compression.type": "lz4",
                "linger.ms": 1,
                "queue.buffering.max.kbytes": _BUFFER_KILOBYTES,
                "delivery.report.only.error": True,
                "on_delivery": self._note_failure,
            }
        )

    def send(
        self,
        topic: Topic,
        partition: int,
        header: msgspec.Struct | None,
        body: bytes = b"",
        key: str | None = None,
    ) -> None:
        """Queue a message, blocking while the buffer is full. Only `flush` ensures delivery."""
        headers: dict[str, Any] = {HEADER_NAME: msgspec.json.encode(header)} if header else {}

        def attempt() -> None:
            self._producer.poll(0)
            self._raise_failure()
            try:
                self._producer.produce(
                    topic.of(self._stream), body, key, partition, headers=headers
                )
            except BufferError:
                self._drain()
                attempt()
            except KafkaException as error:
                if error.args[0].code() != KafkaError._UNKNOWN_PARTITION:
                    raise
                # A chain has joined the stream since the client last asked about the topic.
                with suppress(KafkaException):
                    self._producer.list_topics(topic.of(self._stream), _TIMEOUT_SECONDS)
                raise OutageError(f"{topic} has no partition {partition} yet") from error

        self._outage_retry.retry(attempt)

    def flush(self) -> None:
        """Block until the brokers have acknowledged everything sent so far."""
        self._outage_retry.retry(self._drain)

    def _drain(self) -> None:
        undelivered = self._producer.flush(_FLUSH_SECONDS)
        self._raise_failure()
        if undelivered:
            raise OutageError("Kafka is not acknowledging messages")

    def _note_failure(self, error: KafkaError | None, _message: object) -> None:
        self._failure = self._failure or error

    def _raise_failure(self) -> None:
        if self._failure:
            raise InputError(f"Kafka refuses a message: {self._failure.str()}")


def _faust_consumer(settings: Settings, **subscription: Any) -> "GroupConsumer":
    # Faust is slow to import, and only the services need it.
    from txhound_services.kafka.consumer import GroupConsumer

    return GroupConsumer(settings, tls=tls_context(settings), **subscription)


@dataclass(frozen=True)
class Clients:
    """Holds the constructors of the four clients. The defaults connect to real Kafka."""

    admin: Callable[[dict[str, Any]], AdminClient] = AdminClient
    producer: Callable[[dict[str, Any]], Producer] = Producer
    consumer: Callable[[dict[str, Any]], Consumer] = Consumer
    group_consumer: Callable[..., "GroupConsumer"] = _faust_consumer


CLIENTS_BY_ADDRESS: dict[str, Clients] = {}
"""Replaces the real clients wherever `kafka_servers` is one of these addresses."""


def clients_for(settings: Settings) -> Clients:
    return CLIENTS_BY_ADDRESS.get(settings.kafka_servers, Clients())


def client_config(settings: Settings) -> dict[str, Any]:
    """Return the settings that every confluent-kafka client shares."""
    config: dict[str, Any] = {
        "bootstrap.servers": settings.kafka_servers.replace(" ", ""),
        "security.protocol": settings.kafka_security,
        "client.id": "txhound",
        "logger": logging.getLogger("librdkafka"),
        "reconnect.backoff.max.ms": 2000,
        "enable.metrics.push": False,
        "ssl.ca.location": settings.kafka_ca_file,
        "ssl.certificate.location": settings.kafka_certificate_file,
        "ssl.key.location": settings.kafka_key_file,
    }
    if settings.kafka_password:
        config["sasl.mechanism"] = settings.kafka_sasl_mechanism.upper()
        config["sasl.username"] = settings.kafka_username
        config["sasl.password"] = settings.kafka_password.get_secret_value()
    return {
        key: str(value) if key.endswith(".location") else value
        for key, value in config.items()
        if value is not None
    }


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Return a context that verifies the broker's certificate and name, or None without TLS."""
    if "ssl" not in settings.kafka_security:
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_certificate_file:
            context.load_cert_chain(settings.kafka_certificate_file, settings.kafka_key_file, "")
    except OSError as error:
        raise InputError(f"Kafka's TLS files must be PEM, the key unencrypted: {error}") from error
    return context
