"""`txhound state`, as an operator types it."""

import hashlib
import json
import random
import shutil
import sqlite3
import threading
from contextlib import closing

import fsspec
import numpy as np
import pytest

from tests import ROOT
from tests.pipelines import changed
from tests.services.state.conftest import contents, flip, folder_of, run_workers
from txhound.chain.networks import ETHEREUM
from txhound.models.store import BundleStore
from txhound.state import backups
from txhound.state.checkpoints import Checkpointer
from txhound.state.database import Database
from txhound.state.snapshots import read_snapshot
from txhound.state.storage import Storage
from txhound.state.store import StoreGroup
from txhound_services.forwarder.service import SentFindings
from txhound_services.kafka.topics import Topic

RELEASED = ROOT / "tests/released"


class Counter(StoreGroup):
    """Stands in for a service. Its offset is the number of keys in its database."""

    def __init__(self, stack):
        self.storages, self.path = {"features": Storage()}, folder_of(stack) / "features.npz"
        super().__init__({"storage": self.storages["features"]})
        self._checkpointer = Checkpointer(self.path, ETHEREUM, self)
        snapshot = self._checkpointer.restore(lambda _: None)
        self._offset = int(snapshot.state["next_offset"]) if snapshot else 0

    def save(self, value=b"value"):
        self.storages["features"].database.write([(self._offset.to_bytes(4), value)])
        self._offset += 1
        self._checkpointer.begin({"next_offset": np.array(self._offset)})()
        return self

    def close(self):
        self._checkpointer.close()


def values_in(stack):
    snapshot = read_snapshot(folder_of(stack) / "features.npz")
    with closing(Database(8)) as database:
        snapshot.open_database("features", database)
        values = [value for _, value in database.scan(b"", b"", 10**6)]
    assert len(values) == snapshot.state["next_offset"]
    return values


def lose_state(stack):
    shutil.rmtree(stack.settings.state_dir)


def manifests_in(folder):
    return sorted(folder.glob("*/ethereum/*.json"))


def files_of(manifest):
    return json.loads(manifest.read_text())["backup"]["files"]


def copy_of(manifest, ending):
    file = [file for name, file in files_of(manifest).items() if name.endswith(ending)][-1]
    return manifest.parent / "files" / file["sha256"]


@pytest.fixture
def safe(tmp_path):
    return tmp_path / "backups"


@pytest.mark.slow
def test_a_backup_holds_all_that_a_takeover_needs_and_says_where_it_stands(
    stack, state, history, bundle, tmp_path
):
    url, folder = f"memory://{tmp_path.name}", folder_of(stack)
    run_workers(stack, history)
    BundleStore(stack.settings).keep(changed(bundle, version="of-another-stream"))
    SentFindings(folder / "forwarder.pager.sqlite").add({"finding": 7})
    shutil.copy(RELEASED / "labels_v1/labels.sqlite", folder.parent)
    local = state("check")

    name = state("backup", url).out.strip()
    lose_state(stack)
    endings = [local, state("check", url), state("restore", url), state("check")]

    fsspec.filesystem("memory").rm(url, recursive=True)
    offset = len(stack.messages(Topic.RAW))
    for ending in endings:
        assert ending.code == 0, ending.err
        assert f"features.npz: block {history.last_block}, offset {offset}, reaches" in ending.out
        assert f"alerter.npz: block {history.last_block}, " in ending.out
        assert ending.out.count(" days\n") == 2
    assert f"labels: restored the backup {name}" in endings[2].out
    assert [it.name for it in stack.settings.state_dir.glob("_bundles/*")] == [
        bundle.manifest.version
    ]
    assert SentFindings(folder / "forwarder.pager.sqlite").was_sent_before("finding", 7)
    assert (folder.parent / "labels.sqlite").exists()


@pytest.mark.slow
def test_backups_beside_a_service_that_saves_all_the_time_are_each_of_one_moment(
    stack, state, safe
):
    service, stopping = Counter(stack).save(), threading.Event()

    def keep_saving():
        while not stopping.wait(0.01):
            service.save()

    (thread := threading.Thread(target=keep_saving)).start()
    try:
        endings = [state("backup", safe) for _ in range(3)]
    finally:
        stopping.set()
        thread.join()
    service.close()

    for ending in endings:
        assert state("restore", safe, "--force", "--name", ending.out.strip()).code == 0
        assert f"offset {len(values_in(stack))}," in ending.err


def test_a_file_is_read_and_sent_once_and_pruned_when_no_backup_needs_it(
    stack, state, safe, monkeypatch
):
    service, read, described = Counter(stack), [], backups._described
    monkeypatch.setattr(backups, "_described", lambda *it: read.append(it[0]) or described(*it))
    names = []
    for _ in range(3):
        service.save()
        names.append(state("backup", safe, "--keep", 2).out.strip())
    service.close()

    kept = manifests_in(safe)
    assert sum(path.suffix == ".sst" for path in read) == 3
    assert [manifest.stem for manifest in kept] == names[1:]
    assert {path.name for path in safe.glob("*/*/files/*")} == {
        file["sha256"] for manifest in kept for file in files_of(manifest).values()
    }
    assert state("check", safe, "--name", names[1]).code == 0


def test_a_name_that_recurs_after_a_restore_is_not_taken_for_the_old_file(stack, state, safe):
    Counter(stack).save(b"first").close()
    first, names = state("backup", safe).out.strip(), []
    for value in (b"one", b"two"):
        assert state("restore", safe, "--force", "--name", first).code == 0
        Counter(stack).save(value).close()
        names.append(state("backup", safe).out.strip())

    tables = [
        [name.rpartition("/")[2] for name in files_of(manifest) if name.endswith(".sst")]
        for manifest in manifests_in(safe)
    ]
    assert tables[1] == tables[2]
    for name, value in zip(names, (b"one", b"two"), strict=True):
        state("restore", safe, "--force", "--name", name)
        assert values_in(stack) == [b"first", value]


def test_restore_refuses_state_that_is_in_use_and_only_moves_other_state_aside(stack, state, safe):
    service = Counter(stack).save()
    state("backup", safe)
    in_use = state("restore", safe, "--force")
    service.save().close()
    before = contents(folder_of(stack))

    unforced = state("restore", safe)
    assert contents(folder_of(stack)) == before
    forced = state("restore", safe, "--force")

    assert (in_use.code, unforced.code, forced.code) == (2, 2, 0)
    assert "a running service uses this state" in in_use.err
    assert "give --force" in unforced.err
    (aside,) = stack.settings.state_dir.glob("_replaced/*")
    assert str(aside) in forced.err
    assert contents(aside / stack.settings.stream / "ethereum") == before
    assert len(values_in(stack)) == 1


@pytest.mark.parametrize("local", ["later", "empty", "damaged"])
def test_restore_keeps_the_record_of_forwarded_findings_only_if_it_is_later(
    stack, state, safe, local
):
    path = folder_of(stack) / "forwarder.pager.sqlite"
    SentFindings(path).add({"early": 1})
    state("backup", safe)
    SentFindings(path).add({"late": 2})
    if local == "empty":
        path.unlink()
        SentFindings(path)
    if local == "damaged":
        flip(path)
        assert f"{path}: damaged state" in state("check").err

    assert state("restore", safe, "--force").code == 0

    sent = [SentFindings(path).was_sent_before(uid, 9) for uid in ("early", "late")]
    assert sent == [True, local == "later"]


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["flipped", "missing", "manifest cut", "manifest edited"])
def test_a_damaged_backup_fails_its_check_and_restore_takes_the_one_before(
    stack, state, safe, damage
):
    for _ in range(2):
        Counter(stack).save().close()
        name = state("backup", safe).out.strip()
    manifest = manifests_in(safe)[-1]
    broken, text = (
        manifest if "manifest" in damage else copy_of(manifest, ".sst"),
        manifest.read_text(),
    )
    match damage:
        case "flipped":
            flip(broken)
        case "missing":
            broken.unlink()
        case "manifest cut":
            manifest.write_text(text[:99])
        case "manifest edited":
            manifest.write_text(text.replace('"offset":2', '"offset":3'))

    checked, named = state("check", safe), state("restore", safe, "--force", "--name", name)
    assert len(values_in(stack)) == 2
    latest = state("restore", safe, "--force")

    assert (checked.code, named.code, latest.code) == (2, 2, 0)
    assert all(f"{broken}: damaged backup" in it.err for it in (checked, named, latest))
    assert len(values_in(stack)) == 1


def test_a_file_that_was_deleted_from_the_backups_is_sent_again(stack, state, safe):
    Counter(stack).save().close()
    state("backup", safe)
    copy_of(manifests_in(safe)[0], ".sst").unlink()

    state("backup", safe)

    assert state("check", safe).code == 0


def test_damaged_state_takes_no_backups_place_and_stops_no_other_part(stack, state, safe):
    Counter(stack).save().close()
    state("backup", safe)
    before = manifests_in(safe)
    Counter(stack).save().close()
    flip(max(folder_of(stack).rglob("*.sst"), key=lambda path: path.name))
    shutil.copy(RELEASED / "labels_v1/labels.sqlite", folder_of(stack).parent)

    ending = state("backup", safe, "--keep", 1)

    assert (ending.code, "damaged state" in ending.err) == (2, True)
    assert manifests_in(safe) == before
    assert "labels: the backup" in state("check", safe).out


def test_check_reads_every_block_of_a_file_and_takes_deletions_for_no_damage(stack, state):
    service = Counter(stack).save(random.Random(0).randbytes(100_000))
    service.storages["features"].database.delete_prefix(b"\0")
    service._checkpointer.begin({})()
    service.close()
    assert state("check").code == 0
    flip(table := max(folder_of(stack).rglob("*.sst"), key=lambda path: path.stat().st_size))

    ending = state("check")

    assert (ending.code, f"{table.name}: damaged state: a checksum" in ending.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "../outside.npz",
        "/outside.npz",
        "ethereum/../../outside.npz",
        "ethereum/features.npz.d/../x",
        "_bundles/../x",
        "bsc/features.npz",
        "ethereum/\x1b[2J.npz",
        "ethereum/features.npz\n",
    ],
)
def test_a_manifest_can_name_only_files_of_its_own_part(stack, state, safe, name):
    Counter(stack).save().close()
    state("backup", safe)
    (manifest,) = manifests_in(safe)
    backup = json.loads(manifest.read_text())["backup"]
    backup["files"][name] = backup["files"]["ethereum/features.npz"]
    digest = hashlib.sha256(json.dumps(backup).encode()).hexdigest()
    manifest.write_text(json.dumps({"format_version": 1, "sha256": digest, "backup": backup}))
    lose_state(stack)
    before = contents(stack.folder)

    ending = state("restore", safe)

    assert (ending.code, "is not a file of the state" in ending.err) == (2, True)
    assert "\x1b" not in ending.err
    assert contents(stack.folder) == before


def test_a_backup_of_a_newer_format_is_neither_passed_over_nor_pruned(stack, state, safe):
    Counter(stack).save().close()
    state("backup", safe)
    (manifests_in(safe)[0].parent / "99990101T000000.000Z.json").write_text('{"format_version":2}')

    for ending in (state("restore", safe, "--force"), state("backup", safe, "--keep", 1)):
        assert (ending.code, "upgrade txhound" in ending.err) == (2, True)


def test_nothing_to_work_on_is_an_error(stack, state, safe):
    endings = [state("backup", safe), state("check"), state("restore", safe), state("check", safe)]
    Counter(stack).save().close()
    state("backup", safe)
    endings += [
        state("backup", safe, "--chain", "bsc"),
        state("restore", safe, "--chain", "bsc"),
        state("check", safe, "--name", "../other"),
    ]

    assert [(it.code, "there is no " in it.err) for it in endings] == [(2, True)] * 7


def test_no_error_shows_a_urls_secrets(stack, state, monkeypatch):
    def refuse(self, path, **_):
        raise PermissionError(f"denied: {path}")

    Counter(stack).save().close()
    monkeypatch.setattr(type(fsspec.filesystem("memory")), "ls", refuse)

    for command in ("backup", "restore", "check"):
        ending = state(command, "memory://operator:hunter2@bucket/state?token=sesame")
        assert (ending.code, "memory://bucket/state: PermissionError" in ending.err) == (2, True)
        assert not any(secret in ending.err for secret in ("hunter2", "sesame"))


def test_released_snapshots_are_checked_backed_up_and_restored_as_they_are(stack, state, safe):
    (folder := folder_of(stack)).mkdir(parents=True)
    for name in ("features.npz", "alerter.npz"):
        shutil.copy(RELEASED / "models_v1" / name, folder)
    for end in ("", ".log"):
        shutil.copy(
            RELEASED / f"follow_v1/state.npz{end}", folder.parent / f"follow-ethereum.npz{end}"
        )
    before = contents(folder)

    assert "follow-ethereum.npz: block 15, offset 3, an older format" in state("check").out
    state("backup", safe)
    lose_state(stack)
    state("restore", safe)

    assert contents(folder) == before
    assert logged(folder.parent / "follow-ethereum.npz.log") == logged(
        shutil.copy(RELEASED / "follow_v1/state.npz.log", stack.folder)
    )
    flip(folder / "alerter.npz")
    ending = state("check")
    assert (ending.code, f"{folder / 'alerter.npz'}: " in ending.err) == (2, True)


def logged(path):
    with closing(sqlite3.connect(path)) as log:
        return log.execute("SELECT * FROM messages").fetchall()
