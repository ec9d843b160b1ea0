"""What is on disk: when it is made, how it is saved, and what the disk limit does to it."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import DAY, a_chain, address, blocks_of, through
from tests.library.rules.test_approval_drain import approved, take
from tests.library.rules.test_long_memory import a_paid_chain, baited, idle
from tests.library.rules.test_poisoning import FAKE, VICTIM
from tests.library.tokens import tokens
from tests.library.wallets import running as wallets
from tests.pipelines import a_pipeline, eager, findings_of, records_of, save, tiny_caches
from txhound.analysis.explain import explain
from txhound.chain.networks import ETHEREUM
from txhound.state.checkpoints import Checkpointer
from txhound.state.database import Database
from txhound.state.keyspace import RecordCodec
from txhound.state.map import UndoableMap
from txhound.state.snapshots import read_snapshot
from txhound.state.storage import Storage


def a_busy_history():
    """Has work for the wallets, the tokens, the rules' log and maps, and the alerter."""
    chain = tokens.a_launch(approved(chain=a_paid_chain()), "sibling", buyers=2)
    for victim in range(5):
        chain.later(600).pay(f"victim {victim}", "thief", 1 + victim)
    chain = tokens.a_rug_pull(baited(idle(chain, 2, blocks=2)), "rug")
    return baited(take(chain)).later().pay(VICTIM, FAKE, 2).records()


RECORDS = a_busy_history()


def state_of(pipeline):
    stages = pipeline.features.wallets, pipeline.features.tokens
    counts = [stage.tracked for stage in (*stages, pipeline.features.rules.origins)]
    return counts, wallets.state_of(stages[0]), tokens.state_of(stages[1])


def contents(findings):
    return [(it.uid, it.severity, it.signals) for it in findings if it.cause.name != "RESTATED"]


@pytest.fixture(scope="module")
def a_stage(bundle):
    eager_bundle = tokens.eager_for_tokens(eager(bundle))
    return lambda **limits: a_pipeline(eager_bundle, undo_blocks=4, gather_seconds=0, **limits)


@pytest.fixture(scope="module")
def expected(a_stage):
    pipeline = a_stage()
    findings = findings_of(pipeline, RECORDS)
    detectors = {name for finding in findings for name in finding.detectors}
    assert detectors >= {"wallet-model", "contract-model", "address-poisoning", "approval-drain"}
    return findings, state_of(pipeline)


@pytest.mark.slow
@settings(max_examples=8)
@given(
    st.sampled_from(blocks_of(RECORDS)[4:-3]),
    st.lists(st.sampled_from([1, 2, 3, 1000]), min_size=2, max_size=2),
    st.integers(1, 9),
    st.integers(0, 3),
)
def test_a_checkpoint_is_of_its_moment_and_restores_and_rolls_back_at_any_cache_size(
    a_stage, expected, tmp_path_factory, block, sizes, rows, undone
):
    path = tmp_path_factory.mktemp("state") / "scan.npz"
    first, second = (a_stage(**tiny_caches(size)) for size in sizes)
    saver = Checkpointer(path, ETHEREUM, first)
    for batch in through(RECORDS, block).split(4 * rows):
        findings_of(first, batch, rows)
        saver.begin({})()
    finish = saver.begin({})
    # The stage goes on while the checkpoint is made, and after it.
    findings_of(first, RECORDS.between(block + 1, block + 2), rows)
    finish()
    findings_of(first, RECORDS.after(block + 2), rows)
    assert state_of(first) == expected[1]
    saver.close()

    restorer = Checkpointer(path, ETHEREUM, second)
    restorer.restore(check=lambda _: None)
    second.rollback(block - undone)
    later = second.process(RECORDS.after(block - undone)).findings

    assert contents(later) == contents(it for it in expected[0] if it.block_number > block - undone)
    assert state_of(second) == expected[1]
    restorer.close()


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_restart_from_a_snapshot_file_after_every_few_blocks_changes_nothing(
    a_stage, expected, tmp_path, size
):
    pipeline, findings = a_stage(**tiny_caches(size)), []
    for batch in RECORDS.split(10 + size):
        findings += findings_of(pipeline, batch, rows=size)
        snapshot = read_snapshot(save(pipeline, tmp_path / "state.npz"))
        snapshot.restore_into(pipeline := a_stage(**tiny_caches(size)))

    assert (findings, state_of(pipeline)) == expected


def test_a_history_that_fits_in_memory_creates_no_file(a_stage, tmp_path):
    roomy, cramped = a_stage(temp_dir=tmp_path), a_stage(temp_dir=tmp_path, max_addresses=3)

    findings_of(roomy, RECORDS, rows=20)
    assert list(tmp_path.iterdir()) == []

    findings_of(cramped, RECORDS, rows=20)
    assert len(list(tmp_path.iterdir())) == 1
    cramped.features.storage.database.close()
    assert list(tmp_path.iterdir()) == []


def test_freed_memory_is_returned_as_writes_add_up_and_at_each_checkpoint(tmp_path, monkeypatch):
    trims = []
    monkeypatch.setattr("ctypes.CDLL", lambda _: SimpleNamespace(malloc_trim=trims.append))
    monkeypatch.setattr("txhound.state.database._TRIM_EVERY_BYTES", 10_000)
    database = Database(8, tmp_path)

    for key in range(25):
        database.write([(bytes([key]), bytes(1000))])
    assert len(trims) == 2

    database.save_checkpoint(tmp_path / "checkpoint")
    database.close()
    assert len(trims) == 3


def a_long_history(days=40, payments=50):
    chain = a_chain(block=0)
    for day in range(days):
        chain.later(DAY)
        for number in range(payments):
            chain.pay(f"payer {day} {number}", f"shop {day} {number}", 1)
    return chain.records()


def flushed_size(database, folder):
    """RocksDB counts only what it has flushed, which a checkpoint makes it do."""
    database.save_checkpoint(folder)
    return database.size_bytes


@pytest.mark.slow
def test_the_disk_limit_drops_the_oldest_history_and_says_so(fixed_bundle, tmp_path, caplog):
    pipeline = a_pipeline(fixed_bundle, **tiny_caches(3))
    storage, stage = pipeline.features.storage, pipeline.features.wallets
    findings_of(pipeline, a_long_history(), rows=500)
    before = flushed_size(storage.database, tmp_path / "checkpoint")
    assert not any(usage.is_cut_short for usage in pipeline.usage().values())

    storage.limit_bytes = before // 2
    for _ in range(20):
        storage.tidy()
        for thread in storage.database._compactions:
            thread.join()

    assert before // 4 < storage.database.size_bytes <= before // 2
    kept = records_of(stage)
    assert stage.tracked == len(kept) == 100 * (41 - storage.cut_before)
    assert kept["last_block"].min() == storage.cut_before > 20
    usage = pipeline.usage()
    assert usage["features"].is_cut_short
    assert usage["rules.address-poisoning.ledger"].is_cut_short
    assert usage["features"].reach_seconds == (40 - storage.cut_before) * DAY
    assert not usage["rules.exposure.quota"].is_cut_short
    assert "raise state_gigabytes" in caplog.text
    assert "The disk limit has dropped" in explain(pipeline, address("shop 0 0")).summary


@pytest.mark.slow
@pytest.mark.parametrize(("gigabytes", "warns"), [("0.0001", True), ("1", False)])
def test_a_scan_warns_if_the_disk_limit_cut_its_memory_short(
    txhound, tmp_path, monkeypatch, gigabytes, warns
):
    history, state = tmp_path / "transactions.csv", tmp_path / "state.npz"
    lines = ["block_number,block_timestamp,from_address,to_address,value"]
    for row in a_long_history().transactions.to_pylist():
        ends = f"0x{row['from_address'].hex()},0x{row['to_address'].hex()}"
        lines.append(f"{row['block_number']},{row['block_timestamp']},{ends},{10**18}")
    history.write_text("\n".join(lines))
    scan = "scan", history, "--max-addresses", 3, "--batch-size", 200
    assert txhound(*scan, "--to-block", 30, "--save-state", state).code == 0
    monkeypatch.setenv("TXHOUND_STATE_GIGABYTES", gigabytes)

    ending = txhound(*scan, "--state", state)

    assert ending.code == 0
    assert ("WARNING: the disk limit cut the memory short" in ending.err) == warns


@pytest.mark.parametrize(("swept_from_bytes", "days_left"), [(0, range(10, 15)), (10**9, [100])])
def test_expired_entries_are_dropped_once_the_database_is_large(
    monkeypatch, swept_from_bytes, days_left
):
    monkeypatch.setattr("txhound.state.storage._MIN_SWEPT_BYTES", swept_from_bytes)
    storage = Storage()
    days = UndoableMap(storage, "days", str, int, capacity=1, limit=None, keep_seconds=10 * DAY)
    for day in range(1, 101):
        storage.clock.advance(np.array([day]), np.array([day * DAY]))
        days.put(str(day), day, day)
        storage.tidy()

    left = sorted(day for _, day in days.items())

    assert len(days) == len(left) in days_left
    assert left == list(range(101 - len(left), 101))


def test_records_on_disk_are_converted_when_their_layout_gains_a_field():
    fields = [("last_block", "i8"), ("block", "i8"), ("count", "i4"), ("unused", "i4")]
    old, new = np.dtype(fields), np.dtype([fields[0], ("added", "f8"), *fields[1:]])
    before, after, records = Storage(), Storage(), np.array([(5, 5, 7, 0), (6, 6, 0, 0)], old)
    codec = RecordCodec(before.keyspace("records"), old)
    singles, lists = codec.encode(records), codec.encode_lists(records, np.array([2]))

    codec = RecordCodec(after.keyspace("records"), new)
    after.restore(before.checkpoint())

    converted = [(5, 0, 5, 7, 0), (6, 0, 6, 0, 0)]
    newer = codec.encode(np.array([(7, 1.5, 7, 1, 1)], new))
    assert codec.decode(singles + newer).tolist() == [*converted, (7, 1.5, 7, 1, 1)]
    assert [part.tolist() for part in codec.decode_lists(lists)] == [converted, [2]]
