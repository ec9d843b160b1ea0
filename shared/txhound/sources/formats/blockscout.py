"""Reads Blockscout's CSV exports, and the transactions and token transfers of its v2 API.

Its older API is a clone of Etherscan's, which `explorer_api` reads.
"""

import polars as pl

from txhound.chain.networks import MAX_DECIMALS
from txhound.sources.formats import bigquery
from txhound.sources.formats.columns import Columns
from txhound.sources.formats.decimals import DecimalColumn, token_amounts
from txhound.sources.formats.rows import FragmentTables, RowChunk
from txhound.sources.formats.transfers import (
    TOPICS,
    Reader,
    declare,
    read_by_kind,
    read_by_standard,
    read_fungible,
    read_internal_transfers,
    read_split_logs,
    same,
)

_PLACE = {"transaction_hash": "TxHash", "block_number": "BlockNumber"}
_ROW = {
    **_PLACE,
    "block_timestamp": "UnixTimestamp UtcTimestamp",
    "from_address": "FromAddress",
    "to_address": "ToAddress",
}
_PAYMENT = {**_ROW, "value": "Value"}
_API_ROW = {
    "transaction_hash": "transaction_hash tx_hash hash",
    "block_number": "block_number block",
    "block_timestamp": "timestamp",
    "from_address": "from.hash",
}
_TOPIC_NAMES = "FirstTopic", "SecondTopic", "ThirdTopic", "FourthTopic"
_GUESSED_KINDS = (
    "warning: Blockscout's advanced filter marks neither failures nor internal transfers. Of each "
    "hash, the payment with the whole fee is taken for the transaction, and all count as made"
)


def _token_transfers(chunk: RowChunk) -> FragmentTables:
    chunk.drop(chunk.text("value").is_null(), "the transfer is of an NFT, whose id is not exported")
    return read_fungible(chunk)


def _internal_transfers(chunk: RowChunk) -> FragmentTables:
    # Call 0 is the transaction itself.
    return read_by_kind(chunk, {read_internal_transfers: chunk.text("index").ne_missing("0")})


def _filtered(chunk: RowChunk) -> FragmentTables:
    is_coin = chunk.text("token_address").is_null()
    fees = pl.DataFrame({"hash": chunk.text("transaction_hash"), "fee": chunk.amount("fee")})
    fee = pl.col("fee")
    is_whole_fee = (fee == fee.max().over("hash")) & (fee != bytes(32))
    is_sent = fees.select(is_whole_fee.fill_null(False)).to_series()
    chunk.remark(is_coin, _GUESSED_KINDS)
    readers: dict[Reader, pl.Series] = {
        bigquery.read_transactions: is_coin & is_sent,
        read_internal_transfers: is_coin & ~is_sent,
        _filtered_tokens: ~is_coin,
    }
    return read_by_kind(chunk, readers)


def _filtered_tokens(chunk: RowChunk) -> FragmentTables:
    amounts, decimals = DecimalColumn(chunk, "whole_tokens"), chunk.index("decimals", 255)
    stated = decimals.fill_null(0).clip(0, MAX_DECIMALS)
    chunk.rewrite("value", token_amounts(chunk, amounts, chunk.address("token_address"), stated))
    return read_by_standard(chunk)


def _is_export(columns: Columns, *marks: str) -> bool:
    return columns.all("TxHash", "FromAddress", "UnixTimestamp") and columns.any(*marks)


LAYOUTS = (
    declare(
        "Blockscout's token transfers",
        lambda columns: _is_export(columns, "TokenContractAddress", "TokensTransferred"),
        _token_transfers,
        required={**_ROW, "token_address": "TokenContractAddress", "value": "TokensTransferred"},
        optional={"status": "Status"},
        harmless="TokenDecimals ErrCode",
    ),
    declare(
        "Blockscout's internal transactions",
        lambda columns: _is_export(columns, "CallType", "Output"),
        _internal_transfers,
        required=_PAYMENT,
        optional={
            "contract_address": "ContractAddress",
            "call_type": "CallType",
            "error": "ErrCode",
            "index": "Index",
        },
    ),
    declare(
        "Blockscout's transactions",
        lambda columns: _is_export(columns, "Value"),
        bigquery.read_transactions,
        required=_PAYMENT,
        optional={"contract_address": "ContractAddress", "status": "Status"},
        harmless="ErrCode",
    ),
    declare(
        "Blockscout's logs",
        lambda columns: columns.all("TxHash", "FirstTopic"),
        read_split_logs,
        required={
            **_PLACE,
            "address": "ContractAddress",
            "data": "Data",
            **dict(zip(TOPICS, _TOPIC_NAMES, strict=True)),
        },
        optional={"log_index": "Index", "block_hash": "BlockHash"},
    ),
    declare(
        "Blockscout's advanced filter",
        lambda columns: columns.all("TxHash", "UtcTimestamp"),
        _filtered,
        required={
            **_PAYMENT,
            "standard": "Type",
            "token_address": "TokenContractAddressHash",
            "decimals": "TokenDecimals",
            "whole_tokens": "TokenValue",
            "fee": "Fee",
        },
        optional={
            "token_id": "TokenID",
            "input": "MethodId",
            "contract_address": "CreatedContractAddress",
        },
    ),
    declare(
        "token transfers from Blockscout's API",
        lambda columns: columns.all("from.hash", "token.type"),
        read_by_standard,
        required={
            **_API_ROW,
            "to_address": "to.hash",
            "token_address": "token.address_hash token.address",
            "standard": "token.type",
        },
        optional={
            "value": "total.value",
            "token_id": "total.token_id",
            **same("log_index block_hash"),
        },
        harmless="token.decimals total.decimals token_type",
    ),
    declare(
        "transactions from Blockscout's API",
        lambda columns: columns.all("from.hash", "nonce"),
        bigquery.read_transactions,
        required={**_API_ROW, **same("value")},
        optional={
            "to_address": "to.hash",
            "contract_address": "created_contract.hash",
            "transaction_index": "position",
            "gas": "gas_limit",
            "input": "raw_input",
            **same("nonce gas_price gas_used status"),
        },
        harmless="result revert_reason has_error_in_internal_transactions "
        "has_error_in_internal_txs token_transfers token_transfers_overflow",
    ),
)
