"""Provides helpers that give messages straight to workers, and the alerts to expect."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.pipelines import a_pipeline, findings_of
from tests.services.kafka.stack import without_clock
from txhound.alerts.ocsf import replay_alert
from txhound.chain.networks import ETHEREUM
from txhound.simulator.chain import simulate
from txhound_services.alerter.service import AlerterService
from txhound_services.kafka.outages import OutageRetry
from txhound_services.kafka.service import ServiceContext
from txhound_services.kafka.topics import Topic
from txhound_services.kafka.worker import PartitionWorker
from txhound_services.scorer.service import ScorerService


@pytest.fixture(scope="session")
def history():
    """Give a short simulated history with a few frauds, as explaining each alert takes time."""
    return simulate(seed=3, users=20, days=4, frauds=2).records


def scanned(bundle, records, chain=ETHEREUM):
    """Return the alerts of an in-process scan, as `Stack.alerts` gives those of a stream."""
    alerts = [
        without_clock(replay_alert(f)) for f in findings_of(a_pipeline(bundle, chain), records)
    ]
    assert alerts
    return {alert["metadata"]["uid"]: alert for alert in alerts}


def a_worker(stack, service_class, topic=None, **settings):
    settings = stack.settings.model_copy(update=settings)
    context = ServiceContext(
        service_class.name, settings, stack.topics, stack.publisher, OutageRetry()
    )
    return PartitionWorker(
        service_class(settings), context, stack.broker, (topic or service_class.reads[0], 0)
    )


def feed(worker, messages):
    """Handle the messages as if the partition held them in this order, then checkpoint."""
    for message in messages:
        assert worker.offer(replace(message, offset=worker.next_offset), generation=1)
    with ThreadPoolExecutor(1) as writer:
        worker.checkpoint(writer, final=True)


def score_and_alert(stack):
    feed(a_worker(stack, ScorerService), stack.messages(Topic.FEATURES))
    feed(a_worker(stack, AlerterService), stack.messages(Topic.SCORES))
    return stack.alerts()
