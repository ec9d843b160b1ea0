"""`follow` on anvil, a real EVM node, through reorgs and kills."""

import json
import re

import numpy as np

from tests.library.sources.nodes.test_anvil import final_chain
from tests.ocsf_schema import validate_ocsf
from tests.pipelines import a_pipeline, records_of
from tests.services.graph.graphs import Graph, hex_of
from tests.services.kafka.stack import PIPELINE, Stack
from txhound.chain.addresses import to_hex
from txhound.chain.columns import addresses_of
from txhound.chain.networks import ETHEREUM
from txhound.chain.records import ChainBatch
from txhound.state.snapshots import read_snapshot
from txhound_services.kafka.raw import RawBlocks, RawReader
from txhound_services.kafka.topics import Topic


def by_address(wallets):
    return wallets[np.argsort([to_hex(address) for address in addresses_of(wallets)])]


def assert_state_is_of_the_final_chain(path, anvil, bundle):
    followed, clean = a_pipeline(bundle), a_pipeline(bundle)
    read_snapshot(path).restore_into(followed)
    clean.process(final_chain(anvil))
    np.testing.assert_array_equal(
        *(by_address(records_of(p.features.wallets)) for p in (followed, clean))
    )
    assert (
        dict(followed.alerter.wallets.items()).keys() == dict(clean.alerter.wallets.items()).keys()
    )


def activities(alerts, suspect):
    about = [alert for alert in alerts if alert["resources"][0]["uid"] == hex_of(suspect)]
    assert len({alert["finding_info"]["uid"] for alert in about}) <= 1
    return [alert["activity_id"] for alert in about]


def wait_until_followed(stack, anvil):
    def followed():
        text = stack.get("follow", "/metrics")[1]
        return re.findall(r"^txhound_followed_block\{.*\} (.+)$", text, re.M) == [f"{anvil.head}.0"]

    stack.wait(followed, "follow to reach the head")


def orphan_one_alert_live_and_one_while_down(stack, anvil, alerts, *options):
    def follow():
        stack.launch("follow", "follow", "--node", anvil.url, "--from-block", 0, *options)

    def wait_for_activity(suspect, activity):
        stack.wait(lambda: activity in activities(alerts(), suspect), f"{activity} on {suspect}")

    anvil.transfer(anvil.deploy_token("alice", 100), "alice", "bob", 5)
    anvil.phish("real thief")
    follow()
    anvil.phish("first ghost")
    wait_for_activity("first ghost", 1)
    anvil.reorg(9)
    wait_for_activity("first ghost", 3)

    anvil.phish("second ghost")
    wait_for_activity("second ghost", 1)
    stack.kill("follow")
    anvil.reorg(9)
    anvil.send("alice", "bob", 7)
    follow()
    wait_for_activity("second ghost", 3)
    wait_until_followed(stack, anvil)
    assert stack.stop("follow") == 0

    seen = [activities(alerts(), name) for name in ("real thief", "first ghost", "second ghost")]
    assert seen == [[1], [1, 3], [1, 3]]
    for alert in alerts():
        validate_ocsf(alert | {"metadata": alert["metadata"] | {"processed_time": 0}})


def test_reorgs_in_process_close_their_alerts_and_leave_the_final_chains_state(
    anvil, kafka, bundle, tmp_path, txhound
):
    file, state, recording = (tmp_path / name for name in ("alerts", "state.npz", "blocks.jsonl"))

    def alerts():
        lines = file.read_text().splitlines(True) if file.exists() else []
        every = [json.loads(line) for line in lines if line.endswith("\n")]
        return list({alert["metadata"]["uid"]: alert for alert in every}.values())

    # With no snapshot before the kill, only the log knows what was printed.
    with Stack(tmp_path, kafka, snapshot_seconds=3600, node_poll_seconds=0.05) as stack:
        options = ["--no-kafka", "--alerts", file, "--state", state, "--record", recording]
        orphan_one_alert_live_and_one_while_down(stack, anvil, alerts, *options)

    assert_state_is_of_the_final_chain(state, anvil, bundle)
    rescan = txhound("scan", recording, "--save-state", tmp_path / "rescan.npz")
    assert "blocks that a reorg orphaned" in rescan.err
    assert len(rescan.out.splitlines()) == 1
    assert_state_is_of_the_final_chain(tmp_path / "rescan.npz", anvil, bundle)


def test_reorgs_through_kafka_close_their_alerts_and_leave_the_final_chains_state_and_graph(
    anvil, kafka, neo4j, bundle, tmp_path
):
    services = [*PIPELINE, "graph"]
    with Stack(tmp_path, kafka, neo4j, node_poll_seconds=0.05) as stack:
        stack.start(*services)
        orphan_one_alert_live_and_one_while_down(stack, anvil, lambda: [*stack.alerts().values()])
        stack.drain(services)

    settings = stack.settings
    assert_state_is_of_the_final_chain(
        settings.state_dir / settings.stream / "ethereum", anvil, bundle
    )
    followed, clean = Graph(settings), Graph(settings.model_copy(update={"stream": "clean-anvil"}))
    clean.store.prepare()
    clean.store.write_blocks(ETHEREUM, final_chain(anvil))
    transfers = [[t | {"stream": None} for t in graph.transfers()] for graph in (followed, clean)]
    open_alerts = followed.query(
        "MATCH (:Alert {stream: $stream, closed: false})-->(a) RETURN a.address AS address"
    )
    followed.close(), clean.close()
    assert transfers[0] == transfers[1] != []
    assert open_alerts == [{"address": hex_of("real thief")}]


def test_kills_during_a_backfill_leave_no_gap_and_no_repeat(anvil, kafka, tmp_path):
    for number in range(20):
        anvil.send(f"payer {number}", "shop", 1)
        anvil.call("anvil_mine", 40)
    with Stack(tmp_path, kafka, node_concurrency=1, node=[anvil.url]) as stack:
        place = Topic.RAW, 0
        for _ in range(3):
            sent = stack.broker.end_offsets([place])
            stack.launch("follow", "follow", "--from-block", 0)
            stack.wait(lambda sent=sent: stack.broker.end_offsets([place]) != sent, "blocks")
            stack.kill("follow")
            anvil.send("alice", "bob", 1)
        assert stack.run("follow", "--to-block", anvil.head).returncode == 0

        reader = RawReader(ETHEREUM)
        entries = [entry for message in stack.messages(Topic.RAW) for entry in reader.read(message)]

    assert all(isinstance(entry, RawBlocks) for entry in entries)
    numbers = [n for e in entries for n in range(e.header.first_block, e.header.last_block + 1)]
    assert numbers == list(range(anvil.head + 1))
    assert ChainBatch.joined([entry.records for entry in entries]) == final_chain(anvil)
    assert (entries[0].header.replay, entries[-1].header.replay) == (True, False)
