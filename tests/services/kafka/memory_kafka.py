"""Provides a Kafka broker in memory, with stand-ins for the four clients that txhound uses.

It has only the calls that txhound makes. test_broker.py holds it to what real Kafka does.
"""

import asyncio
import socket
import threading
import time
import uuid
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from confluent_kafka import OFFSET_INVALID, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from txhound_services.kafka.broker import CLIENTS_BY_ADDRESS, Clients
from txhound_services.kafka.messages import Message
from txhound_services.kafka.topics import group_of

_MAX_MESSAGE_BYTES = 1_000_000
_POLL_SECONDS = 0.01


class _Record(NamedTuple):
    key: bytes | None
    headers: list
    value: bytes


@dataclass
class _Log:
    """One partition. Retention removes records, but no offset is used twice."""

    records: dict[int, _Record] = field(default_factory=dict)
    first: int = 0
    end: int = 0

    def append(self, record):
        self.records[self.end] = record
        self.end += 1

    def fetch(self, position):
        """Return the next offset and its record, if any. Out of range means the earliest."""
        start = position if self.first <= position <= self.end else self.first
        return (start, self.records[start]) if start < self.end else None


@dataclass
class _Topic:
    logs: list[_Log]
    config: dict[str, str]
    identity: uuid.UUID = field(default_factory=uuid.uuid4)


@dataclass
class _Group:
    members: list = field(default_factory=list)
    generation: int = 0
    committed: dict[tuple[str, int], int] = field(default_factory=dict)


class MemoryKafka:
    """While it is entered, clients of this process that are given `address` reach this broker."""

    def __init__(self):
        # The port is held and never listens, so a real client that got the address reaches nothing.
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        self.topics, self.groups = {}, defaultdict(_Group)
        self.lock, self.acknowledging = threading.Lock(), threading.Event()
        self.undelivered, self.flush_timeouts = [], 0
        self.to_drop = set()
        """Partitions and offsets that a consumer skips once, as Faust may in a rebalance."""
        self.is_closed = False
        self.acknowledge()

    def __enter__(self):
        CLIENTS_BY_ADDRESS[self.address] = Clients(
            admin=partial(_Admin, self),
            producer=partial(_Producer, self),
            consumer=partial(_Consumer, self),
            group_consumer=partial(_GroupConsumer, self),
        )
        return self

    def __exit__(self, *_):
        del CLIENTS_BY_ADDRESS[self.address]
        self._socket.close()
        self.is_closed = True

    def acknowledge(self):
        """Accept messages, first those that were buffered while `acknowledging` was clear."""
        with self.lock:
            for log, record in self.undelivered:
                log.append(record)
            self.undelivered.clear()
            self.acknowledging.set()

    def log(self, name, partition):
        return self.topics[name].logs[partition]


class _Admin:
    def __init__(self, kafka, _config):
        self._kafka = kafka

    def poll(self, _timeout):
        return 0

    def list_topics(self, timeout):
        return SimpleNamespace(topics=dict(self._kafka.topics))

    def create_topics(self, new_topics, request_timeout=None):
        def create(new):
            if new.topic in self._kafka.topics:
                raise KafkaException(KafkaError(KafkaError.TOPIC_ALREADY_EXISTS))
            logs = [_Log() for _ in range(new.num_partitions)]
            self._kafka.topics[new.topic] = _Topic(logs, new.config)

        return {new.topic: self._future(create, new) for new in new_topics}

    def create_partitions(self, wanted, request_timeout):
        def grow(new):
            logs = self._kafka.topics[new.topic].logs
            logs += [_Log() for _ in range(new.new_total_count - len(logs))]
            for group in self._kafka.groups.values():
                group.generation += 1

        return {new.topic: self._future(grow, new) for new in wanted}

    def delete_topics(self, names):
        return {name: self._future(self._kafka.topics.pop, name) for name in names}

    def describe_topics(self, collection, request_timeout):
        def describe(name):
            topic = self._kafka.topics[name]
            return SimpleNamespace(topic_id=topic.identity, partitions=topic.logs)

        return {name: self._future(describe, name) for name in collection.topic_names}

    def describe_configs(self, resources):
        def describe(resource):
            config = self._kafka.topics[resource.name].config
            return {name: SimpleNamespace(value=value) for name, value in config.items()}

        return {resource: self._future(describe, resource) for resource in resources}

    def list_offsets(self, requests, request_timeout):
        def find(wanted):
            log = self._kafka.log(wanted.topic, wanted.partition)
            is_earliest = isinstance(requests[wanted], type(OffsetSpec.earliest()))
            return SimpleNamespace(offset=log.first if is_earliest else log.end)

        return {wanted: self._future(find, wanted) for wanted in requests}

    def delete_records(self, limits):
        def delete(limit):
            log = self._kafka.log(limit.topic, limit.partition)
            log.first = max(log.first, limit.offset)

        return {limit: self._future(delete, limit) for limit in limits}

    def _future(self, answer, argument):
        future = Future()
        try:
            with self._kafka.lock:
                future.set_result(answer(argument))
        except KafkaException as error:
            future.set_exception(error)
        except (KeyError, IndexError):
            future.set_exception(KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)))
        return future


class _Producer:
    def __init__(self, kafka, _config):
        self._kafka, self._undelivered = kafka, 0

    def poll(self, _timeout):
        return 0

    def produce(self, name, value, key, partition, headers):
        kafka, record = self._kafka, _Record(key and key.encode(), list(headers.items()), value)
        if len(value) + sum(map(len, headers.values())) > _MAX_MESSAGE_BYTES:
            raise KafkaException(KafkaError(KafkaError.MSG_SIZE_TOO_LARGE))
        is_compacted = kafka.topics[name].config["cleanup.policy"] == "compact"
        assert key or not is_compacted, "Kafka refuses a message with no key on a compacted topic"
        with kafka.lock:
            if kafka.acknowledging.is_set():
                kafka.log(name, partition).append(record)
            else:
                kafka.undelivered.append((kafka.log(name, partition), record))
                self._undelivered += 1

    def flush(self, timeout):
        if self._undelivered and not self._kafka.acknowledging.wait(timeout):
            self._kafka.flush_timeouts += 1
        else:
            self._undelivered = 0
        return self._undelivered


def _polled(name, partition, offset=None, record=None, error=None):
    """Return what confluent-kafka's `poll` does: a message whose fields are methods."""
    return SimpleNamespace(
        topic=lambda: name,
        partition=lambda: partition,
        offset=lambda: offset,
        error=lambda: error,
        key=lambda: record.key,
        headers=lambda: record.headers or None,
        value=lambda: record.value,
    )


class _Consumer:
    def __init__(self, kafka, config):
        self._kafka, self._reports_end = kafka, config.get("enable.partition.eof")
        self._positions, self._at_end = {}, set()
        self._group = config["group.id"]

    def committed(self, partitions, _timeout):
        with self._kafka.lock:
            committed = self._kafka.groups[self._group].committed
            keys = [(wanted.topic, wanted.partition) for wanted in partitions]
            return [TopicPartition(*key, committed.get(key, OFFSET_INVALID)) for key in keys]

    def assign(self, starts):
        self._positions = {(start.topic, start.partition): start.offset for start in starts}

    def poll(self, timeout):
        if self._kafka.is_closed:
            # A service's background threads never end, so they sleep once their test is over.
            threading.Event().wait()
        for (name, partition), position in self._positions.items():
            if fetched := self._kafka.log(name, partition).fetch(position):
                offset, record = fetched
                self._positions[name, partition] = offset + 1
                self._at_end.discard((name, partition))
                return _polled(name, partition, offset, record)
            if self._reports_end and (name, partition) not in self._at_end:
                self._at_end.add((name, partition))
                return _polled(name, partition, error=KafkaError(KafkaError._PARTITION_EOF))
        time.sleep(min(timeout, 5 * _POLL_SECONDS))
        return None

    def close(self):
        pass


class _GroupConsumer:
    """Shares the partitions with the other members, and after a rebalance resumes at the commit."""

    def __init__(self, kafka, settings, *, service, topics, receive):
        self._kafka, self._stream, self._receive = kafka, settings.stream, receive
        self._group, self._topics = kafka.groups[group_of(settings.stream, service)], topics
        self._generation, self._positions, self._fetching = None, {}, None

    async def run(self):
        with self._kafka.lock:
            self._group.members.append(self)
            self._group.generation += 1
        self._fetching = asyncio.create_task(self._fetch())
        self._fetching.add_done_callback(self._leave)
        await self._fetching

    async def stop(self):
        self._fetching.cancel()

    @property
    def assignment(self):
        return set(self._positions) if self._generation == self._group.generation else None

    async def rewind(self, key, offset):
        if key in self._positions:
            self._positions[key] = offset

    async def commit(self, offsets):
        if self.assignment is None:
            return False
        self._group.committed |= {self._named(key): offset for key, offset in offsets.items()}
        return True

    def _leave(self, _task):
        with self._kafka.lock:
            self._group.members.remove(self)
            self._group.generation += 1

    def _named(self, key):
        return key[0].of(self._stream), key[1]

    def _rebalance(self):
        group = self._group
        keys = [
            (topic, partition)
            for topic in self._topics
            for partition in range(len(self._kafka.topics[topic.of(self._stream)].logs))
        ]
        with self._kafka.lock:
            owned = keys[group.members.index(self) :: len(group.members)]
            self._positions = {key: group.committed.get(self._named(key), 0) for key in owned}
            self._generation = group.generation

    async def _fetch(self):
        while True:
            has_fetched = await self._fetch_one_of_each()
            await asyncio.sleep(0 if has_fetched else _POLL_SECONDS)

    async def _fetch_one_of_each(self):
        if self.assignment is None:
            self._rebalance()
        has_fetched = False
        for key in self._positions:
            log = self._kafka.log(*self._named(key))
            if fetched := log.fetch(self._positions[key]):
                offset, record = fetched
                self._positions[key], has_fetched = offset + 1, True
                if (key, offset) in self._kafka.to_drop:
                    self._kafka.to_drop.remove((key, offset))
                    continue
                message = Message.of(offset, record.headers, record.value)
                message = replace(message, is_latest=offset + 1 == log.end)
                await self._receive(key, message, self._generation)
        return has_fetched
