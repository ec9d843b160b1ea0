"""Consumes topics as a member of a group. Faust is used for membership and fetching alone.

Its acknowledgements are off. Faust acknowledges an event whose agent raised, and also the events
that it drops during a rebalance, even under `noack()`; either would commit past unhandled work.
"""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import faust
import structlog
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from txhound.settings import Settings
from txhound_services.kafka.messages import Message
from txhound_services.kafka.topics import PartitionKey, Topic, group_of

_Receiver = Callable[[PartitionKey, Message, int], Awaitable[None]]

# With messages of a megabyte at most, this is the backpressure: fetching stops when it is full.
_BUFFERED_MESSAGES = 16
_CALL_SECONDS = 5
_WATCH_SECONDS = 0.5
_REJOIN_SECONDS = 2

log = structlog.get_logger()


class GroupConsumer:
    """Calls `receive` with each message, its partition and the generation of the group.

    Around a rebalance or an outage it may repeat or drop messages, so the receiver must check
    their offsets.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        service: str,
        topics: Sequence[Topic],
        receive: _Receiver,
        tls: ssl.SSLContext | None,
    ) -> None:
        self._stream = settings.stream
        self._topics = {topic.of(settings.stream): topic for topic in topics}
        self._new_app = partial(self._build_app, settings, service, receive, tls)
        self._app = self._new_app()

    def _build_app(
        self, settings: Settings, service: str, receive: _Receiver, tls: ssl.SSLContext | None
    ) -> Any:
        app = faust.App(
            group_of(settings.stream, service),
            broker=[f"kafka://{server.strip()}" for server in settings.kafka_servers.split(",")],
            broker_credentials=_credentials(settings, tls),
            broker_client_id=f"txhound-{service}",
            broker_session_timeout=settings.kafka_session_seconds,
            broker_request_timeout=max(40, 2 * settings.kafka_session_seconds),
            broker_rebalance_timeout=30,
            broker_heartbeat_interval=1,
            broker_max_poll_records=_BUFFERED_MESSAGES,
            # These feed warnings that Faust's own commits have stopped, which they have.
            broker_commit_interval=10**6,
            broker_commit_every=10**12,
            stream_buffer_maxsize=_BUFFERED_MESSAGES,
            stream_wait_empty=False,
            # How soon the group notices the partition of a chain that joins the stream.
            consumer_metadata_max_age_ms=5000,
            consumer_auto_offset_reset="earliest",
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        # Faust's directories are for tables, and a scorer may have nowhere to write.
        app._create_directories = lambda: None
        source = app.topic(
            *self._topics,
            key_serializer="raw",
            value_serializer="raw",
            acks=False,
            allow_empty=True,
        )

        async def forward(stream: Any) -> None:
            async for event in stream.noack().events():
                record = event.message
                key = self._topics[record.topic], record.partition
                message = Message.of(record.offset, record.headers, record.value)
                is_latest = record.offset + 1 >= self._known_end(key)
                await receive(key, replace(message, is_latest=is_latest), record.generation_id)

        app.agent(source, name=service)(forward)
        app.finalize()
        # A full buffer already blocks the fetcher. Faust would also pause the partition, and then
        # idle for a second, so that a backlog drained at one bufferful a second.
        app.consumer.on_buffer_full = lambda _partition: None
        return app

    async def run(self) -> None:
        """Join the group and consume, until cancelled. It raises any failure but an outage.

        Faust waits out an outage only once it has joined, and cannot be started a second time.
        So an app that loses Kafka while it joins is replaced.
        """
        while True:
            failure = await _run_until_failure(self._app)
            if not _is_outage(failure):
                raise failure
            log.warning("joining the group again", cause=repr(failure))
            failed, self._app = self._app, self._new_app()
            await asyncio.wait([asyncio.create_task(failed.stop())], timeout=_CALL_SECONDS)
            await asyncio.sleep(_REJOIN_SECONDS)

    async def stop(self) -> None:
        """Leave the group, so that the others need not wait for the session to time out."""
        await self._app.stop()

    @property
    def assignment(self) -> set[PartitionKey] | None:
        """Return this member's partitions, or None until the group has settled."""
        if self._app.rebalancing or not self._app.flow_control.is_active():
            return None
        return {(self._topics[tp.topic], tp.partition) for tp in self._app.consumer.assignment()}

    async def rewind(self, key: PartitionKey, offset: int) -> None:
        """Fetch a partition again from an offset."""

        async def seek() -> None:
            self._client.seek(self._partition(key), offset)

        # Or Faust would discard what it has already read once.
        self._app.consumer._read_offset[faust.types.TP(*self._partition(key))] = None
        await self._on_client_thread("rewind", seek)

    async def commit(self, offsets: Mapping[PartitionKey, int]) -> bool:
        """Commit offsets, and return whether that succeeded.

        A failure costs only repeats, but Faust's own commit would stop the process on one.
        """
        wanted = {self._partition(key): offset for key, offset in offsets.items()}

        async def commit() -> None:
            await self._client.commit(wanted)

        return await self._on_client_thread("commit", commit)

    @property
    def _client(self) -> Any:
        return self._app.consumer._thread._consumer

    def _known_end(self, key: PartitionKey) -> int:
        """Return the partition's end offset as of the latest fetch."""
        try:
            return int(self._client.highwater(self._partition(key)) or 0)
        except (AssertionError, AttributeError):  # Its thread has just had it revoked.
            return 0

    def _partition(self, key: PartitionKey) -> TopicPartition:
        return TopicPartition(key[0].of(self._stream), key[1])

    async def _on_client_thread(
        self, action: str, call: Callable[[], Coroutine[Any, Any, None]]
    ) -> bool:
        loop = self._app.consumer._thread.thread_loop
        if self._client is None or not loop.is_running():
            return False
        called = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), loop))
        await asyncio.wait([called], timeout=_CALL_SECONDS)
        try:
            # The thread of an app that is being replaced cancels the call, or never runs it.
            if called.cancel() or called.cancelled():
                raise TimeoutError
            called.result()
        except (KafkaError, TimeoutError) as error:
            log.info(f"could not {action} for now", cause=repr(error))
            return False
        return True


async def _run_until_failure(app: Any) -> BaseException:
    starting = asyncio.create_task(app.start())
    try:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            failure: BaseException | None = app.crash_reason
            if failure := failure or (starting.exception() if starting.done() else None):
                return failure
    finally:
        starting.cancel()


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, KafkaError):
        return bool(error.retriable)
    return isinstance(error, ConnectionError | TimeoutError)


def _credentials(settings: Settings, tls: ssl.SSLContext | None) -> Any:
    if not settings.kafka_password:
        return tls
    return faust.SASLCredentials(
        username=settings.kafka_username,
        password=settings.kafka_password.get_secret_value(),
        mechanism=settings.kafka_sasl_mechanism.upper(),
        ssl_context=tls,
    )
