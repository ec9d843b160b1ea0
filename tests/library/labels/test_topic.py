import json
import secrets
import socket
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.library.labels.addresses import A, B, C
from txhound.labels.store import open_store
from txhound.settings import load_settings
from txhound_services.kafka import broker
from txhound_services.kafka import labels as topic
from txhound_services.kafka.broker import client_config
from txhound_services.kafka.outages import OutageError, OutageRetry
from txhound_services.kafka.topics import Topic


@pytest.fixture
def dead_broker():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def first_records(settings, count):
    with closing(Consumer(client_config(settings) | {"group.id": settings.stream})) as consumer:
        consumer.assign([TopicPartition(Topic.LABELS.of(settings.stream), 0, 0)])
        return consumer.consume(count, timeout=120)


def test_labels_made_without_kafka_reach_a_second_machine_and_its_withdrawal_comes_back(
    txhound, imported, listed, kafka, dead_broker, monkeypatch
):
    monkeypatch.setenv("TXHOUND_STREAM", f"test-{secrets.token_hex(4)}")
    imported("ours.txt", f"{A}\n{B}\n", "--as", "fraud", "--chain", "bsc")
    with monkeypatch.context() as outage:
        outage.setattr(broker, "_TIMEOUT_SECONDS", 0.2)
        outage.setenv("TXHOUND_KAFKA_SERVERS", dead_broker)
        verdict, insisting = txhound("labels", "verdict", C, "benign"), txhound("labels", "sync")
    assert (verdict.code, insisting.code) == (0, 2)
    assert "3 wait for the next `labels` command" in verdict.err

    monkeypatch.setenv("TXHOUND_KAFKA_SERVERS", kafka.address)
    settings = load_settings()
    OutageRetry().retry(broker.Broker(settings).create_topics)
    assert "(--no-kafka)" in txhound("labels", "list", "--no-kafka").err
    assert "sent 3, received 0" in txhound("labels", "sources").err
    stranger = broker.Publisher(settings, OutageRetry())
    stranger.send(Topic.LABELS, 0, None, b"junk", key="junk")
    stranger.flush()
    with monkeypatch.context() as second:
        second.setenv("TXHOUND_STATE_DIR", "second")
        withdrawal = txhound("labels", "withdraw", A, "--author", "soc")
        seen_by_second = listed("--no-kafka")

    assert "sent 1, received 3" in withdrawal.err
    assert "offset 3: it has no txhound header" in withdrawal.err
    imported("ours.txt", f"{A}\n{B}\n", "--as", "fraud", "--chain", "bsc", "--no-kafka")
    assert "sent 0, received 1" in txhound("labels", "sync").err
    assert listed("--no-kafka") == seen_by_second
    assert [label["address"] for label in seen_by_second] == [B, C]
    first, _, everywhere, _, last = first_records(settings, 5)
    assert first.key() == last.key() == f"bsc:{A}:ours".encode()
    assert everywhere.key() == f"all:{C}:verdict".encode()
    header = json.loads(dict(last.headers())["txhound"])
    assert header == {"format_version": 1, "kind": "label", "chain": "bsc"}
    assert json.loads(last.value())["withdrawal"]["author"] == "soc"


def test_a_broker_that_goes_silent_before_it_acknowledges_leaves_the_labels_waiting(
    txhound, dead_broker, monkeypatch
):
    txhound("labels", "verdict", A, "fraud")
    monkeypatch.setattr(topic, "_DELIVERY_SECONDS", 0)
    monkeypatch.setattr(broker, "_FLUSH_SECONDS", 0.1)
    created = {Topic.LABELS: broker.TopicInfo("identity", 1)}
    monkeypatch.setattr(broker.Broker, "create_topics", lambda _: created)
    monkeypatch.setattr(broker.Broker, "chains", lambda _: ["ethereum"])

    with open_store(Path("txhound-state/txhound/labels.sqlite")) as store:
        with pytest.raises(OutageError, match="not acknowledging"):
            topic.LabelsTopic(load_settings(kafka_servers=dead_broker), store).push()

        assert store.count_unpublished() == 1
