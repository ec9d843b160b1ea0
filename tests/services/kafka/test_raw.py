import zlib
from dataclasses import replace

import msgspec
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chains import a_chain, chains
from txhound.chain.networks import BSC, ETHEREUM
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound_services.kafka import raw
from txhound_services.kafka.messages import Message
from txhound_services.kafka.raw import RawBlocks, RawReader, Rejected, Revert, encode_blocks


@pytest.fixture
def small_messages(monkeypatch):
    monkeypatch.setattr(raw, "MAX_MESSAGE_BYTES", 1500)


def parts_of(records, chain=ETHEREUM):
    return encode_blocks(chain, records, replay=True, sent_at_ms=1)


def read(parts, reader=None):
    reader = reader or RawReader(ETHEREUM)
    messages = [
        Message(
            offset,
            header if isinstance(header, bytes | None) else msgspec.json.encode(header),
            body,
        )
        for offset, (header, body) in enumerate(parts)
    ]
    return [entry for message in messages for entry in reader.read(message)]


def block(number):
    return a_chain(block=number).pay("a", "b", 1).token("a", "b", 2**255).records()


@pytest.mark.slow
@given(chains(), st.integers(1, 9))
def test_slices_of_a_chain_arrive_as_they_were_sent(chain, rows):
    batches = list(chain.records().split(rows))

    entries = read([part for batch in batches for part in parts_of(batch)])

    assert [entry.records for entry in entries] == batches


def test_a_large_block_applies_only_when_whole_whatever_comes_between(small_messages):
    first, *middle, last = parts_of(block(7))
    reader = RawReader(ETHEREUM)

    early = read([first, (None, b"garbage"), *middle], reader)
    needed = reader.oldest_needed
    (whole,) = read([last], reader)

    assert middle
    assert [type(entry) for entry in early] == [Rejected]
    assert (needed, reader.oldest_needed) == (0, None)
    assert whole.records == block(7)


def test_a_block_that_is_cut_off_and_sent_again_is_no_loss(small_messages):
    entries = read([*parts_of(block(7))[:2], *parts_of(block(7))])

    assert [type(entry) for entry in entries] == [RawBlocks]


def test_a_block_that_is_cut_off_and_never_finished_is_reported_lost(small_messages):
    lost, following = read([*parts_of(block(7))[:2], *parts_of(block(8))])

    assert (lost.lost.first_block, lost.message.offset) == (7, 0)
    assert "only 2 of its" in lost.reason
    assert following.records == block(8)


def test_parts_without_their_beginning_are_rejected(small_messages):
    entries = read(parts_of(block(7))[1:])

    assert {(entry.reason, entry.lost.last_block) for entry in entries} == {
        ("the parts before it are missing", 7)
    }


def test_a_batch_past_the_limit_is_refused_by_the_sender(small_messages, monkeypatch):
    monkeypatch.setattr(raw, "MAX_PARTS", 2)

    with pytest.raises(InputError, match="blocks 7 to 7 pass the limit"):
        parts_of(block(7))


def resealed(header, body, **changes):
    return msgspec.structs.replace(header, crc32=zlib.crc32(body), **changes), body


def with_column(records, name, values):
    table = records.transactions
    place = table.schema.get_field_index(name)
    return ChainBatch(table.set_column(place, table.field(place), [values]))


THREE = (
    a_chain(block=1).pay("a", "b", 1).later().pay("a", "b", 1).later().pay("a", "b", 1).records()
)
((HEADER, BODY),) = parts_of(THREE)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ((None, b'{"hash": "0x1"}'), "no txhound header"),
        ((b"\xff\xfe", b""), "header is invalid"),
        ((b"[" * 100_000, b""), "header is invalid"),
        ((b'{"format_version": 5, "kind": "new"}', b""), "its format, 5,"),
        ((Revert(-5, chain=ETHEREUM), b""), "header is invalid"),
        ((Revert(5, chain=BSC), b""), "of bsc, in the partition of ethereum"),
        ((HEADER, BODY[:-1]), "checksum"),
        (resealed(HEADER, BODY[:900]), "not Arrow IPC"),
        (resealed(HEADER, BODY, last_block=9), "not those that its header names"),
        (parts_of(replace(THREE, logs=THREE.transactions))[0], "columns"),
        (parts_of(with_column(THREE, "block_number", [1, 9, 3]))[0], "block order"),
        (parts_of(with_column(THREE, "block_timestamp", [1, 2, 10**12]))[0], "Unix seconds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_rejected_with_its_reason(message, reason):
    (entry,) = read([message])

    assert reason in entry.reason


@given(st.integers(0, len(BODY) - 1), st.binary(min_size=1, max_size=8))
def test_damage_anywhere_in_a_body_never_raises(place, junk):
    (entry,) = read([resealed(HEADER, BODY[:place] + junk + BODY[place + len(junk) :])])

    assert isinstance(entry, RawBlocks | Rejected)


def body_of(*tables):
    sink = pa.BufferOutputStream()
    for table in tables:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
    return bytes(sink.getvalue())


def test_columns_and_tables_that_a_later_txhound_adds_are_passed_over():
    transactions, *others = THREE.tables
    wider = transactions.add_column(2, "added", [["x", "y", "z"]])
    added = pa.table({"anything": [1]}, metadata={"txhound.table": "added"})

    (entry,) = read([resealed(HEADER, body_of(wider, *others, added))])

    assert entry.records == THREE


def test_a_column_that_an_earlier_txhound_lacked_is_null():
    records = a_chain(block=1).pay("a", "b", 1, nonce=5).records()
    ((header, _),) = parts_of(records)
    transactions, *others = records.tables

    (entry,) = read([resealed(header, body_of(transactions.drop_columns("nonce"), *others))])

    assert entry.records == with_column(records, "nonce", pa.nulls(1, pa.uint64()))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda first, rest: [first.drop_columns("value"), *rest], "value is missing"),
        (lambda first, rest: [first.append_column("nonce", first["nonce"]), *rest], "nonce is"),
        (lambda first, rest: [first.set_column(0, "block_number", [list("abc")]), *rest], "block_"),
        (lambda first, rest: [first, *rest[:2]], "not Arrow IPC"),
        (lambda first, rest: [first, *rest * 30], "64 tables or more"),
    ],
)
def test_a_body_that_lacks_what_every_txhound_sends_is_rejected(change, reason):
    (entry,) = read([resealed(HEADER, body_of(*change(THREE.tables[0], THREE.tables[1:])))])

    assert reason in entry.reason
