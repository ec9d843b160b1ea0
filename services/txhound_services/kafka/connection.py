"""The Kafka settings, in the forms that client libraries take."""

import logging
import ssl
from typing import Any

from txhound.errors import InputError
from txhound.settings import Settings


def client_config(settings: Settings) -> dict[str, Any]:
    """For confluent-kafka."""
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
    """Verifies the broker's certificate and name."""
    if "ssl" not in settings.kafka_security:
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_certificate_file:
            context.load_cert_chain(settings.kafka_certificate_file, settings.kafka_key_file, "")
    except OSError as error:
        raise InputError(f"Kafka's TLS files must be PEM, the key unencrypted: {error}") from error
    return context
