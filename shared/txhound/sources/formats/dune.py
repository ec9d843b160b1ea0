"""Reads Dune's raw tables, its decoded `evt_Transfer` tables, and `tokens.transfers`."""

import polars as pl

from txhound.sources.formats import bigquery
from txhound.sources.formats.columns import Columns
from txhound.sources.formats.rows import FragmentTables, RowChunk
from txhound.sources.formats.transfers import (
    TOPICS,
    Reader,
    declare,
    fill_from,
    read_by_kind,
    read_by_standard,
    read_fungible,
    read_nfts,
    read_split_logs,
    same,
)

_BLOCK = {"block_timestamp": "block_time", **same("block_number block_hash")}
_PARTIES = {"from_address": "from", "to_address": "to"}
_IN_TRANSACTION = {**_BLOCK, "transaction_hash": "tx_hash", "transaction_index": "tx_index"}
_EVENT = {"block_number": "evt_block_number", "token_address": "contract_address", **_PARTIES}
_EVENT_DETAILS = {
    "block_timestamp": "evt_block_time",
    "transaction_hash": "evt_tx_hash",
    "transaction_index": "evt_tx_index",
    "log_index": "evt_index",
}


def _traces(chunk: RowChunk) -> FragmentTables:
    # `address` is the contract that was created or destroyed.
    is_destruction = (
        chunk.text("trace_type").str.to_lowercase().is_in(bigquery.DESTROYING_CALL_TYPES)
    )
    fill_from(chunk, "from_address", "address")
    fill_from(chunk, "to_address", "address")
    fill_from(chunk, "to_address", "refund_address", where=is_destruction)
    chunk.rewrite("failed", ~chunk.flag("tx_success"))
    return bigquery.read_traces(chunk)


def _events(chunk: RowChunk) -> FragmentTables:
    chunk.drop(chunk.everywhere(chunk.has("operator")), bigquery.ERC_1155)
    return read_nfts(chunk) if chunk.has("token_id") else read_fungible(chunk)


def _coin_transfers(chunk: RowChunk) -> FragmentTables:
    cause = "the coin's transfers need the column trace_address, which tells the internal ones"
    chunk.reject(chunk.everywhere(not chunk.has("trace_address")), cause)
    is_withdrawal = chunk.text("transaction_hash").is_null() & chunk.has("transaction_hash")
    chunk.drop(is_withdrawal, "the row is of no transaction, as a validator's withdrawal is")
    chunk.rewrite("status", chunk.everywhere(True))
    is_internal = chunk.text("trace_address").str.contains("[0-9]").fill_null(False)
    readers: dict[Reader, pl.Series] = {
        bigquery.read_transactions: ~is_internal,
        bigquery.read_traces: is_internal,
    }
    return read_by_kind(chunk, readers)


def _is_raw(columns: Columns, *marks: str) -> bool:
    return columns.all("block_time", *marks) and not columns.any("from_address")


LAYOUTS = (
    declare(
        "Dune's decoded transfers",
        lambda columns: columns.any_starting("evt_block") and columns.all("from", "to"),
        _events,
        required=_EVENT,
        optional={**_EVENT_DETAILS, "token_id": "tokenId", **same("value operator")},
    ),
    declare(
        "Dune's tokens.transfers",
        lambda columns: (
            _is_raw(columns, "from", "to") and columns.any("amount_raw", "token_standard")
        ),
        lambda chunk: read_by_standard(chunk, native=_coin_transfers),
        required={
            **same("block_number"),
            **_PARTIES,
            "value": "amount_raw",
            "standard": "token_standard",
        },
        optional={
            **_IN_TRANSACTION,
            "token_address": "contract_address",
            "log_index": "evt_index",
            **same("trace_address"),
        },
    ),
    declare(
        "Dune's traces",
        lambda columns: (
            _is_raw(columns, "from") and columns.any("trace_address", "call_type", "tx_success")
        ),
        _traces,
        required={**same("block_number trace_address value"), **_PARTIES},
        optional={
            **_IN_TRANSACTION,
            "trace_type": "type",
            "status": "success",
            **same("call_type error tx_success input address refund_address"),
        },
        harmless="revert_reason",
    ),
    declare(
        "Dune's logs",
        lambda columns: _is_raw(columns, "contract_address", "topic1"),
        read_split_logs,
        required={"address": "contract_address", **same(f"block_number {' '.join(TOPICS)} data")},
        optional={**_IN_TRANSACTION, "log_index": "index"},
    ),
    declare(
        "Dune's transactions",
        lambda columns: (
            _is_raw(columns, "from", "to") and not columns.any("contract_address", "token_address")
        ),
        bigquery.read_transactions,
        required={**same("block_number value"), **_PARTIES},
        optional={
            **_BLOCK,
            "transaction_hash": "hash tx_hash",
            "transaction_index": "index",
            "status": "success",
            "gas": "gas_limit",
            "input": "data",
            **same("nonce gas_price gas_used"),
        },
    ),
    declare(
        "Dune's blocks",
        lambda columns: columns.all("time", "number") and columns.any("hash", "parent_hash"),
        bigquery.read_blocks,
        required={"block_number": "number", "block_timestamp": "time"},
        optional={"block_hash": "hash"},
    ),
)
