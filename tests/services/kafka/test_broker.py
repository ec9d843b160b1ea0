"""Tests what txhound expects of a broker, which holds the one in memory to what Kafka does."""

import pytest
from confluent_kafka import KafkaException

from txhound_services.kafka.topics import Topic


def test_offsets_count_on_after_retention_and_a_read_starts_at_the_oldest_left(stack):
    for body in (b"a", b"b", b"c"):
        stack.publisher.send(Topic.RAW, 1, None, body)
    stack.publisher.flush()

    stack.expire(Topic.RAW, 1, before=2)

    keys = [(Topic.RAW, 0), (Topic.RAW, 1)]
    assert list(stack.broker.end_offsets(keys).values()) == [0, 3]
    assert [stack.broker.first_offset(*key) for key in keys] == [0, 2]
    assert [(m.offset, m.header, m.body) for m in stack.messages(Topic.RAW)] == [(2, None, b"c")]
    assert stack.committed("features", Topic.RAW) is None


def test_topics_are_made_once_and_one_made_anew_has_another_identity(stack):
    before = stack.broker.create_topics()
    assert before == stack.topics

    stack.recreate(Topic.RAW)

    assert [topic for topic in Topic if stack.topics[topic] != before[topic]] == [Topic.RAW]


def test_a_message_of_over_a_megabyte_is_refused(stack):
    with pytest.raises(KafkaException, match="MSG_SIZE_TOO_LARGE"):
        stack.publisher.send(Topic.RAW, 0, None, bytes(1_000_001))
