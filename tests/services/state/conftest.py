"""Provides a stream whose state is on disk, and helpers that run and damage it."""

import pytest

from tests.pipelines import tiny_caches
from tests.services.kafka.conftest import a_worker, feed
from tests.services.kafka.stack import Stack
from txhound.simulator.chain import simulate
from txhound_services.alerter.service import AlerterService
from txhound_services.features.service import FeatureService
from txhound_services.kafka.topics import Topic
from txhound_services.scorer.service import ScorerService


@pytest.fixture(scope="session")
def history():
    return simulate(seed=3, users=20, days=4, frauds=2).records


@pytest.fixture(scope="session")
def halves(history):
    middle = (history.first_block + history.last_block) // 2
    return history.between(0, middle), history.after(middle)


@pytest.fixture
def stack(tmp_path, memory_kafka):
    with Stack(tmp_path, memory_kafka, **tiny_caches(3)) as stack:
        yield stack


@pytest.fixture
def state(txhound, stack):
    """Run `txhound state` on the stream."""
    return lambda *arguments: txhound("state", *arguments, "--config", stack.config)


def run_workers(stack, records=None, **settings):
    """Send records, and let each service resume, handle what is new and stop."""
    if records:
        stack.send(records, rows=150)
    for service in (FeatureService, ScorerService, AlerterService):
        worker, topic = a_worker(stack, service, **settings), service.reads[0]
        messages = stack.messages(topic)
        if topic is not Topic.FEATURES:
            messages = [message for message in messages if message.offset >= worker.next_offset]
        feed(worker, messages)
        worker.close()


def folder_of(stack):
    return stack.settings.state_dir / stack.settings.stream / "ethereum"


def contents(folder):
    """Return every file that is not a lock."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def flip(path, every=200):
    """Damage a file in place, as a bad disk would."""
    content = bytearray(path.read_bytes())
    for position in range(0, len(content) // 2, every):
        content[position] ^= 0xFF
    path.write_bytes(content)
