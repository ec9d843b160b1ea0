"""Configures and creates the clients through which txhound reaches Kafka.

`Clients` is the only way to the broker, so that tests can run all the rest on one in memory.
"""

import logging
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient

from txhound.errors import InputError
from txhound.settings import Settings

if TYPE_CHECKING:
    from txhound_services.kafka.consumer import GroupConsumer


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
