"""What services do when their state is lost, damaged, out of room, or from a release."""

import json
import shutil
import signal

import numpy as np
import pytest

from tests import ROOT
from tests.chains import a_phishing_chain
from tests.library.sources.nodes.fake_node import FakeNode
from tests.library.wallets.running import state_of
from tests.pipelines import a_pipeline, findings_of, tiny_caches
from tests.services.kafka.conftest import scanned
from tests.services.kafka.stack import PIPELINE, Stack, without_clock
from tests.services.state.conftest import flip, folder_of, run_workers
from txhound.alerts.ocsf import replay_alert
from txhound.models.bundle import load_bundle
from txhound.state.snapshots import read_snapshot
from txhound_services.kafka.topics import Topic

pytestmark = pytest.mark.slow

# After the signal no file can grow past a size that leaves room only for the log's last line.
SERVE_UNTIL_FULL = """
import os, resource, signal
from txhound_services.cli import app

def fill(*_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (os.fstat(2).st_size + 2000,) * 2)

signal.signal(signal.SIGUSR1, fill)
app.main()
"""


def test_another_machine_takes_over_from_a_backup_after_the_topics_start_has_expired(
    stack, state, txhound, bundle, history, halves, tmp_path
):
    second, third = halves[1].split(halves[1].rows * 2 // 3)
    stack.start(*PIPELINE)
    stack.send(halves[0], rows=150)
    stack.drain()
    assert state("backup", tmp_path / "backups").code == 0
    saved = {topic: len(stack.messages(topic)) for topic in (Topic.RAW, Topic.SCORES)}
    stack.send(second, rows=150)
    stack.drain()
    for name in PIPELINE:
        stack.kill(name)
    for topic, offset in saved.items():
        stack.expire(topic, 0, before=offset)
    elsewhere = tmp_path / "elsewhere"
    stack.config.write_text(
        stack.config.read_text().replace(str(stack.settings.state_dir), str(elsewhere))
    )
    stack.settings = stack.settings.model_copy(update={"state_dir": elsewhere})
    stack.start("features")
    status, cause = stack.wait_for_exit("features")
    assert (status, "deleted by retention" in cause) == (2, True)

    ending = state("restore", tmp_path / "backups")
    assert ending.code == 0, ending.err
    stack.start(*PIPELINE)
    stack.send(third, rows=150)
    stack.drain()

    assert stack.delivered() == list(scanned(bundle, history).values())


@pytest.mark.parametrize("damage", ["flipped", "file deleted", "folder deleted"])
def test_a_damaged_store_stops_the_service_with_nothing_committed_and_a_restore_mends_it(
    stack, state, bundle, history, halves, tmp_path, damage
):
    run_workers(stack, halves[0])
    state("backup", tmp_path / "backups")
    databases = folder_of(stack) / "features.npz.d"
    table = max(databases.rglob("*.sst"), key=lambda path: path.stat().st_size)
    match damage:
        case "flipped":
            flip(table)
        case "file deleted":
            table.unlink()
        case "folder deleted":
            shutil.rmtree(databases)
    saved, offset = (folder_of(stack) / "features.npz").read_bytes(), len(stack.messages(Topic.RAW))
    stack.send(halves[1], rows=10**6)

    stack.start("features")
    status, cause = stack.wait_for_exit("features")
    checked = state("check")

    assert (status, checked.code) == (2, 2)
    for text in (cause, checked.err):
        assert str(folder_of(stack) / "features.npz") in text
        assert ("damaged state" in text, "txhound state restore" in text) == (True, True)
    assert stack.committed("features", Topic.RAW) in (None, offset)
    assert (folder_of(stack) / "features.npz").read_bytes() == saved
    ending = state("restore", tmp_path / "backups", "--force")
    assert ending.code == 0, ending.err
    run_workers(stack)
    assert stack.delivered() == list(scanned(bundle, history).values())


def test_a_full_disk_stops_the_service_with_nothing_committed_and_loses_nothing(
    kafka, bundle, history, halves, tmp_path
):
    with Stack(tmp_path, kafka, **tiny_caches(3)) as stack:
        stack.send(halves[0])
        stack.launch("features", "serve", "features", program=["-c", SERVE_UNTIL_FULL])
        stack.drain(["features"])
        committed = stack.committed("features", Topic.RAW)
        stack.processes["features"].send_signal(signal.SIGUSR1)
        stack.send(halves[1])

        status, cause = stack.wait_for_exit("features")

        assert (status, "the disk is full" in cause) == (2, True), cause
        assert stack.committed("features", Topic.RAW) == committed
        stack.start(*PIPELINE)
        stack.drain()
        assert stack.delivered() == list(scanned(bundle, history).values())
        assert [stack.stop(name) for name in PIPELINE] == [0] * 3
    assert list(stack.settings.state_dir.rglob("working-*")) == []


def test_old_checkpoints_and_dead_working_copies_go_and_a_clean_stop_leaves_no_working_copy(
    stack, history
):
    databases = folder_of(stack) / "features.npz.d"
    for dead in ("working-of-a-killed-process/txhound-state-x", "checkpoint-unfinished.tmp"):
        (databases / dead).mkdir(parents=True)
    stack.start("features")

    for batch in history.split(history.rows // 4):
        stack.send(batch)
        stack.drain(["features"])
        assert len(list(databases.glob("working-*"))) == 1

    assert stack.stop("features") == 0
    assert list(stack.settings.state_dir.rglob("working-*")) == []
    assert len(list(databases.glob("checkpoint-*"))) == 2


def _comparable(alerts):
    """The signal that the release made has no worth in dollars, and keeps its own wording."""
    blank = dict.fromkeys(["value_usd", "message", "desc", "reasons"])
    return json.loads(json.dumps(alerts), object_hook=lambda it: it | blank)


def test_services_go_on_from_a_releases_snapshots_and_move_them_to_disk(stack, state):
    """The released services had read `a_phishing_chain`, and alerted on it with their bundle."""
    bundle = load_bundle(model := ROOT / "tests/released/bundle_v2")
    (folder := folder_of(stack)).mkdir(parents=True)
    for name, topic in (("features.npz", Topic.RAW), ("alerter.npz", Topic.SCORES)):
        with np.load(ROOT / "tests/released/services_v4" / name) as released:
            position = {"next_offset": 0, "topic_identity": stack.topics[topic].identity}
            np.savez(folder / name, **{**released, **position})
    earlier, reference = a_phishing_chain(), a_pipeline(bundle, gather_seconds=0)
    findings_of(reference, earlier.records())
    chain = a_phishing_chain(suspect="later", block=earlier.block + 1, time=earlier.time)
    for victim in range(40):
        chain.later(600).pay(f"victim {victim}", "thief", 2.3)
    expected = findings_of(reference, later := chain.records())

    for half in later.split(later.rows // 2):
        run_workers(stack, half, gather_seconds=0, model=model)

    read_snapshot(folder).restore_into(restored := a_pipeline(bundle))
    assert state_of(restored.features.wallets) == state_of(reference.features.wallets)
    assert expected
    wanted = [without_clock(replay_alert(finding)) for finding in expected]
    assert _comparable(stack.delivered()) == _comparable(wanted)
    assert all(read_snapshot(path).databases for path in folder.glob("*.npz"))
    assert f"block {later.last_block}," in state("check").out


def test_a_follow_with_no_kafka_goes_on_from_a_backup(state, stack, txhound, tmp_path):
    def follow():
        options = "--no-kafka", "--node", node.url, "--from-block", 0, "--to-block", node.head
        ending = txhound("follow", *options, "--config", stack.config)
        assert ending.code == 0, ending.err
        return [without_clock(json.loads(line)) for line in ending.out.splitlines()]

    with FakeNode() as node:
        node.phish()
        assert follow()
        assert list(stack.settings.state_dir.rglob("working-*")) == []
        state("backup", tmp_path / "backups")
        shutil.rmtree(stack.settings.state_dir)

        assert "follow-ethereum.npz: block" in state("restore", tmp_path / "backups").out
        node.grow(2)
        assert follow() == []
