import json

import pytest

from tests.library.sources.exports import (
    TIME,
    a_log,
    a_node_block,
    a_node_log,
    a_node_receipt,
    a_node_transaction,
    a_transaction,
    amounts,
    read,
    refusal,
    without,
    word,
)
from txhound.chain.networks import BSC
from txhound.errors import InputError
from txhound.sources.nodes.blocks import decode_results, records_of

BLOCK = a_node_block(a_node_transaction())
RECEIPT = a_node_receipt(a_node_log())


def reply(result):
    return {"jsonrpc": "2.0", "id": 1, "result": result}


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": [BLOCK], "b.json": [[RECEIPT]]},
        {"a.json": [reply([RECEIPT]), reply(BLOCK)]},
        {"a.json": json.dumps([reply(BLOCK), reply(RECEIPT)], indent=2)},
        {"a.json.gz": json.dumps(reply(BLOCK), indent=2), "b.json": [RECEIPT, RECEIPT]},
    ],
)
def test_a_block_gives_the_records_of_its_tables_however_it_is_wrapped(tmp_path, files):
    transaction = a_transaction(transaction_index=0, receipt_status=1, receipt_gas_used=21_000)
    tables = read(tmp_path, {"t.csv": [transaction], "l.csv": [a_log()]})
    assert read(tmp_path, files).records == tables.records


def test_replies_decode_without_files(tmp_path):
    batch = records_of([decode_results([RECEIPT]), decode_results([BLOCK])])
    assert batch == read(tmp_path, {"a.json": [BLOCK, RECEIPT]}).records


@pytest.mark.parametrize("bad", ["<html>", None])
def test_a_bad_reply_is_refused(bad):
    with pytest.raises(InputError, match="Nothing was decoded"):
        decode_results([BLOCK, bad])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (reply(None), "null"),
        (reply("0x10"), "not a block"),
        ({"jsonrpc": "2.0", "id": 1, "error": {"code": 4444, "message": "pruned"}}, "pruned"),
        ({"jsonrpc": "2.0", "id": 1, "method": "eth_blockNumber"}, "request"),
        (a_node_block(word(1)), "only the hashes"),
        (without(BLOCK, "timestamp"), "timestamp"),
        (a_node_block(timestamp=hex(2**32)), "timestamp"),
        (a_node_block(a_node_transaction(2, to="0x12")), "to is not"),
        (a_node_block(a_node_transaction(2, value="12")), "value"),
        (a_node_block(a_node_transaction(2, value=hex(2**256))), "value"),
        (a_node_receipt(a_node_log(topics=[word(1)] * 5)), "topics"),
        (a_node_receipt(a_node_log(block=101)), "no time"),
    ],
)
def test_a_bad_reply_stops_the_read_or_is_counted(tmp_path, bad, cause):
    error = refusal(tmp_path, {"a.json": [BLOCK, bad]})
    assert cause in error.cause
    assert error.row == 2
    history = read(tmp_path, {"a.json": [BLOCK, bad]}, skip_bad_rows=True)
    assert (len(history.records.transactions), history.skipped) == (1, 1)


def test_a_failed_creation_keeps_its_value(tmp_path):
    block = a_node_block(a_node_transaction(to=None, value=hex(2**256 - 1)))
    table = read(tmp_path, {"a.json": [block, a_node_receipt(status="0x0")]}).records.transactions
    assert amounts(table) == [2**256 - 1]
    assert (table["succeeded"].to_pylist(), table["to_address"].to_pylist()) == ([False], [None])


def test_an_empty_block_is_an_empty_history(tmp_path):
    assert read(tmp_path, {"a.json": [a_node_block()]}).records.rows == 0


def test_a_log_with_its_own_time_needs_no_block(tmp_path):
    history = read(tmp_path, {"a.json": [a_node_receipt(a_node_log(blockTimestamp=hex(TIME)))]})
    assert history.records.token_transfers["block_timestamp"].to_pylist() == [TIME]


def test_a_removed_log_is_counted_as_skipped_without_being_an_error(tmp_path):
    removed = a_node_log(removed=True, blockHash=word(666))
    history = read(tmp_path, {"a.json": [BLOCK, reply([removed])]})
    assert (len(history.records.logs), history.skipped) == (0, 1)


@pytest.mark.parametrize(
    ("chain_ids", "chain"),
    [([None, "0x0", "0x38"], BSC), ([None, "0x0"], None), (["0x7a69"], None)],
)
def test_the_chain_is_the_supported_one_that_transactions_name(tmp_path, chain_ids, chain):
    block = a_node_block(*(a_node_transaction(n, chainId=c) for n, c in enumerate(chain_ids)))
    assert read(tmp_path, {"a.json": [block]}, chain=BSC).chain == chain


def test_data_of_another_chain_says_which_option_to_pass(tmp_path):
    assert "--chain ethereum" in refusal(tmp_path, {"a.json": [BLOCK]}, chain=BSC).cause


def test_two_chains_at_once_are_refused(tmp_path):
    polygon = a_node_block(a_node_transaction(2, chainId="0x89"), block=101)
    assert "--chain polygon" in refusal(tmp_path, {"a.json": [BLOCK], "b.json": [polygon]}).cause


def test_both_sides_of_a_fork_are_refused(tmp_path):
    assert "two hashes" in refusal(tmp_path, {"a.json": [BLOCK, a_node_block(hash=word(1))]}).cause
