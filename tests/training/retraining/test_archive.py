import msgspec
import pyarrow as pa
import pytest

from tests.chains import DAY, a_chain, a_phishing_chain, address, blocks_of
from tests.pipelines import a_pipeline, findings_of
from txhound.chain.events import TRANSFER
from txhound.chain.logs import decode_transfers
from txhound.chain.networks import BSC
from txhound.chain.records import LOGS, ChainBatch
from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.history import read_history
from txhound_services.kafka import raw
from txhound_services.kafka.messages import Message
from txhound_services.kafka.raw import Revert, encode_blocks
from txhound_services.trainer.archiver import ArchiveControl, Archiver
from txhound_training.retraining import archive as archive_module
from txhound_training.retraining.archive import Archive, segments_in
from txhound_training.retraining.data import read_wallet_history

CHAIN = BSC


def archived(folder):
    return read_history([folder]).records


def an_archive(folder, records, rows):
    archive = Archive(folder, CHAIN)
    for batch in records.split(rows):
        archive.add(batch)
    return archive


@pytest.mark.slow
def test_scan_reads_back_the_same_records_and_their_chain(tmp_path, simulation, bundle):
    an_archive(tmp_path, simulation.records, 1500)

    history = read_history([tmp_path])

    assert history.chain == CHAIN
    for table in ("transactions", "logs", "token_transfers"):
        assert getattr(history.records, table) == getattr(simulation.records, table)
    findings = findings_of(a_pipeline(bundle), simulation.records)
    assert findings_of(a_pipeline(bundle), history.records) == findings != []


def test_logs_nfts_and_calls_with_no_path_are_kept_once_each(tmp_path):
    chain = a_chain().pay("a", None, 1, contract_address=address("c"), selector=b"AB")
    base = chain.internal("c", "a", 1).internal("c", "a", 1).records()
    place = {name: base.transactions[name][0].as_py() for name in LOGS.names[:4]}
    word, one = bytes(12) + address("a"), (1).to_bytes(32)
    transfer = place | {"address": address("t"), "topic0": TRANSFER.topic}
    transfer |= {"topic1": word, "topic2": word}
    rows = [
        transfer | {"log_index": 0, "data": b"\xff" * 32},
        transfer | {"log_index": 1, "topic3": one, "data": b""},
        place | {"log_index": 2, "address": address("t"), "data": b"text"},
    ]
    logs = pa.Table.from_pylist(rows, LOGS)
    records = ChainBatch(base.transactions, base.internal_transfers, logs, decode_transfers(logs))

    Archive(tmp_path, CHAIN).add(records)

    read = archived(tmp_path)
    assert (read.transactions, read.logs) == (records.transactions, logs)
    assert read.token_transfers["is_nft"].to_pylist() == [False, True]
    assert read.internal_transfers["value"] == records.internal_transfers["value"]


def a_log():
    """A reorg replaces the orphan's last blocks, each block in several parts."""
    final = a_phishing_chain(victims=9).records()
    orphaned = a_phishing_chain(victims=6, suspect="orphan").records()
    fork = blocks_of(final)[3]

    def parts(records):
        batches = (encode_blocks(CHAIN, b, replay=False, sent_at_ms=0) for b in records.split(2))
        return [part for batch in batches for part in batch]

    sent = [
        *parts(final.between(0, fork)),
        *parts(orphaned.after(fork)),
        (Revert(fork, chain=CHAIN), b""),
        *parts(final.after(fork)),
    ]
    encode = msgspec.json.encode
    return final, [Message(i, encode(header), body) for i, (header, body) in enumerate(sent)]


@pytest.mark.parametrize("commits", [True, False])
def test_orphans_never_reach_the_archive_wherever_it_is_killed(tmp_path, monkeypatch, commits):
    monkeypatch.setattr(raw, "MAX_MESSAGE_BYTES", 3000)
    (final, messages), resume_at = a_log(), 0
    assert len(messages) > 12

    for killed_at in range(1, len(messages) + 1):
        intercom = ArchiveControl()
        archiver = Archiver(Archive(tmp_path, CHAIN), CHAIN, Settings(undo_blocks=2), intercom)
        for message in messages[resume_at:killed_at]:
            archiver.handle(message)
        intercom.wants_all_written.set()
        archiver.tick()
        if commits:
            needed = archiver.oldest_needed()
            resume_at = killed_at if needed is None else needed

    assert archived(tmp_path) == final.between(0, final.last_block - 2)


def test_a_write_that_breaks_off_leaves_nothing_to_read(tmp_path, monkeypatch):
    first, second = a_phishing_chain(victims=4).records().split(2)
    archive, sound = an_archive(tmp_path, first, 10), archive_module.write_records

    def write_and_fail(*arguments):
        sound(*arguments)
        raise OSError("disk full")

    with monkeypatch.context() as patched:
        patched.setattr(archive_module, "write_records", write_and_fail)
        with pytest.raises(OSError, match="disk full"):
            archive.add(second)

    assert archived(tmp_path) == first
    Archive(tmp_path, CHAIN).add(second)
    assert archived(tmp_path).rows == 4


def test_retention_counts_from_the_time_that_the_last_two_segments_reach(tmp_path):
    chain = a_chain()
    for _ in range(5):
        chain.later(DAY).pay("a", "b", 1)

    an_archive(tmp_path, records := chain.records(), 1).prune(retention_days=2)

    assert blocks_of(archived(tmp_path)) == blocks_of(records)[-4:]


@pytest.mark.parametrize(
    ("days", "kept"),
    [([0, 1, 2, 30_000], 4), ([0, 1, -15_000, 2, 3], 5), ([30_000, 0, 1, 20, 21], 2)],
    ids=["late and last", "early", "late and first"],
)
def test_one_absurd_time_neither_wipes_the_archive_nor_stops_its_retention(tmp_path, days, kept):
    archive = Archive(tmp_path, CHAIN)
    for block, day in enumerate(days):
        archive.add(a_chain(block=block, time=1_700_000_000 + day * DAY).pay("a", "b", 1).records())
        archive.prune(retention_days=10)

    assert [s.last_block for s in segments_in(tmp_path)] == list(range(len(days)))[-kept:]


def test_a_later_layout_is_refused_by_name(tmp_path):
    (tmp_path / ".layout.json").write_text('{"format_version": 2}')

    with pytest.raises(InputError, match=r"archive format 2 .* upgrade"):
        Archive(tmp_path, CHAIN)


@pytest.mark.parametrize(("most_rows", "labelled", "others"), [(0, 0, 0), (12, 9, 3), (28, 20, 7)])
def test_reading_wallets_keeps_the_latest_blocks_and_labelled_histories_within_its_rows(
    tmp_path, most_rows, labelled, others
):
    chain = a_chain()
    for turn in range(20):
        chain.later().pay("a", "labelled", 1).pay(turn, "other", 1)

    an_archive(tmp_path / "archive", chain.records(), 10)
    segments = segments_in(tmp_path / "archive")

    records = read_wallet_history(
        segments, CHAIN, [address("labelled")], most_rows, tmp_path / "scratch"
    )

    paid = records.transactions["to_address"].to_pylist()
    assert (paid.count(address("labelled")), paid.count(address("other"))) == (labelled, others)
    assert records.last_block == (chain.block if most_rows else None)
