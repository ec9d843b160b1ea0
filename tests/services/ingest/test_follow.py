"""`follow`, and `scan` and `replay` of a node, as a user types them."""

import gzip
import json

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from filelock import FileLock

from tests.certificates import no_system_certificates  # noqa: F401
from tests.library.sources.nodes.conftest import a_pool
from tests.library.sources.nodes.fake_node import KEY, FakeNode, Http, failing
from tests.services.kafka.stack import Stack, without_clock
from txhound.chain.networks import ETHEREUM
from txhound.chain.records import ChainBatch
from txhound.sources.history import read_history
from txhound.sources.nodes.blocks import fetch_blocks, records_in
from txhound_services.kafka.broker import client_config
from txhound_services.kafka.raw import RawBlocks, RawReader, Revert
from txhound_services.kafka.topics import Topic


@pytest.fixture
def node():
    with FakeNode() as node:
        yield node


@pytest.fixture
def spare():
    with FakeNode() as node:
        yield node


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(monkeypatch, tmp_path, node):
    monkeypatch.chdir(tmp_path)
    settings = {"NODE": node.url, "NODE_POLL_SECONDS": 0.01, "METRICS_PORT": 0, "DEVICE": "cpu"}
    for name, value in settings.items():
        monkeypatch.setenv(f"TXHOUND_{name}", str(value))


@pytest.fixture
def follow(txhound, node):
    """Runs up to the node's present head."""
    return lambda *options: txhound("follow", "--to-block", node.head, *options)


def alerts_in(ending):
    assert ending.code == 0, ending.err
    assert KEY not in ending.err
    return [without_clock(json.loads(line)) for line in ending.out.splitlines()]


def chain_of(node):
    return records_in(list(fetch_blocks(a_pool(node), range(node.head + 1))))


def entries_of(stack):
    reader = RawReader(ETHEREUM)
    return [entry for message in stack.messages(Topic.RAW) for entry in reader.read(message)]


@pytest.mark.slow
def test_following_scanning_the_node_and_scanning_the_recording_give_the_same_alerts(
    node, txhound, follow, tmp_path
):
    node.grow(2).phish().grow(70)

    followed = alerts_in(follow("--from-block", 0, "--record", "blocks.jsonl"))

    (tmp_path / "blocks.gz").write_bytes(gzip.compress((tmp_path / "blocks.jsonl").read_bytes()))
    assert followed[0]["unmapped"]["replay"]
    for alert in followed:
        # Blocks near the head are live to `follow`, and history to `scan`.
        alert["unmapped"]["replay"] = True
    for source in (["--from-block", 0], ["blocks.jsonl"], ["blocks.gz"]):
        assert alerts_in(txhound("scan", *source)) == followed
    first = followed[0]["unmapped"]["block_number"]
    for source in ([], ["blocks.jsonl"]):
        ranged = txhound("scan", *source, "--from-block", 1, "--to-block", first)
        assert alerts_in(ranged) == followed[:1]


@pytest.mark.slow
def test_a_restart_resumes_whatever_first_block_it_is_given_and_its_alerts_are_live(node, follow):
    assert alerts_in(node.grow(3) and follow("--from-block", 0)) == []
    node.phish().grow(70)

    alerts = alerts_in(follow("--from-block", 0))

    assert {alert["unmapped"]["replay"] for alert in alerts} == {False}
    assert alerts_in(follow("--from-block", 0)) == []


@pytest.mark.slow
def test_it_goes_on_from_a_scans_state_and_explain_reads_its_own(node, txhound, follow):
    node.phish()
    expected = alerts_in(txhound("scan", "--from-block", 0))
    txhound("scan", "--from-block", 0, "--to-block", 1, "--save-state", "state.npz")

    alerts = alerts_in(follow("--state", "state.npz"))

    assert [a["finding_info"] for a in alerts] == [a["finding_info"] for a in expected]
    suspect = alerts[0]["resources"][0]["uid"]
    assert "alerted" in txhound("explain", suspect, "--state", "state.npz").out


@pytest.mark.slow
def test_blocks_are_skipped_only_on_request_and_with_an_alert(node, follow):
    node.grow(3) and follow()
    node.grow(10)

    refused = follow("--from-block", 9)
    (gap,) = alerts_in(follow("--from-block", 9, "--allow-gap"))

    assert (refused.code, "would skip 6 blocks" in refused.err) == (2, True)
    assert gap["finding_info"]["title"].startswith("Blocks 3 to 8 of Ethereum")
    assert alerts_in(follow("--from-block", 9, "--allow-gap")) == []


@pytest.mark.slow
def test_too_deep_a_reorg_stops_it_each_time_with_the_limit(node, follow, monkeypatch):
    monkeypatch.setenv("TXHOUND_UNDO_BLOCKS", "3")
    node.grow(9) and follow("--from-block", 0)
    node.orphan(4).grow(5)

    for ending in (follow(), follow()):
        assert (ending.code, "deeper than the limit of 3 blocks" in ending.err) == (2, True)


@pytest.mark.slow
def test_a_recording_survives_a_cut_off_line_and_a_reorg_between_runs(node, follow, tmp_path):
    path = tmp_path / "blocks.jsonl"
    node.grow(5) and follow("--from-block", 0, "--record", path)
    path.write_bytes(path.read_bytes() + path.read_bytes()[:99])
    cut = read_history([path])
    assert (cut.records, cut.skipped, cut.chain) == (chain_of(node), 1, ETHEREUM)

    node.orphan(2).grow(3, "another") and follow("--record", path)

    assert (read_history([path]).records, read_history([path]).skipped) == (chain_of(node), 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["scan"], "give a PATH, or a node and a range"),
        (["scan", "mine.csv", "--traces"], "go with no PATH"),
        (["scan", "--from-block", 2, "--to-block", 9], "whose head is block 4"),
        (["scan", "--from-block", 3, "--to-block", 2], "is after --to-block"),
        (["scan", "--from-block", 0, "--chain", "bsc"], "where bsc needs 56"),
        (["follow", "--node", f"wss://127.0.0.1/{KEY}"], "must be http://HOST"),
        (["follow", "--confirmations", "-1"], "a number of blocks, or finalized"),
        (["follow", "--to-block", 2], "say where to begin"),
        (["follow", "--kafka", "--alerts", "out"], "add --no-kafka"),
        (["follow", "--record", "mine.csv"], "something other than a recording"),
        (["follow", "--state", "mine.csv"], "is not a saved state"),
        (["follow", "--state", "taken"], "another follow"),
    ],
)
def test_a_mistake_is_named_and_harms_no_file(node, txhound, tmp_path, arguments, cause):
    node.grow(5)
    (tmp_path / "mine.csv").write_text("a,b")

    with FileLock(tmp_path / "taken.lock"):
        code, out, err = txhound(*arguments)

    assert (code, out, cause in err, KEY in err) == (2, "", True, False), err
    assert (tmp_path / "mine.csv").read_text() == "a,b"


def test_a_scan_that_cannot_get_a_block_fails_and_writes_nothing(node, txhound, tmp_path):
    node.grow(5).faults["eth_getBlockReceipts"] = failing(4444, "pruned history unavailable")

    code, _, err = txhound("scan", "--from-block", 0, "--scores", "scores.csv")

    assert (code, "pruned" in err, (tmp_path / "scores.csv").exists()) == (2, True, False)


def test_a_replay_of_a_node_resumes_and_follow_goes_on_from_it(
    node, kafka, txhound, follow, tmp_path
):
    stack = Stack(tmp_path, kafka)
    config = "--config", stack.config
    node.grow(10)
    for last in (3, 6):
        assert txhound("replay", "--from-block", 0, "--to-block", last, *config).code == 0

    assert follow(*config).code == 0

    assert ChainBatch.joined([entry.records for entry in entries_of(stack)]) == chain_of(node)


def test_hashes_come_back_from_far_up_the_topic_and_expired_ones_are_not_guessed(
    node, kafka, follow, tmp_path
):
    stack = Stack(tmp_path, kafka)
    config = "--config", stack.config
    for _ in range(12):
        node.grow(1).mine() and follow(*config)
    node.orphan(20).grow(21, "another")
    assert follow(*config).code == 0
    entries = entries_of(stack)
    assert [entry.block for entry in entries if isinstance(entry, Revert)] == [3]
    assert isinstance(entries[-1], RawBlocks)

    admin, everything = AdminClient(client_config(stack.settings)), len(entries)
    expiry = TopicPartition(Topic.RAW.of(stack.settings.stream), 0, everything)
    for future in admin.delete_records([expiry]).values():
        future.result()

    assert "have expired" in follow(*config).err


@pytest.mark.slow
def test_it_waits_out_an_outage_unhealthy_and_leaves_a_node_that_stands_still(
    node, spare, kafka, tmp_path, monkeypatch
):
    monkeypatch.setenv("TXHOUND_NODE", f"{node.url},{spare.url}")
    node.grow(3), spare.grow(3)
    with Stack(tmp_path, kafka, stall_seconds=0.5, node_attempts=1) as stack:
        stack.launch("follow", "follow", "--from-block", 0)
        stack.wait(
            lambda: "no node has a block after 2" in stack.get("follow", "/health")[1], "a stall"
        )

        node.on_request = spare.on_request = lambda _: Http(402, KEY.encode())
        stack.wait(lambda: "out of credit" in stack.get("follow", "/health")[1], "the outage")
        spare.grow(4)
        node.on_request = spare.on_request = lambda _: None
        stack.wait(lambda: entries_of(stack)[-1].header.last_block == 6, "the spare's blocks")

        metrics = stack.get("follow", "/metrics")[1]
        assert stack.stop("follow") == 0
    assert f'txhound_node_failures_total{{node="{node.origin}"}}' in metrics
    assert KEY not in metrics + stack.log("follow")
