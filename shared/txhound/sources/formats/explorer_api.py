"""Reads the rows of Etherscan's API and its clones, inside their replies or saved as a table.

`ExplorerDialect` holds what they share with explorers' exports, which differ in column names.
"""

from dataclasses import dataclass
from functools import partial

import polars as pl

from txhound.sources.formats.bigquery import (
    ERC_1155,
    STATUS_NAMES,
    VALUELESS_CALL_TYPES,
    warn_of_whole_coins,
)
from txhound.sources.formats.columns import Columns
from txhound.sources.formats.rows import SELECTOR_BYTES, FragmentTables, RowChunk
from txhound.sources.formats.tables import TableLayout
from txhound.sources.fragments import FragmentKind
from txhound.sources.limits import MAX_INDEX

_Columns = dict[str, pl.Series]


@dataclass(frozen=True)
class ExplorerDialect:
    """A source's names for the columns that all its tables have."""

    block: str
    time: str
    hash: str
    sender: str
    recipient: str
    contract: str

    def transactions(
        self, chunk: RowChunk, value: pl.Series, **details: pl.Series
    ) -> FragmentTables:
        block = self.block_of(chunk)
        is_genesis = block["block_number"] == 0
        if is_genesis.any():
            for name in (self.hash, self.sender):
                chunk.clear(name, is_genesis & chunk.text(name).str.contains("(?i)^genesis"))
        recipient = self._address(chunk, self.recipient)
        chunk.clear(self.contract, recipient.is_not_null())
        columns = {
            "from_address": self.required(chunk, self.sender, ~is_genesis),
            "to_address": recipient,
            "contract_address": self._address(chunk, self.contract),
            "value": value,
        }
        return self.fragments(chunk, FragmentKind.TRANSACTIONS, block, columns | details)

    def internal_transfers(
        self, chunk: RowChunk, value: pl.Series, failed: pl.Series, call_type: pl.Series
    ) -> FragmentTables:
        """Read calls without a path in the call tree: an API's `traceId` only looks like one."""
        block = self.block_of(chunk)
        moves = ~failed & (value != pl.Series([bytes(32)])).fill_null(False)
        moves &= ~call_type.str.to_lowercase().fill_null("").is_in(VALUELESS_CALL_TYPES)
        chunk.clear(self.contract, chunk.text(self.recipient).is_not_null())
        created = self._address(chunk, self.contract)
        recipient = self._address(chunk, self.recipient).fill_null(created)
        columns = {
            "from_address": self.required(chunk, self.sender, moves),
            "to_address": chunk.require(self.recipient, recipient, moves),
            "value": value,
        }
        chunk.remark(~moves, "not internal transfers: calls that failed or moved no value")
        return self.fragments(chunk, FragmentKind.INTERNAL_TRANSFERS, block, columns, moves)

    def token_transfers(
        self, chunk: RowChunk, token: pl.Series, value: pl.Series, details: _Columns, is_nft: bool
    ) -> FragmentTables:
        block = self.block_of(chunk)
        columns = {
            "token_address": token,
            "from_address": self.required(chunk, self.sender),
            "to_address": self.required(chunk, self.recipient),
            "value": value,
            "is_nft": chunk.everywhere(is_nft),
        }
        return self.fragments(chunk, FragmentKind.TOKEN_TRANSFERS, block, columns | details)

    def block_of(self, chunk: RowChunk) -> _Columns:
        block = chunk.block(self.block, self.time, "blockHash")
        chunk.require(self.time, chunk.text(self.time))
        return block

    def fragments(
        self,
        chunk: RowChunk,
        kind: FragmentKind,
        block: _Columns,
        columns: _Columns,
        where: pl.Series | bool = True,
    ) -> FragmentTables:
        place = {"block_number": block["block_number"], "transaction_hash": chunk.hash(self.hash)}
        return chunk.fragments(kind, place | columns, block, where)

    def required(self, chunk: RowChunk, name: str, where: pl.Series | bool = True) -> pl.Series:
        return chunk.require(name, self._address(chunk, name), where)

    def _address(self, chunk: RowChunk, name: str) -> pl.Series:
        cause = f"{name} is shortened, as on a web page (the explorer's CSV Export has it whole)"
        chunk.reject(chunk.text(name).str.contains(r"^0x.*(\.\.\.|…)"), cause, name)
        return chunk.address(name)


_API = ExplorerDialect("blockNumber", "timeStamp", "hash", "from", "to", "contractAddress")
_EVENT = ("timeStamp", "from", "to")
_POSITION = ("blockNumber", "hash", "blockHash", "transactionIndex")
_GAS = ("nonce", "gas", "gasPrice", "gasUsed")
_ALIASES = {"hash": ("transactionHash", "txHash"), "txreceipt_status": STATUS_NAMES}
_layout = partial(
    TableLayout, aliases=_ALIASES, harmless=("tokenDecimal", "tokenSymbol", "tokenName", "errCode")
)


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


def _transactions(chunk: RowChunk) -> FragmentTables:
    _fill_bare_0x(chunk, *_GAS)
    chunk.clear("input", chunk.text("input") == "deprecated")
    value = _amount(chunk, "value")
    if not (chunk.has("isError") or chunk.has("txreceipt_status")):
        cause = (
            "the row has both a recipient and a contractAddress, as a token transfer does: keep "
            "the column tokenSymbol in a table of those"
        )
        has_both = chunk.text("to").is_not_null() & chunk.text("contractAddress").is_not_null()
        chunk.reject(has_both, cause)
        warn_of_whole_coins(chunk, value)
    return _API.transactions(
        chunk,
        value,
        **_position(chunk, "transactionIndex"),
        nonce=chunk.quantity("nonce"),
        gas=chunk.quantity("gas"),
        gas_price=chunk.quantity("gasPrice"),
        gas_used=chunk.quantity("gasUsed"),
        selector=chunk.data("input", first_bytes=SELECTOR_BYTES),
        code=chunk.code("input", where=chunk.text("to").is_null()),
        # Receipts have had a status only since Byzantium.
        succeeded=chunk.outcome("txreceipt_status").fill_null(~chunk.flag("isError")),
    )


def _internal_transfers(chunk: RowChunk) -> FragmentTables:
    cause = "the row is a transaction among internal ones (save each action in its own table)"
    chunk.reject(chunk.text("nonce").is_not_null(), cause)
    failed = chunk.flag("isError").fill_null(False)
    call_type = chunk.text("callType").fill_null(chunk.text("type"))
    return _API.internal_transfers(chunk, _amount(chunk, "value"), failed, call_type)


def _token_transfers(chunk: RowChunk) -> FragmentTables:
    place = _position(chunk, "transactionIndex", "logIndex")
    token, value = _API.required(chunk, _API.contract), _amount(chunk, "value")
    return _API.token_transfers(chunk, token, value, place, is_nft=False)


def _nft_transfers(chunk: RowChunk) -> FragmentTables:
    chunk.drop(chunk.text("tokenValue").is_not_null(), ERC_1155)
    place = _position(chunk, "transactionIndex", "logIndex")
    token, value = _API.required(chunk, _API.contract), _amount(chunk, "tokenID")
    return _API.token_transfers(chunk, token, value, place, is_nft=True)


def _logs(chunk: RowChunk) -> FragmentTables:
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
    is_event = columns.count("blockNumber", *_EVENT) > 2
    is_event &= not columns.any("from_address", "Blockno", "topics")
    return is_event and columns.any(*marks)


def _is_internal(columns: Columns) -> bool:
    is_transaction = columns.any("nonce", "gasPrice", "txreceipt_status")
    return _has(columns, "traceId", "callType") or (
        _has(columns, "type", "errCode") and columns.any("isError") and not is_transaction
    )


def _is_transactions(columns: Columns) -> bool:
    # Users drop the columns that they do not need.
    is_bare = columns.all("timeStamp", "value") and not columns.any_starting("token", "asset")
    return _has(columns, "isError", "txreceipt_status") or (is_bare and _has(columns, "from"))


def _is_logs(columns: Columns) -> bool:
    is_bigquery = columns.any("block_timestamp", "removed")
    return columns.all("topics", "timeStamp", "gasPrice", "gasUsed") and not is_bigquery


LAYOUTS = (
    _layout(
        "an explorer's NFT transfers",
        lambda columns: _has(columns, "tokenID"),
        (*_EVENT, "contractAddress", "tokenID"),
        (*_POSITION, "logIndex", "tokenValue"),
        _nft_transfers,
    ),
    _layout(
        "an explorer's token transfers",
        lambda columns: _has(columns, "tokenDecimal", "tokenSymbol", "tokenName", "logIndex"),
        (*_EVENT, "contractAddress", "value"),
        (*_POSITION, "logIndex"),
        _token_transfers,
    ),
    _layout(
        "an explorer's internal transactions",
        _is_internal,
        (*_EVENT, "value"),
        ("blockNumber", "hash", "contractAddress", "type", "callType", "isError", "nonce"),
        _internal_transfers,
    ),
    _layout(
        "an explorer's transactions",
        _is_transactions,
        (*_EVENT, "value"),
        (*_POSITION, *_GAS, "input", "contractAddress", "isError", "txreceipt_status"),
        _transactions,
    ),
    _layout(
        "an explorer's logs",
        _is_logs,
        ("blockNumber", "timeStamp", "address", "topics", "data"),
        ("hash", "blockHash", "transactionIndex", "logIndex"),
        _logs,
    ),
)
