from typing import Any

import msgspec
from confluent_kafka import KafkaError

from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.kafka.connection import client_config, clients_for
from txhound_services.kafka.messages import HEADER_NAME
from txhound_services.kafka.outages import OutageError, OutageRetry
from txhound_services.kafka.topics import Topic

_BUFFER_KILOBYTES = 32_768
_FLUSH_SECONDS = 3
_LOG_ERRORS_ONLY = 3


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
