"""Builds the store from a stream's topics.

It joins no consumer group. Each partition's position is in the store, and moves in the transaction
that applies its messages. So an empty store reads everything again, and of several replicas on one
database, whichever comes first applies a message and the others pass over it.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

import msgspec
import structlog
from sqlalchemy import Connection, select

from txhound.chain.networks import Chain
from txhound.labels.label import Label
from txhound.settings import Settings
from txhound_services.api.feed import Feed
from txhound_services.api_store import activity, findings
from txhound_services.api_store.database import Database, put_rows
from txhound_services.api_store.tables import positions
from txhound_services.kafka import metrics
from txhound_services.kafka.actions import Action, ActionHeader, read_action
from txhound_services.kafka.batches import BatchHeader, RevertHeader, read_batch_header
from txhound_services.kafka.bodies import decode_scores
from txhound_services.kafka.broker import Broker, Publisher, TopicInfo
from txhound_services.kafka.labels import read_label, send_labels
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.monitoring import Health
from txhound_services.kafka.raw import RawBlocks, RawReader, Revert
from txhound_services.kafka.topics import PartitionKey, Topic, chain_partitions, group_of

_Item = TypeVar("_Item")
_Write = Callable[[Connection], None]

_QUEUE_TOPICS = Topic.LABELS, Topic.ACTIONS, Topic.ALERTS
_CHAIN_TOPICS = Topic.RAW, Topic.SCORES
_QUEUE_MESSAGES, _CHAIN_MESSAGES = 500, 8
_WATCH_SECONDS = 1
_SCORES_LOOKED_BACK = 32

log = structlog.get_logger()


class KafkaFeed(Feed):
    """Reads the queue's topics and the chains' on a thread each, so no backfill delays an alert."""

    source = "kafka"

    def __init__(self, settings: Settings, database: Database) -> None:
        super().__init__(database)
        self._settings, self._broker = settings, Broker(settings)
        self._publisher = Publisher(settings, self.new_retry())
        self.health = Health(settings.stall_seconds, lambda: self.trouble)
        self._topics: dict[Topic, TopicInfo] = {}
        self._has_topics, self._has_queue = threading.Event(), threading.Event()
        self._read_to: dict[PartitionKey, int] = {}
        self._examined_to: dict[PartitionKey, int] = {}

    def start(self) -> None:
        super().start()
        self.repeat(self._watch)
        self.repeat_steps(self._read_queue)
        self.repeat_steps(self._read_chains)

    def publish(self, action: Action, labels: Sequence[Label]) -> None:
        chain = action.finding.chain
        if labels:
            send_labels(self._publisher, {chain}.intersection(self._broker.chains()), labels)
        header, body = ActionHeader(chain=chain), msgspec.json.encode(action)
        self._publisher.send(Topic.ACTIONS, 0, header, body, key=action.id)
        self._publisher.flush()

    def _watch(self) -> None:
        """Notice new topics and partitions, measure the lag, and see how far the alerter is."""
        self._topics = self._broker.create_topics()
        self._has_topics.set()
        for key, end in self._broker.end_offsets(list(self._read_to.copy())).items():
            metrics.LAG.labels(*key).set(max(end - self._read_to[key], 0))
        for key in _keys(self._topics, [Topic.SCORES]):
            done = self._broker.committed(group_of(self._settings.stream, "alerter"), *key)
            if done and done != self._examined_to.get(key) and self._has_queue.is_set():
                self._mark_examined(key, done)
                self._examined_to[key] = done
        self.health.report(self.trouble if self._has_queue.is_set() else "building the store")
        self.stopping.wait(_WATCH_SECONDS)

    def _mark_examined(self, key: PartitionKey, done: int) -> None:
        """Record the last block in the scores that the alerter has committed."""
        chain, last = chain_partitions()[key[1]], None
        start = max(done - _SCORES_LOOKED_BACK, 0)
        with closing(self._broker.read(Topic.SCORES, {key[1]: start})) as messages:
            for message in messages:
                if message.offset >= done:
                    break
                with suppress(BadMessageError):
                    header = read_batch_header(message, chain)
                    if isinstance(header, BatchHeader) and not (header.more or header.looks_back):
                        times = header.times or decode_scores(message.body).rules.ticks["time"]
                        last = header.last_block, int(times[-1]) if len(times) else None
        if last:
            with self.database.writing() as connection:
                activity.mark_examined(connection, chain, *last)

    def _read_queue(self) -> Iterator[None]:
        if not self._has_topics.wait(_WATCH_SECONDS):
            return
        ends = self._broker.end_offsets(_keys(self._topics, _QUEUE_TOPICS))
        for batch in self._batches(_QUEUE_TOPICS, _QUEUE_MESSAGES):
            for key, messages in batch.items():
                with self.database.writing() as connection:
                    applied = self._move_on(connection, key, messages[-1].offset + 1)
                    _write_queue(connection, key, [it for it in messages if it.offset >= applied])
                self._read_to[key] = messages[-1].offset + 1
            if not self._has_queue.is_set() and all(self._read_to[it] >= ends[it] for it in ends):
                self.mark_built()
                self._has_queue.set()
                log.info("caught up with the alerts, labels and actions")
            yield

    def _read_chains(self) -> Iterator[None]:
        # Or an answer could be as of a block whose findings are not yet here.
        if not self._has_queue.wait(_WATCH_SECONDS):
            return
        readers: dict[Chain, _BlockReader] = {}
        for batch in self._batches(_CHAIN_TOPICS, _CHAIN_MESSAGES):
            for key, messages in batch.items():
                chain = chain_partitions()[key[1]]
                if chain not in readers:
                    readers[chain] = _BlockReader(chain, self._settings)
                for message in messages:
                    if key[0] is Topic.RAW:
                        writes, resume = readers[chain].read(message)
                    else:
                        writes, resume = _score_writes(chain, message), message.offset + 1
                    with self.database.writing() as connection:
                        if message.offset >= self._move_on(connection, key, resume):
                            for write in writes:
                                write(connection)
                    self._read_to[key] = message.offset + 1
            yield

    def _batches(
        self, topics: Sequence[Topic], most: int
    ) -> Generator[dict[PartitionKey, list[Message]], None, None]:
        """Yield messages from where the store stands, until the topics change."""
        known = self._topics
        starts = {key: self._start_of(key, known[key[0]]) for key in _keys(known, topics)}
        self._read_to |= starts
        with closing(self._broker.follow(starts, most)) as batches:
            for batch in batches:
                if self._topics != known:
                    return
                by_partition = defaultdict(list)
                for key, message in batch:
                    by_partition[key].append(message)
                    metrics.MESSAGES.labels(key[0]).inc()
                yield by_partition

    def _start_of(self, key: PartitionKey, info: TopicInfo) -> int:
        """Return where to read from. A topic that was made anew is read from its start."""
        (topic, partition), place = key, {"topic": key[0].value, "partition": key[1]}
        with self.database.writing() as connection:
            known = connection.execute(select(positions).filter_by(**place)).first()
            if not known or known.identity != info.identity:
                put_rows(
                    connection, positions, [place | {"identity": info.identity, "next_offset": 0}]
                )
                if topic is Topic.ALERTS:
                    findings.forget_revisions(connection, chain_partitions()[partition])
        stored: int = known.next_offset if known and known.identity == info.identity else 0
        if stored < (first := self._broker.first_offset(*key)) and not topic.is_compacted:
            log.warning("going on without expired messages", topic=topic, partition=partition)
        return max(stored, first)

    def _move_on(self, connection: Connection, key: PartitionKey, offset: int) -> int:
        """Move a position forward, and return where it was: what is before that is applied."""
        place = {"topic": key[0].value, "partition": key[1]}
        before = connection.scalar(select(positions.c.next_offset).filter_by(**place)) or 0
        if offset > before:
            connection.execute(positions.update().filter_by(**place).values(next_offset=offset))
        return before


class _BlockReader:
    """Turns one chain's raw messages into writes. The feature service reports any bad ones."""

    def __init__(self, chain: Chain, settings: Settings) -> None:
        self._chain, self._retention_days = chain, settings.api_retention_days
        self._raw, self._activity = RawReader(chain), activity.ActivityReader(chain, settings)

    def read(self, message: Message) -> tuple[list[_Write], int]:
        """Return the writes, and the offset to resume from after them."""
        writes: list[_Write] = []
        for entry in self._raw.read(message):
            if isinstance(entry, RawBlocks):
                span = entry.header.first_block, entry.header.last_block
                blocks = self._activity.read(entry.records, *span, entry.header.times)
                writes.append(partial(activity.add_activity, activity=blocks))
                writes.append(
                    partial(activity.prune, chain=self._chain, retention_days=self._retention_days)
                )
            elif isinstance(entry, Revert):
                writes.append(partial(activity.revert, chain=self._chain, block=entry.block))
        needed = self._raw.oldest_needed
        return writes, message.offset + 1 if needed is None else needed


def _keys(infos: dict[Topic, TopicInfo], topics: Iterable[Topic]) -> list[PartitionKey]:
    """List the topics' partitions, but for those of chains that the settings do not describe."""
    return [
        (topic, partition)
        for topic in topics
        for partition in range(infos[topic].partitions)
        if not topic.has_partition_per_chain or partition in chain_partitions()
    ]


def _write_queue(connection: Connection, key: PartitionKey, messages: Sequence[Message]) -> None:
    def readable(read: Callable[[Message], _Item]) -> list[_Item]:
        items = []
        for message in messages:
            try:
                items.append(read(message))
            except BadMessageError as error:
                log.warning(
                    "passing over a message", topic=key[0], offset=message.offset, cause=str(error)
                )
        return items

    if key[0] is Topic.ALERTS:
        findings.add_alerts(connection, readable(lambda it: findings.StoredAlert.decode(it.body)))
    elif key[0] is Topic.ACTIONS:
        findings.add_actions(connection, readable(read_action), is_published=True)
    else:
        activity.add_labels(connection, readable(read_label))


def _score_writes(chain: Chain, message: Message) -> list[_Write]:
    # The alerter reports the messages that cannot be read.
    with suppress(BadMessageError):
        header = read_batch_header(message, chain)
        if isinstance(header, RevertHeader):
            return [partial(activity.revert_scores, chain=chain, block=header.block)]
        if isinstance(header, BatchHeader):
            scored = decode_scores(message.body)
            wallets, tokens = scored.wallet_scores, scored.token_scores
            return [partial(activity.add_scores, chain=chain, wallets=wallets, tokens=tokens)]
    return []
