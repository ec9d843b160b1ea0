import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.library.sources.exports import (
    TIME,
    a_log,
    a_trace,
    address,
    amounts,
    read,
    refusal,
    without,
    word,
)
from txhound.chain.networks import BSC, POLYGON

NOTHING = {"status": "0", "message": "No transactions found", "result": []}


def an_event(number=1, block=100, **fields):
    place = {"blockNumber": str(block), "timeStamp": str(TIME + 12 * block), "hash": word(number)}
    transfer = {"from": address(0xA), "to": address(0xB), "value": "5000", "contractAddress": ""}
    return place | transfer | fields


def a_listed_transaction(**fields):
    outcome = {"nonce": "7", "gasUsed": "21000", "isError": "0", "txreceipt_status": "1"}
    return an_event(**outcome | fields)


def an_internal(**fields):
    return an_event(**{"type": "call", "traceId": "0_1", "isError": "0", "errCode": ""} | fields)


def a_token(**fields):
    token = {"contractAddress": address(0xC), "tokenDecimal": "6", "input": "deprecated"}
    return an_event(**token | fields)


def a_reply(*results, **fields):
    return {"status": "1", "message": "OK", "result": list(results)} | fields


def test_a_download_mixes_actions_and_names_its_chain(tmp_path):
    nft = without(a_token(tokenID="9"), "value")
    replies = [a_reply(row) for row in (a_listed_transaction(), an_internal(), a_token(), nft)]
    lines = [reply | {"chainid": 137, "txhound_download": 1} for reply in (*replies, NOTHING)]
    history = read(tmp_path, {"wallet.jsonl": lines})
    assert [len(table) for table in history.records.tables] == [1, 1, 0, 2, 0]
    assert amounts(history.records.token_transfers) == [9, 5000]
    assert history.records.token_transfers["is_nft"].to_pylist() == [True, False]
    assert history.chain == POLYGON
    assert "--chain polygon" in refusal(tmp_path, {"wallet.jsonl": lines}, chain=BSC).cause


@pytest.mark.slow
@given(
    places=st.lists(st.tuples(st.integers(1, 6), st.integers(1, 2)), min_size=1, max_size=12),
    build=st.sampled_from([a_token, an_internal]),
    slack=st.integers(1, 3),
)
def test_paging_from_the_last_block_keeps_twins_and_drops_repeats(tmp_path, places, build, slack):
    rows = [build(number=block, block=block, value=str(value)) for block, value in sorted(places)]
    blocks = [row["blockNumber"] for row in rows]
    size = max(map(blocks.count, blocks)) + slack
    pages, start = [], 0
    while not pages or len(pages[-1]) == size:
        pages.append([row | {"confirmations": str(start)} for row in rows[start : start + size]])
        start = blocks.index(pages[-1][-1]["blockNumber"])
    paged = read(tmp_path, {"paged.jsonl": [a_reply(*page) for page in pages]}).records
    assert paged.rows == len(rows)
    assert paged == read(tmp_path, {"whole.json": [a_reply(*rows)]}).records


def test_nothing_found_is_an_empty_history(tmp_path):
    assert read(tmp_path, {"reply.json": [NOTHING]}).records.rows == 0


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"status": "0", "message": "NOTOK", "result": "Max rate limit reached"}, "rate limit"),
        ({"status": "0", "message": "Query Timeout occured", "result": []}, "Timeout"),
        ({"status": "0", "message": "No transactions found", "result": None}, "an error"),
        (a_reply(an_internal(), status="2", message="Not yet processed"), "incomplete"),
        (a_reply(result="4000"), "no list"),
        (a_reply(chainid=1, txhound_download=2), "format version '2'"),
        ({"txhound_download": 2, "rows": []}, "format version '2'"),
        (a_reply(txhound_download=1), "chainid"),
        (a_reply(chainid=42220), "42220"),
    ],
)
def test_a_reply_that_is_no_history_stops_the_read_even_when_skipping(tmp_path, reply, cause):
    files = {"wallet.jsonl": [a_reply(a_token()), reply]}
    error = refusal(tmp_path, files, skip_bad_rows=True)
    assert cause in error.cause
    assert error.row == 2


def test_genesis_creation_failure_and_a_bare_0x(tmp_path):
    rows = [
        a_listed_transaction(block=0, hash="GENESIS_" + "b" * 40, gasUsed="", nonce="")
        | {"from": "GENESIS", "txreceipt_status": ""},
        a_listed_transaction(number=2, to="", contractAddress=address(0xC), nonce="0x", value="0x"),
        a_listed_transaction(number=3, isError="1", txreceipt_status=""),
    ]
    history = read(tmp_path, {"reply.json": [a_reply(*rows)]})
    genesis, creation, failure = history.records.transactions.to_pylist()
    assert (genesis["from_address"], genesis["transaction_hash"]) == (None, None)
    assert (creation["to_address"], creation["contract_address"]) == (None, (0xC).to_bytes(20))
    assert (creation["nonce"], creation["value"]) == (0, bytes(32))
    assert [row["succeeded"] for row in (genesis, creation, failure)] == [True, True, False]


def test_only_calls_that_moved_value_are_internal_transfers_and_they_meet_their_traces(tmp_path):
    rows = [
        an_internal(),
        an_internal(type="create", to="", contractAddress=address(0xC), value="1"),
        an_internal(isError="1", value="2"),
        an_internal(type="delegatecall", value="3"),
        an_internal(value="0"),
    ]
    files = {"reply.json": [a_reply(*rows)], "traces.csv": [a_trace("4,2")]}
    transfers = read(tmp_path, files).records.internal_transfers
    assert transfers["trace_address"].to_pylist() == ["4,2", None]
    assert transfers["to_address"].to_pylist() == [(0xB).to_bytes(20), (0xC).to_bytes(20)]


def test_a_listed_log_is_the_log_and_the_transfer_that_other_sources_have(tmp_path):
    listed = {name: a_log()[name] for name in ("address", "topics", "data")} | {
        **{"blockNumber": hex(100), "timeStamp": hex(TIME + 1200), "transactionHash": word(1)},
        **{"logIndex": "0x", "gasPrice": "0x1", "gasUsed": "0x1"},
    }
    history = read(tmp_path, {"replies.json": [a_reply(listed), a_reply(a_token())]})
    assert history.records == read(tmp_path, {"logs.csv": [a_log()]}).records


def test_erc_1155_transfers_are_counted_as_skipped(tmp_path):
    rows = [a_token(tokenID="1"), a_token(tokenID="2", tokenValue="30")]
    history = read(tmp_path, {"reply.json": [a_reply(*rows)]})
    assert (amounts(history.records.token_transfers), history.skipped) == ([1], 1)


@pytest.mark.parametrize("name", ["rows.csv", "rows.json"])
@pytest.mark.parametrize("build", [a_listed_transaction, an_internal, a_token])
def test_results_saved_without_their_envelope_are_the_same(tmp_path, name, build):
    expected = read(tmp_path, {"reply.json": [a_reply(build())]}).records
    assert read(tmp_path, {name: [build()]}).records == expected


def test_a_bad_result_in_an_indented_reply_is_reported_by_its_line(tmp_path):
    text = json.dumps(a_reply(a_token(), a_token(number=2, to="0x12")), indent=2)
    error = refusal(tmp_path, {"reply.json": text})
    assert error.cause.startswith("to is not an address")
    assert word(2) in text.splitlines()[error.row + 2]
