import json

import pytest
from confluent_kafka.admin import ConfigResource

from tests.chains import a_chain, a_phishing_chain
from tests.library.sources.unknown_source import UnknownSource
from tests.pipelines import a_pipeline, findings_of
from tests.services.kafka.conftest import a_worker, feed, score_and_alert
from tests.services.kafka.stack import Stack, without_clock
from txhound.alerts.ocsf import replay_alert
from txhound.chain.networks import BSC, ETHEREUM
from txhound.chain.records import ChainBatch
from txhound.sources.history import read_history
from txhound_services.cli.replay import replay_source
from txhound_services.features.service import FeatureService
from txhound_services.ingest import pacing
from txhound_services.kafka.outages import OutageRetry
from txhound_services.kafka.raw import RawBlocks, RawReader, Revert, encode_blocks
from txhound_services.kafka.raw_topic import RawTopic
from txhound_services.kafka.topics import Topic


def hashes_sent(stack):
    reader = RawReader(ETHEREUM)
    entries = [entry for message in stack.messages(Topic.RAW) for entry in reader.read(message)]
    batches = [entry.records for entry in entries if isinstance(entry, RawBlocks)]
    return [h for batch in batches for h in batch.transactions["transaction_hash"].to_pylist()]


@pytest.mark.slow
@pytest.mark.parametrize("memory_rows", ["", "1000"])
def test_a_replay_resumes_after_the_last_whole_block_and_sends_nothing_twice(
    txhound, stack, simulated_folder, monkeypatch, memory_rows
):
    monkeypatch.setenv("TXHOUND_MEMORY_ROWS", memory_rows)
    records = read_history([simulated_folder]).records
    start, middle = records.first_block + 100, (records.first_block + records.last_block) // 2
    command = "replay", simulated_folder, "--config", stack.config, "--from-block", start
    txhound(*command, "--to-block", middle)
    # A batch that cannot be read, under more noise than one look back covers.
    (header, body), *_ = encode_blocks(ETHEREUM, records.after(middle), replay=True, sent_at_ms=0)
    stack.publisher.send(Topic.RAW, 0, header, body[:100])
    for _ in range(20):
        stack.publisher.send(Topic.RAW, 0, None, b"garbage")
    stack.publisher.flush()

    resumed, again = txhound(*command), txhound(*command)

    assert (
        hashes_sent(stack)
        == records.between(start, None).transactions["transaction_hash"].to_pylist()
    )
    assert (resumed.code, again.code) == (0, 2)
    assert "already reaches block" in resumed.err
    assert "nothing was sent" in again.err
    assert "another --stream" in again.err


def test_a_source_that_knows_nothing_in_advance_is_replayed_and_resumed(stack, simulation, capsys):
    records = simulation.records
    middle = (records.first_block + records.last_block) // 2

    for last_block in (middle, None):
        replay_source(UnknownSource(records), stack.settings, None, 0, last_block, None)

    err = capsys.readouterr().err
    assert hashes_sent(stack) == records.transactions["transaction_hash"].to_pylist()
    assert (err.count("earlier blocks are passed over"), err.count("a block was odd")) == (1, 2)
    assert f"Sent {len(records.after(middle).transactions):,} transactions" in err


@pytest.mark.slow
def test_a_replay_ends_by_sending_gathered_growth_as_a_scan_does(memory_kafka, bundle, tmp_path):
    chain = a_phishing_chain()
    stack = Stack(tmp_path, memory_kafka, gather_seconds=86_400)
    reference = a_pipeline(bundle, gather_seconds=86_400)
    sent, gathered = findings_of(reference, chain.records()), reference.alerter.flush()

    replay_source(UnknownSource(chain.records()), stack.settings, None, 0, None, None)
    feed(a_worker(stack, FeatureService), stack.messages(Topic.RAW))

    assert gathered
    assert list(score_and_alert(stack).values()) == [
        without_clock(replay_alert(finding)) for finding in sent + gathered
    ]


def test_a_revert_moves_the_point_to_resume_from(stack):
    stack.send(
        a_chain(block=5).pay("a", "b", 1).later(blocks=4).pay("a", "b", 1).records(), replay=False
    )
    stack.publisher.send(Topic.RAW, 0, Revert(6, chain=ETHEREUM))
    stack.publisher.flush()

    assert RawTopic(stack.settings, ETHEREUM, OutageRetry()).trail().last_block == 6
    assert RawTopic(stack.settings, BSC, OutageRetry()).trail().last_block == -1


@pytest.fixture
def now(monkeypatch):
    """Give a list with the time of a clock that only sleeping advances."""
    now = [100.0]
    monkeypatch.setattr(pacing.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(pacing.time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    return now


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 99])
@pytest.mark.parametrize("odd_time", [1, 4_102_444_800], ids=["1970", "2100"])
@pytest.mark.parametrize(("count", "odd_block"), [(n, i) for n in (1, 2, 3, 6) for i in range(n)])
def test_one_absurd_time_does_not_hold_up_a_paced_replay(now, count, odd_block, odd_time, rows):
    times = [odd_time if i == odd_block else 1_700_000_000 + 12 * i for i in range(count)]
    blocks = [
        a_chain(block=i, time=time).pay("a", "b", 1).records() for i, time in enumerate(times)
    ]
    records = ChainBatch.joined(blocks)

    sent = list(pacing.paced(records.split(rows), 1))

    assert ChainBatch.joined(sent) == records
    assert 12 * (count - 3) <= now[0] - 100 <= 12 * (count - 1)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (99, [(100, 1, 1), (103, 2, 3), (118, 4, 4)]),
        (2, [(100, 1, 1), (103, 2, 2), (103, 3, 3), (118, 4, 4)]),
    ],
)
def test_blocks_are_sent_when_they_are_due_at_a_multiple_of_chain_time(now, rows, expected):
    chain = a_chain(block=1).pay("a", "b", 1)
    for pause in (12, 0, 60):
        chain.later(pause).pay("a", "b", 1)

    sent = [
        (now[0], b.first_block, b.last_block) for b in pacing.paced(chain.records().split(rows), 4)
    ]

    assert sent == expected


def test_topics_are_made_with_their_partitions_retention_and_compaction(stack):
    admin, configs = stack.admin(), {}
    for topic in Topic:
        (future,) = admin.describe_configs(
            [ConfigResource("topic", topic.of(stack.settings.stream))]
        ).values()
        configs[topic] = {name: entry.value for name, entry in future.result().items()}

    def days(topic):
        key = (
            "min.compaction.lag.ms"
            if configs[topic]["cleanup.policy"] == "compact"
            else "retention.ms"
        )
        return int(configs[topic][key]) / 86_400_000

    assert {
        t.value: (stack.topics[t].partitions, configs[t]["cleanup.policy"], days(t)) for t in Topic
    } == {
        "raw": (3, "delete", 7),
        "features": (6, "delete", 7),
        "scores": (3, "delete", 7),
        "alerts": (3, "compact", 7),
        "labels": (1, "compact", 7),
        "models": (1, "compact", 7),
        "actions": (1, "compact", 7),
        "dead-letters": (1, "delete", 30),
    }


def test_alerts_prints_each_revision_once_unless_asked_for_repeats(txhound, stack):
    for body in (b'{"metadata": {"uid": "a:1"}}', b"junk", b'{"metadata": {"uid": "a:2"}}') * 2:
        stack.publisher.send(Topic.ALERTS, 0, None, body, key="a")
    stack.publisher.flush()

    def printed(*flags):
        out = txhound("alerts", "--no-follow", "--config", stack.config, *flags).out
        return [json.loads(line)["metadata"]["uid"] for line in out.splitlines()]

    assert (printed(), printed("--repeats"), printed("--new")) == (
        ["a:1", "a:2"],
        ["a:1", "a:2"] * 2,
        [],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--from-block", 10**12], "no records in that range: they hold blocks"),
        (["--speed", 0], "--speed"),
        (["--stream", "Live stream"], "--stream"),
    ],
)
def test_bad_usage_is_explained(txhound, stack, simulated_folder, arguments, cause):
    code, _, err = txhound("replay", simulated_folder, "--config", stack.config, *arguments)

    assert code == 2
    assert cause in err


def test_a_stream_that_does_not_exist_is_not_shown_as_quiet(txhound, stack):
    code, _, err = txhound("alerts", "--no-follow", "--config", stack.config, "--stream", "typo")

    assert code == 2
    assert "there is no topic typo.alerts" in err


def test_a_wrong_password_or_an_untrusted_broker_is_named_and_no_secret_shown(
    txhound, kafka, tmp_path, monkeypatch
):
    config = Stack(tmp_path, kafka).config
    monkeypatch.setenv("TXHOUND_KAFKA_SERVERS", kafka.secure_address)
    monkeypatch.setenv("TXHOUND_KAFKA_SECURITY", "SASL_SSL")
    monkeypatch.setenv("TXHOUND_KAFKA_USERNAME", kafka.username)
    monkeypatch.setenv("TXHOUND_KAFKA_PASSWORD", "not-the-password")

    untrusted = txhound("alerts", "--no-follow", "--config", config)
    monkeypatch.setenv("TXHOUND_KAFKA_CA_FILE", str(kafka.ca_file))
    refused = txhound("alerts", "--no-follow", "--config", config)

    assert (untrusted.code, refused.code) == (2, 2)
    assert "refuses" in untrusted.err
    assert "certificate verify failed" in untrusted.err.splitlines()[-1]
    assert "Authentication failed" in refused.err.splitlines()[-1]
    assert "not-the-password" not in untrusted.err + refused.err
