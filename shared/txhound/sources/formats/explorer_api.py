"""The rows of Etherscan's API and its clones, inside their replies or saved as a table."""

import polars as pl

from txhound.sources.formats.chunk import RowChunk
from txhound.sources.formats.explorer_rows import ERC_1155, ExplorerDialect
from txhound.sources.formats.layout import Columns, TableLayout
from txhound.sources.fragments import FragmentKind
from txhound.sources.limits import MAX_INDEX

_API = ExplorerDialect("blockNumber", "timeStamp", "hash", "from", "to", "contractAddress")
_EVENT = ("blockNumber", "timeStamp", "from", "to")
_POSITION = ("hash", "blockHash", "transactionIndex")
_GAS = ("nonce", "gas", "gasPrice", "gasUsed")
_ALIASES = {"hash": ("transactionHash",)}


def _fill_bare_0x(chunk: RowChunk, *names: str) -> None:
    for name in names:
        text = chunk.text(name)
        if (text == "0x").any():
            chunk.rewrite(name, text.replace("0x", "0"))


def _position(chunk: RowChunk, *indexes: str) -> dict[str, pl.Series]:
    _fill_bare_0x(chunk, "blockNumber", *indexes)
    chunk.clear("blockHash", chunk.text("blockHash") == "0x")
    ours = {"transactionIndex": "transaction_index", "logIndex": "log_index"}
    return {ours[name]: chunk.index(name, MAX_INDEX) for name in indexes}


def _amount(chunk: RowChunk, name: str) -> pl.Series:
    _fill_bare_0x(chunk, name)
    return chunk.require(name, chunk.amount(name))


def _transactions(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    _fill_bare_0x(chunk, *_GAS)
    chunk.clear("input", chunk.text("input") == "deprecated")
    return _API.transactions(
        chunk,
        _amount(chunk, "value"),
        **_position(chunk, "transactionIndex"),
        nonce=chunk.quantity("nonce"),
        gas=chunk.quantity("gas"),
        gas_price=chunk.quantity("gasPrice"),
        gas_used=chunk.quantity("gasUsed"),
        selector=chunk.data("input", first_bytes=4),
        # Receipts have had a status only since Byzantium.
        succeeded=chunk.flag("txreceipt_status").fill_null(~chunk.flag("isError")),
    )


def _internal_transfers(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    cause = "the row is a transaction among internal ones (save each action in its own table)"
    chunk.reject(chunk.text("nonce").is_not_null(), cause)
    failed = chunk.flag("isError").fill_null(False)
    call_type = chunk.text("callType").fill_null(chunk.text("type"))
    return _API.internal_transfers(chunk, _amount(chunk, "value"), failed, call_type)


def _token_transfers(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    place = _position(chunk, "transactionIndex", "logIndex")
    return _API.token_transfers(chunk, _API.token(chunk), _amount(chunk, "value"), False, **place)


def _nft_transfers(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    chunk.drop(chunk.text("tokenValue").is_not_null(), ERC_1155)
    place = _position(chunk, "transactionIndex", "logIndex")
    return _API.token_transfers(chunk, _API.token(chunk), _amount(chunk, "tokenID"), True, **place)


def _logs(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    time = chunk.text("timeStamp")
    seconds = time.str.extract("^0x([0-9a-fA-F]{1,12})$").str.to_integer(base=16)
    chunk.rewrite("timeStamp", seconds.cast(pl.String).fill_null(time))
    # Blockscout fills the list of topics up to four with nulls.
    chunk.rewrite("topics", chunk.text("topics").str.replace("(,?None)+$", ""))
    columns = {
        **_position(chunk, "transactionIndex", "logIndex"),
        "address": chunk.require("address", chunk.address("address")),
        **chunk.topics("topics"),
        "data": chunk.data("data").fill_null(b""),
    }
    return _API.fragments(chunk, FragmentKind.LOGS, _API.block_of(chunk), columns)


def _has(columns: Columns, *marks: str) -> bool:
    is_event = columns.count(*_EVENT) > 2 and not columns.any("from_address", "Blockno", "topics")
    return is_event and columns.any(*marks)


def _is_internal(columns: Columns) -> bool:
    is_transaction = columns.any("nonce", "gasPrice", "txreceipt_status")
    return _has(columns, "traceId", "callType") or (
        _has(columns, "type", "errCode") and columns.any("isError") and not is_transaction
    )


def _is_logs(columns: Columns) -> bool:
    is_bigquery = columns.any("block_timestamp", "removed")
    return columns.all("topics", "timeStamp", "gasPrice", "gasUsed") and not is_bigquery


LAYOUTS = (
    TableLayout(
        "an explorer's NFT transfers",
        lambda columns: _has(columns, "tokenID"),
        (*_EVENT, "contractAddress", "tokenID"),
        (*_POSITION, "logIndex", "tokenValue"),
        _nft_transfers,
        _ALIASES,
    ),
    TableLayout(
        "an explorer's token transfers",
        lambda columns: _has(columns, "tokenDecimal", "tokenSymbol", "tokenName", "logIndex"),
        (*_EVENT, "contractAddress", "value"),
        (*_POSITION, "logIndex"),
        _token_transfers,
        _ALIASES,
    ),
    TableLayout(
        "an explorer's internal transactions",
        _is_internal,
        (*_EVENT, "value"),
        ("hash", "contractAddress", "type", "callType", "isError", "nonce"),
        _internal_transfers,
        _ALIASES,
    ),
    TableLayout(
        "an explorer's transactions",
        lambda columns: _has(columns, "isError", "txreceipt_status"),
        (*_EVENT, "value"),
        (*_POSITION, *_GAS, "input", "contractAddress", "isError", "txreceipt_status"),
        _transactions,
        _ALIASES,
    ),
    TableLayout(
        "an explorer's logs",
        _is_logs,
        ("blockNumber", "timeStamp", "address", "topics", "data"),
        (*_POSITION, "logIndex"),
        _logs,
        _ALIASES,
    ),
)
