import pytest

from tests.library.sources.exports import (
    TIME,
    a_log,
    a_token_transfer,
    amounts,
    read,
    refusal,
    without,
)
from tests.library.sources.rewriting import cryo_file
from txhound.chain.events import TRANSFER
from txhound.chain.networks import BSC

A, B, C = (number.to_bytes(20) for number in (0xA, 0xB, 0xC))
PLACE = {"block_number": 100, "transaction_hash": (1).to_bytes(32), "chain_id": 56}
BLOCKS = cryo_file([{"block_number": 100, "timestamp": TIME + 1200, "author": A, "chain_id": 56}])
LOG = PLACE | {
    **{"log_index": 0, "address": C, "topic0": TRANSFER.topic, "topic1": bytes(12) + A},
    **{"topic2": bytes(12) + B, "topic3": None, "data": (5000).to_bytes(32), "n_data_bytes": 32},
}
PAYMENT = PLACE | {"from_address": A, "to_address": B}
TOKEN = PAYMENT | {"log_index": 0, "erc20": C}


def with_blocks(tmp_path, *rows):
    return read(tmp_path, {"rows.parquet": cryo_file(rows), "blocks.parquet": BLOCKS})


def test_logs_need_the_file_of_blocks(tmp_path):
    assert "file of blocks" in refusal(tmp_path, {"logs.parquet": cryo_file([LOG])}).cause
    history = with_blocks(tmp_path, LOG)
    assert history.records == read(tmp_path, {"logs.csv": [a_log()]}).records
    assert history.chain == BSC


@pytest.mark.parametrize(
    "value",
    [
        {"value_binary": (2**200 + 1).to_bytes(32), "value_f64": 1.6e60},
        {"value_string": str(2**200 + 1), "value_f64": 1.6e60},
    ],
)
def test_an_exact_column_is_preferred_to_the_float(tmp_path, value):
    expected = read(tmp_path, {"t.csv": [a_token_transfer(value=2**200 + 1)]}).records
    assert with_blocks(tmp_path, TOKEN | value).records == expected


def test_a_float_alone_is_read_with_a_warning(tmp_path):
    history = with_blocks(tmp_path, PAYMENT | {"value_f64": 4.7e18})
    assert amounts(history.records.transactions) == [47 * 10**17]
    assert "lost precision" in history.notes[0]


def test_an_input_of_printable_bytes_is_not_taken_for_text(tmp_path):
    history = with_blocks(tmp_path, PAYMENT | {"value_string": "0", "input": b"NqW-"})
    assert history.records.transactions["selector"].to_pylist() == [b"NqW-"]


def test_erc721_transfers_are_nfts(tmp_path):
    transfers = with_blocks(tmp_path, TOKEN | {"token_id_string": "9"}).records.token_transfers
    assert (amounts(transfers), transfers["is_nft"].to_pylist()) == ([9], [True])


def test_traces_are_read_in_cryos_spelling(tmp_path):
    def trace(path, **cells):
        action = {"action_from": A, "action_to": B, "action_value": "5", "action_call_type": "call"}
        result = {"result_address": None, "error": None}
        return PLACE | action | result | {"trace_address": path} | cells

    transfers = with_blocks(
        tmp_path,
        trace(""),
        trace("0", action_call_type="delegate_call"),
        trace("0_10"),
        trace("1", action_to=None, action_call_type=None, result_address=C),
        trace("2", error="Reverted"),
        trace("2_0"),
    ).records.internal_transfers
    assert transfers["trace_address"].to_pylist() == ["0,10", "1"]
    assert transfers["to_address"].to_pylist() == [B, C]


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("t", PAYMENT | {"transfer_index": 0, "value_string": "1"}, "native_transfers"),
        ("t", PAYMENT | {"trace_address": "0 1", "value_string": "1"}, "does not read"),
        ("t", without(PLACE, "transaction_hash") | {"balance_string": "1"}, "does not read"),
        ("ethereum__erc20_approvals__1_to_2", TOKEN | {"value_string": "1"}, "erc20_approvals"),
        ("t", without(LOG, "topic3"), "missing column topic3"),
        ("t", LOG | {"topic1": None}, "topic1 is empty"),
    ],
)
def test_what_would_be_misread_is_refused_by_name(tmp_path, name, row, cause):
    assert cause in refusal(tmp_path, {f"{name}.parquet": cryo_file([row])}).cause
