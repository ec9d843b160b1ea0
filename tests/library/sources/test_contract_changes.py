"""Creation code, and the contracts that are created or destroyed inside a transaction."""

import pytest

from tests.library.sources.exports import (
    SUFFIXES,
    a_log,
    a_node_block,
    a_node_transaction,
    a_trace,
    a_transaction,
    address,
    read,
    word,
)
from txhound.chain.logged_flows import COIN_LOGGER

CODE = "0x6080604052600080fd"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_a_creations_whole_input_is_kept(tmp_path, suffix):
    rows = [
        a_transaction(1, input=CODE, to_address=None),
        a_transaction(2, block=101, input=CODE),
        a_transaction(3, block=102, input=CODE[:10], to_address=None),
    ]
    codes = read(tmp_path, {f"transactions{suffix}": rows}).records.transactions["code"]
    assert codes.to_pylist() == [bytes.fromhex(CODE[2:]), None, None]


def test_code_that_a_spreadsheet_cut_loses_no_transaction(tmp_path):
    history = read(tmp_path, {"a.csv": [a_transaction(1, input=CODE[:-1], to_address=None)]})
    assert history.records.transactions["code"].to_pylist() == [None]
    assert "its code is not scored" in " ".join(history.notes)


@pytest.mark.parametrize("memory_rows", [1, 1000])
def test_traces_give_creations_and_destructions_that_stood(tmp_path, memory_rows):
    def trace(path, kind, **cells):
        return a_trace(path, trace_type=kind, call_type=None, value=0, input=CODE) | cells

    traces = [
        trace("", "create"),
        trace("0", "create"),
        trace("1", "suicide"),
        trace("2", "call", error="Reverted"),
        trace("2,0", "create"),
    ]
    files = {"traces.csv": traces, "again.json": traces}

    changes = read(tmp_path, files, memory_rows=memory_rows).records.contract_changes

    rows = [(it["trace_address"], it["is_creation"], it["code"]) for it in changes.to_pylist()]
    assert rows == [("0", True, bytes.fromhex(CODE[2:])), ("1", False, None)]


def test_a_nodes_replies_give_the_same(tmp_path):
    place = {"blockNumber": 100, "transactionHash": word(1)}
    creation = {"action": {"from": address(1), "init": CODE}, "result": {"address": address(2)}}
    destruction = {"action": {"address": address(2), "refundAddress": address(3), "balance": "0x0"}}
    replies = [
        a_node_block(a_node_transaction(to=None, input=CODE)),
        place | creation | {"type": "create", "traceAddress": [0]},
        place | destruction | {"type": "suicide", "traceAddress": [0, 0]},
    ]

    records = read(tmp_path, {"node.json": replies}).records

    code = bytes.fromhex(CODE[2:])
    assert records.transactions["code"].to_pylist() == [code]
    assert records.contract_changes["code"].to_pylist() == [code, None]


def test_logs_of_the_coin_are_internal_transfers_and_no_tokens(tmp_path):
    own, inner = (a_log(address=f"0x{COIN_LOGGER.hex()}", log_index=index) for index in (0, 1))
    files = {"transactions.csv": [a_transaction()], "logs.json": [own, inner]}

    records = read(tmp_path, files).records

    assert (len(records.internal_transfers), len(records.token_transfers)) == (1, 0)
