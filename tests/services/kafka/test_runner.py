"""Tests services through their whole loop: on threads in memory, and as processes on real Kafka."""

import json

import pytest

from tests.chains import a_phishing_chain
from tests.services.kafka.conftest import a_worker, feed, scanned
from tests.services.kafka.stack import PIPELINE, Stack
from txhound.chain.networks import ETHEREUM
from txhound_services.features.service import FeatureService
from txhound_services.kafka import broker, runner
from txhound_services.kafka.messages import Message
from txhound_services.kafka.raw import Revert
from txhound_services.kafka.topics import Topic

RECORDS = a_phishing_chain().records()


def snapshot_of(stack):
    return stack.settings.state_dir / stack.settings.stream / "ethereum" / "features.npz"


def test_a_commit_waits_for_the_snapshot_and_only_a_kill_repeats_work(any_kafka, tmp_path):
    def batches():
        return [(message.header, message.body) for message in stack.messages(Topic.FEATURES)]

    with Stack(tmp_path, any_kafka, snapshot_seconds=3600) as stack:
        stack.send(RECORDS)
        stack.start("features")
        first = stack.wait(batches, "the batch")
        stack.kill("features")
        assert (snapshot_of(stack).exists(), stack.uncommitted("features")) == (False, 1)

        stack.start("features")
        stack.wait(lambda: batches() == first * 2, "the same batch again")
        assert stack.stop("features") == 0
        assert (snapshot_of(stack).exists(), stack.uncommitted("features")) == (True, 0)
        assert a_worker(stack, FeatureService).next_offset == 1


class FaultyFeatures(FeatureService):
    """Raises after it has applied the third message, and sent its batch."""

    def open(self, context, topic, partition):
        handler = super().open(context, topic, partition)

        def handle(message, sound=handler.handle):
            sound(message)
            if message.offset == 2:
                raise ZeroDivisionError("a bug")

        handler.handle = handle
        return handler


@pytest.mark.slow
def test_a_bug_stops_the_process_before_its_message_is_committed(stack, bundle, history):
    expected = scanned(bundle, history)
    stack.send(history, rows=100)

    stack.start("features", service_class=FaultyFeatures)

    status, cause = stack.wait_for_exit("features")
    assert status == 1
    assert "ZeroDivisionError: a bug" in cause
    assert stack.uncommitted("features") >= len(stack.messages(Topic.RAW)) - 2
    stack.publisher.send(Topic.RAW, 0, None, b"garbage")
    stack.publisher.flush()
    stack.start(*PIPELINE)
    stack.drain()
    assert stack.alerts() == expected
    (letter,) = stack.messages(Topic.DEAD_LETTERS)
    assert json.loads(letter.header)["reason"] == "it has no txhound header"

    # State that is lost is computed again from the raw topic, though its offsets were committed.
    stack.stop("features")
    snapshot_of(stack).unlink()
    stack.start("features")
    stack.wait(snapshot_of(stack).exists, "the state to be rebuilt")
    stack.wait(lambda: len(stack.messages(Topic.DEAD_LETTERS)) == 2, "the last message again")
    stack.drain()
    assert len(stack.delivered()) == len(expected)


def save_state(stack, messages=None):
    feed(a_worker(stack, FeatureService), messages or stack.messages(Topic.RAW))


def expire_unread_input(stack):
    stack.expire(Topic.RAW, 0, before=1)


def read_more_than_kafka_holds(stack):
    save_state(stack, [*stack.messages(Topic.RAW), Message(0, None, b"since lost by the broker")])


def damage_the_snapshot(stack):
    save_state(stack)
    snapshot_of(stack).write_bytes(snapshot_of(stack).read_bytes()[:500])


def make_the_topic_anew(stack):
    save_state(stack)
    stack.recreate(Topic.RAW)


def revert_replayed_history(stack):
    stack.publisher.send(Topic.RAW, 0, Revert(RECORDS.first_block, chain=ETHEREUM))
    stack.publisher.flush()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mishap", "expected"),
    [
        (expire_unread_input, "were deleted by retention"),
        (read_more_than_kafka_holds, "Kafka has lost messages"),
        (damage_the_snapshot, "damaged"),
        (make_the_topic_anew, "the topic was made anew"),
        (revert_replayed_history, "too deep"),
    ],
)
def test_each_safety_stop_ends_the_process_with_its_cause(stack, mishap, expected):
    stack.send(RECORDS)
    mishap(stack)

    stack.start("features")

    status, cause = stack.wait_for_exit("features")
    assert (status, expected in cause) == (2, True), cause
    end = len(stack.messages(Topic.RAW))
    assert stack.committed("features", Topic.RAW) in (None, 0, end - 1)


# The rest need faults that only the broker in memory can have at a chosen moment.
# test_crashes.py kills the real one.


@pytest.fixture
def memory_stack(memory_kafka, tmp_path):
    with Stack(tmp_path, memory_kafka) as stack:
        yield stack


def test_messages_that_kafka_loses_under_a_running_service_stop_it(memory_stack, memory_kafka):
    stack = memory_stack
    stack.send(RECORDS, rows=20)
    stack.start("features")
    stack.drain(["features"])

    memory_kafka.log(Topic.RAW.of(stack.settings.stream), 0).end -= 1

    status, cause = stack.wait_for_exit("features")
    assert (status, "Kafka has lost messages" in cause) == (2, True), cause


@pytest.mark.parametrize("is_stopped", [False, True])
def test_nothing_is_saved_or_committed_until_kafka_acknowledges_the_outputs(
    memory_stack, memory_kafka, monkeypatch, is_stopped
):
    stack = memory_stack
    monkeypatch.setattr(broker, "_FLUSH_SECONDS", 0.02)
    stack.send(RECORDS)
    memory_kafka.acknowledging.clear()

    stack.start("features")

    stack.wait(lambda: memory_kafka.flush_timeouts >= 2, "a checkpoint to wait")
    assert (snapshot_of(stack).exists(), stack.uncommitted("features")) == (False, 1)
    if is_stopped:
        assert stack.stop("features") == 0
        assert (snapshot_of(stack).exists(), stack.uncommitted("features")) == (False, 1)
    else:
        memory_kafka.acknowledge()
        stack.drain(["features"])
        assert (snapshot_of(stack).exists(), len(stack.messages(Topic.FEATURES))) == (True, 1)


@pytest.mark.slow
@pytest.mark.parametrize("dropped", [1, -1], ids=["amid the log", "at its end"])
def test_a_message_that_the_consumer_drops_is_fetched_again(
    memory_stack, memory_kafka, bundle, monkeypatch, dropped
):
    stack = memory_stack
    monkeypatch.setattr(runner, "_SILENCE_SECONDS", 0.2)
    stack.send(RECORDS, rows=5)
    offset = stack.messages(Topic.RAW)[dropped].offset
    memory_kafka.to_drop.add(((Topic.RAW, 0), offset))

    stack.start(*PIPELINE)
    stack.drain()

    assert not memory_kafka.to_drop
    assert stack.delivered() == list(scanned(bundle, RECORDS).values())


@pytest.mark.slow
def test_a_second_scorer_shares_the_work_and_takes_over_from_a_killed_one(memory_stack, bundle):
    stack, middle = memory_stack, (RECORDS.first_block + RECORDS.last_block) // 2
    stack.start(*PIPELINE, "scorer 2")
    stack.send(RECORDS.between(0, middle), rows=1)
    stack.drain()

    stack.kill("scorer")
    stack.send(RECORDS.after(middle), rows=1)
    stack.drain()

    assert stack.delivered() == list(scanned(bundle, RECORDS).values())
