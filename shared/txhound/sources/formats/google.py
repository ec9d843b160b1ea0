"""Reads Google's Blockchain Analytics data sets, `goog_blockchain_*`.

Only the tables that differ from `crypto_ethereum` are here. BigQuery's layouts read the others.
"""

from txhound.sources.formats import bigquery
from txhound.sources.formats.rows import FragmentTables, RowChunk
from txhound.sources.formats.transfers import declare, fill_from, read_by_standard, same

_POSITION = same("block_number block_timestamp block_hash transaction_hash transaction_index")
_PARTIES = same("from_address to_address")


def _traces(chunk: RowChunk) -> FragmentTables:
    fill_from(chunk, "from_address", "destroyed")
    fill_from(chunk, "to_address", "created")
    fill_from(chunk, "to_address", "refund_address")
    fill_from(chunk, "value", "refund_balance")
    return bigquery.read_traces(chunk)


LAYOUTS = (
    declare(
        "Google's traces",
        lambda columns: columns.any("action.from_address"),
        _traces,
        required={
            **same("block_number"),
            "from_address": "action.from_address",
            **same("trace_type"),
        },
        optional={
            **_POSITION,
            **same("trace_address error"),
            "to_address": "action.to_address",
            "value": "action.value_lossless action.value",
            "call_type": "action.call_type",
            "input": "action.init",
            "created": "result.address",
            "destroyed": "action.self_destructed_address",
            "refund_address": "action.refund_address",
            "refund_balance": "action.refund_balance_lossless action.refund_balance",
        },
        harmless="result result.output result.code",
    ),
    declare(
        "Google's token transfers",
        lambda columns: (
            columns.all("event_type", "from_address") and columns.any("quantity", "token_id")
        ),
        read_by_standard,
        required={
            **same("block_number"),
            **_PARTIES,
            "token_address": "address",
            "standard": "event_type",
        },
        optional={
            **_POSITION,
            "log_index": "event_index",
            "value": "quantity",
            **same("token_id removed"),
        },
    ),
    declare(
        "Google's transactions",
        lambda columns: (
            columns.all("transaction_hash", "nonce")
            and columns.any("value_lossless", "value.string_value")
        ),
        bigquery.read_transactions,
        required={**same("from_address"), "value": "value_lossless value.string_value"},
        optional={
            **_POSITION,
            **same("to_address nonce gas input"),
            "gas_price": "gas_price.string_value gas_price",
            "status": "status receipt_status",
        },
    ),
)
