"""The label store as the commands open it, and `labels sync`."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from txhound.errors import InputError
from txhound_services.cli import options
from txhound_services.cli.console import say

if TYPE_CHECKING:
    from txhound.labels.store import LabelStore
    from txhound.settings import Settings


def sync(stream: options.StreamOption = None, config: options.ConfigOption = None) -> None:
    """Publish the labels that wait, and take in those of other machines."""
    settings = stream_settings(config, stream)
    if not settings.has_broker:
        raise InputError("set kafka_servers: there is no Kafka to share labels through")
    with open_store(settings, kafka=True, writes=True):
        say(f"Kafka: {settings.kafka_servers}")


def stream_settings(config: Path | None, stream: str | None) -> "Settings":
    from txhound.settings import load_settings

    return load_settings(config, stream=stream)


def open_store(
    settings: "Settings", kafka: bool | None, *, writes: bool
) -> "AbstractContextManager[LabelStore]":
    from txhound_services.kafka.labels.sharing import shared_store

    return shared_store(settings, kafka=kafka, writes=writes, say=say)
