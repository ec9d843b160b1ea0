"""Tracks one partition's position, and owns the order of delivery, snapshot and commit.

The numbered steps are those of docs/guarantees.md.
"""

import time
from concurrent.futures import Executor, Future
from contextlib import closing
from functools import partial

import numpy as np
import structlog

from txhound.errors import InputError
from txhound.state.checkpoints import Checkpointer, snapshot_path
from txhound.state.snapshots import Snapshot
from txhound_services.kafka import metrics
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.service import Handler, Service, ServiceContext, StatefulHandler
from txhound_services.kafka.topics import (
    PartitionKey,
    chain_partitions,
    group_of,
)

log = structlog.get_logger()


class _ChainlessHandler(Handler):
    """Rejects the messages of a partition that no known chain owns.

    It commits none, so they are read again once the settings describe their chain.
    """

    _first_offset: int | None = None

    def handle(self, message: Message) -> None:
        if self._first_offset is None:
            self._first_offset = message.offset
        raise BadMessageError("its partition belongs to no chain of this service's settings")

    def oldest_needed(self) -> int | None:
        return self._first_offset


class PartitionWorker:
    """Gives a handler its partition's messages in order, whatever the consumer delivers.

    It must be used from one thread.
    """

    def __init__(
        self, service: Service, context: ServiceContext, broker: Broker, key: PartitionKey
    ) -> None:
        self._context, self._broker, self._key = context, broker, key
        self._topic, self._partition = topic, partition = key
        self._may_miss_expired = service.may_miss_expired
        has_owner = not topic.has_partition_per_chain or partition in chain_partitions()
        self.handler = service.open(context, topic, partition) if has_owner else _ChainlessHandler()
        metrics.DEAD_LETTERS.labels(topic)
        self._checked_generation: int | None = None
        self._checkpointer: Checkpointer | None = None
        self._saving: tuple[Future[None], int] | None = None
        """The snapshot that is being written, and its offset."""
        self._saved_at = time.monotonic()
        try:
            self.next_offset = self._starting_offset()
            self.safe_offset = self._checkpointed = self.next_offset
            """Everything before it is delivered and saved: step 4 may commit it."""
            self.check_log()
        except InputError:
            self.close()
            raise
        if isinstance(self.handler, StatefulHandler):
            self.handler.start()
        log.info("reading", topic=topic, partition=partition, offset=self.next_offset)

    def offer(self, message: Message, generation: int) -> bool:
        """Handle a message if it is the next one, and ignore it if it is a repeat.

        Return False if messages were skipped, and the consumer must go back to `next_offset`.
        """
        if message.offset < self.next_offset:
            return True
        if message.offset > self.next_offset and not self._is_next(message.offset, generation):
            return False
        self._checked_generation = generation
        # 1. Apply the message, and hand its outputs to the producer.
        with metrics.HANDLING.labels(self._topic).time():
            try:
                self.handler.handle(message)
            except BadMessageError as error:
                self._context.reject(self._topic, self._partition, message, str(error))
        metrics.MESSAGES.labels(self._topic).inc()
        self.next_offset = message.offset + 1
        return True

    def checkpoint(self, writer: Executor, *, final: bool = False) -> None:
        """Deliver outputs, save state and advance `safe_offset`, if that is due or `final`."""
        self.handler.tick()
        self.collect_snapshot(wait=final)
        stateful = self.handler if isinstance(self.handler, StatefulHandler) else None
        early = time.monotonic() - self._saved_at < self._context.settings.snapshot_seconds
        # A handler with no state may write out what it held back while no message arrives.
        done_to = self._checkpointed if stateful else self.safe_offset
        if done_to == self.next_offset or self._saving or (stateful and early and not final):
            return
        # 2. Wait until the brokers hold every output so far.
        self._context.publisher.flush()
        needed = self.handler.oldest_needed()
        resume_offset = self.next_offset if needed is None else needed
        self._checkpointed = self.next_offset
        if self._checkpointer is None:
            self.safe_offset = resume_offset
            return
        # 3. Save state and offset in one atomic step. Only what has changed holds up the stream.
        identity = self._context.topics[self._topic].identity
        position = {"next_offset": np.array(resume_offset), "topic_identity": np.array(identity)}
        with metrics.SNAPSHOT_PAUSE.time():
            save = self._checkpointer.begin(position)
        self._saving = writer.submit(save), resume_offset
        self.collect_snapshot(wait=final)

    def collect_snapshot(self, *, wait: bool) -> None:
        """Advance `safe_offset` if the snapshot that was being written is finished."""
        if self._saving and (wait or self._saving[0].done()):
            self._saving[0].result()
            self.safe_offset = self._saving[1]
            self._saving, self._saved_at = None, time.monotonic()

    def close(self) -> None:
        """Finish any snapshot, and remove what was not saved. The worker cannot be used again."""
        self.collect_snapshot(wait=True)
        if self._checkpointer:
            self._checkpointer.close()

    def check_log(self) -> None:
        """Raise InputError if Kafka no longer holds the offset where this worker must go on."""
        retry = self._context.outage_retry.retry
        first = retry(lambda: self._broker.first_offset(*self._key))
        end = retry(lambda: self._broker.end_offsets([self._key]))[self._key]
        if end < self.next_offset:
            raise InputError(
                f"{self._name} ends at offset {end}, but was read up to {self.next_offset}: Kafka "
                "has lost messages. Replay into a new stream"
            )
        if first <= self.next_offset:
            return
        cause = (
            f"offsets {self.next_offset} to {first - 1} of {self._name} were deleted by retention "
            "before this service had them"
        )
        if not self._may_miss_expired:
            raise InputError(f"{cause}. Restore its state, or replay into a new stream")
        log.error("going on without expired messages", cause=cause)
        self.next_offset = first

    @property
    def _name(self) -> str:
        return f"{self._topic.of(self._context.settings.stream)} partition {self._partition}"

    def _starting_offset(self) -> int:
        context = self._context
        if not isinstance(self.handler, StatefulHandler):
            group = group_of(context.settings.stream, context.service)
            committed = partial(self._broker.committed, group, *self._key)
            return context.outage_retry.retry(committed) or 0
        # The snapshot decides, not the committed offset. Without one, all is computed again.
        chain = chain_partitions()[self._partition]
        path = snapshot_path(context.settings, chain, context.service)
        self._checkpointer = Checkpointer(path, chain, self.handler)
        snapshot = self._checkpointer.restore(self._check_topic)
        return int(snapshot.state["next_offset"]) if snapshot else 0

    def _check_topic(self, snapshot: Snapshot) -> None:
        if str(snapshot.state.get("topic_identity")) != self._context.topics[self._topic].identity:
            raise InputError(
                f"this state is not of {self._name} as it is now: the topic was made anew, or is "
                "on another cluster. Move the stream's state away to start afresh",
                snapshot.path,
            )

    def _is_next(self, offset: int, generation: int) -> bool:
        """Return whether the offsets before this one are holes in the log, and not dropped."""
        # Faust drops messages only around a rebalance, and compaction leaves very many holes.
        if self._topic.is_compacted and generation == self._checked_generation:
            return True
        self.check_log()

        def next_in_log() -> int | None:
            messages = self._broker.read(self._topic, {self._partition: self.next_offset})
            with closing(messages):
                return next((message.offset for message in messages), None)

        return self._context.outage_retry.retry(next_in_log) == offset
