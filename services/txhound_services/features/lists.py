"""Refreshes the lists beside the feature service, and publishes their changes and outages."""

from functools import partial
from typing import Any

import msgspec

from txhound.chain.networks import ETHEREUM
from txhound_services.kafka.broker import Publisher
from txhound_services.kafka.labels import shared_store
from txhound_services.kafka.list_thread import ListThread
from txhound_services.kafka.outages import OutageRetry
from txhound_services.kafka.service import ServiceContext
from txhound_services.kafka.topics import Topic, partition_of


def keep_lists_fresh(context: ServiceContext) -> None:
    """Start the thread. A list belongs to no chain, so its alerts go to the first partition."""
    settings = context.settings

    def publish(alert: dict[str, Any]) -> None:
        publisher = Publisher(settings, OutageRetry(context.outage_retry.stopping))
        body, key = msgspec.json.encode(alert), alert["finding_info"]["uid"]
        publisher.send(Topic.ALERTS, partition_of(ETHEREUM), None, body, key)
        publisher.flush()

    opened = partial(shared_store, settings, kafka=True, writes=True, say=lambda _: None)
    ListThread(settings, ETHEREUM, opened, publish, context.outage_retry.stopping).start()
