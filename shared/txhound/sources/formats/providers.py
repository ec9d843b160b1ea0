"""Reads the transfers of Alchemy and Moralis, Flipside's tables, and Blockchair's transactions."""

import polars as pl

from txhound.sources.formats import bigquery
from txhound.sources.formats.columns import Columns
from txhound.sources.formats.decimals import COIN_DECIMALS, GWEI_DECIMALS, DecimalColumn
from txhound.sources.formats.explorer_csv import COINS
from txhound.sources.formats.rows import FragmentTables, RowChunk
from txhound.sources.formats.transfers import (
    add_0x,
    declare,
    read_by_kind,
    read_by_standard,
    read_fungible,
    read_internal_transfers,
    read_nfts,
    same,
)

_EVENT = same("block_number from_address to_address")
_FLIPSIDE_PLACE = {
    **same("block_timestamp block_hash"),
    "transaction_hash": "tx_hash",
    "transaction_index": "tx_position position",
}
_FLIPSIDE_MARKS = (
    *("value_precise", "value_precise_raw", "tx_fee_precise", "tx_position"),
    *("origin_function_signature", "fact_transactions_id"),
)


def _alchemy(chunk: RowChunk) -> FragmentTables:
    """Read transfers, whose `uniqueId` ends like :log:41, :internal:0_2 or :external."""
    ids = chunk.text("unique_id").str.to_lowercase()
    chunk.rewrite("log_index", ids.str.extract(":log:([0-9]+)$"))
    chunk.rewrite("trace_address", ids.str.extract(":internal:([0-9_]+)$"))
    is_coin = chunk.text("standard").str.to_lowercase().is_in(["external", "internal"])
    coins = chunk.text("asset").replace_strict(COINS, default=None, return_dtype=pl.String)
    chunk.name_chains(coins.set(~is_coin.fill_null(False), None))
    return read_by_standard(
        chunk, external=bigquery.read_transactions, internal=_alchemy_calls, specialnft=read_nfts
    )


def _alchemy_calls(chunk: RowChunk) -> FragmentTables:
    has_path = chunk.text("trace_address").is_not_null()
    return read_by_kind(chunk, {bigquery.read_traces: has_path, read_internal_transfers: ~has_path})


def _flipside_wei(chunk: RowChunk) -> None:
    """Put amounts in wei, as Flipside has values in whole coins and gas prices in gwei."""
    if not chunk.has("value"):
        coins = DecimalColumn(chunk, "coins")
        chunk.rewrite("value", coins.checked(coins.scaled(COIN_DECIMALS)))
        chunk.mark_inexact(True)
    wei = DecimalColumn(chunk, "gas_price").scaled(GWEI_DECIMALS)
    chunk.rewrite("gas_price", "0x" + wei.bin.encode("hex"))


def _flipside_transactions(chunk: RowChunk) -> FragmentTables:
    _flipside_wei(chunk)
    return bigquery.read_transactions(chunk)


def _flipside_traces(chunk: RowChunk) -> FragmentTables:
    _flipside_wei(chunk)
    chunk.clear("trace_address", chunk.text("trace_address").str.to_lowercase() == "origin")
    chunk.rewrite("failed", ~chunk.outcome("tx_succeeded"))
    return bigquery.read_traces(chunk)


def _is_flipside(columns: Columns) -> bool:
    is_marked = columns.any(*_FLIPSIDE_MARKS) or columns.all("tx_succeeded", "tx_hash")
    return is_marked and columns.any("from_address")


def _blockchair(chunk: RowChunk) -> FragmentTables:
    types = chunk.text("type").str.to_lowercase().fill_null("")
    chunk.drop(types == "synthetic_coinbase", "the row is a block's reward, not a transaction")
    add_0x(chunk, "transaction_hash", "from_address", "to_address", "input")
    if chunk.has("input"):
        chunk.rewrite("input", chunk.text("input").fill_null("0x"))
    is_creation = types.str.starts_with("create")
    chunk.rewrite("contract_address", chunk.text("to_address").set(~is_creation, None))
    chunk.clear("to_address", is_creation)
    return bigquery.read_transactions(chunk)


LAYOUTS = (
    declare(
        "Alchemy's asset transfers",
        lambda columns: columns.all("blockNum", "category"),
        _alchemy,
        required={
            "block_number": "blockNum",
            "block_timestamp": "metadata.blockTimestamp",
            "transaction_hash": "hash",
            "from_address": "from",
            "to_address": "to",
            "value": "rawContract.value",
            "standard": "category",
        },
        optional={
            "token_address": "rawContract.address",
            "token_id": "erc721TokenId tokenId",
            "unique_id": "uniqueId",
            **same("asset"),
        },
        harmless="rawContract.decimal tokenId erc1155Metadata",
        advice={"block_timestamp": "Call alchemy_getAssetTransfers with withMetadata: true"},
    ),
    declare(
        "Moralis's token transfers",
        lambda columns: columns.all("address", "token_decimals", "from_address"),
        read_fungible,
        required={**_EVENT, "token_address": "address", **same("value")},
        optional=same("block_timestamp block_hash transaction_hash transaction_index log_index"),
        harmless="token_decimals value_decimal",
    ),
    declare(
        "Flipside's token transfers",
        lambda columns: (
            columns.all("tx_hash", "contract_address") and columns.any_starting("raw_amount")
        ),
        read_fungible,
        required={
            **_EVENT,
            "token_address": "contract_address",
            "value": "raw_amount_precise raw_amount",
        },
        optional={**_FLIPSIDE_PLACE, "log_index": "event_index"},
        harmless="decimals has_decimal raw_amount amount_precise token_standard",
    ),
    declare(
        "Flipside's traces",
        lambda columns: _is_flipside(columns) and columns.any("trace_index", "trace_address"),
        _flipside_traces,
        required={**_EVENT, **same("trace_address")},
        optional={
            **_FLIPSIDE_PLACE,
            "value": "value_precise_raw amount_precise_raw",
            "coins": "value_precise amount_precise value amount",
            "trace_type": "type",
            "status": "trace_succeeded trace_status",
            "tx_succeeded": "tx_succeeded tx_status",
            **same("input"),
        },
        harmless="error_reason revert_reason",
    ),
    declare(
        "Flipside's transactions",
        lambda columns: (
            _is_flipside(columns) and not columns.any("contract_address", "token_address")
        ),
        _flipside_transactions,
        required=_EVENT,
        optional={
            **_FLIPSIDE_PLACE,
            "value": "value_precise_raw",
            "coins": "value_precise value",
            "status": "tx_succeeded status",
            "gas": "gas_limit",
            "input": "input_data origin_function_signature",
            **same("nonce gas_price gas_used"),
        },
    ),
    declare(
        "Blockchair's transactions",
        lambda columns: (
            columns.all("block_id", "sender", "hash") and not columns.any("token_address", "depth")
        ),
        _blockchair,
        required={
            "block_number": "block_id",
            "block_timestamp": "time",
            "from_address": "sender",
            "to_address": "recipient",
            **same("value"),
        },
        optional={
            "transaction_hash": "hash",
            "transaction_index": "index",
            "gas": "gas_limit",
            "input": "input_hex",
            **same("failed type nonce gas_price gas_used"),
        },
    ),
)
