"""Reads the CSV files of block explorers, whose amounts are in whole coins or tokens.

They are "CSV Export" on Etherscan, BscScan and PolygonScan, in old and new headers, and XBlock's
phishing data set.
"""

import re
from collections.abc import Callable

import polars as pl

from txhound.chain.networks import BUILT_IN
from txhound.errors import InputError
from txhound.sources.formats.bigquery import ERC_1155, FAILED_TRANSFER
from txhound.sources.formats.cells import FLOAT_DIGITS
from txhound.sources.formats.columns import Columns, normalise_name
from txhound.sources.formats.decimals import COIN_DECIMALS, DecimalColumn, token_amounts
from txhound.sources.formats.explorer_api import ExplorerDialect
from txhound.sources.formats.rows import SELECTOR_BYTES, FragmentTables, RowChunk
from txhound.sources.formats.tables import TableLayout

EXPORT = ExplorerDialect("Blockno", "UnixTimestamp", "Txhash", "From", "To", "ContractAddress")
_XBLOCK = ExplorerDialect("BlockHeight", "TimeStamp", "TxHash", "From", "To", "ContractAddress")
EVENT = ("Txhash", "UnixTimestamp", "From", "To")
"""Old exports have no `Blockno`, so that column is optional."""
COINS = {**{network.coin: network.coin for network in BUILT_IN.values()}, "MATIC": "POL"}
"""Each coin by the names that explorers have given it."""

_VALUES = ("Value_IN", "Value_OUT")
_OTHER_NUMBERS = ("TxnFee", "Historical $Price", "USDValueDayOfTx")
_ALIASES = {
    "Txhash": ("Transaction Hash", "Parent Transaction Hash", "Txn Hash"),
    "Blockno": ("Block", "Block Number"),
    "UnixTimestamp": ("DateTime (UTC)", "DateTime", "Date Time (UTC)", "Age"),
    "To": ("TxTo",),
    "TokenValue": ("Value", "Quantity"),
    **{name: tuple(f"{name}({coin})" for coin in COINS) for name in (*_VALUES, "TxnFee")},
    "Historical $Price": tuple(f"Historical $Price/{coin}" for coin in COINS),
}
_ADVICE = {
    "UnixTimestamp": "DateTime (UTC) can stand for UnixTimestamp, but a local time cannot",
    "Value_IN": f"The coin in its name must be one of {', '.join(COINS)}",
}
_INNER_ERROR = (
    "warning: Error(1) is read as a failure, though the explorer also writes it when only a call "
    "inside failed. An API reply or a table with the transaction's status corrects it"
)
_FLOATS = (
    "warning: XBlock wrote its values as floats, so the last digits of long ones are not exact"
)
_ADDRESS = "0x([0-9a-f]{40})(?![0-9a-f])"


def export_layout(
    title: str,
    matches: Callable[[Columns], bool],
    required: tuple[str, ...],
    optional: tuple[str, ...],
    convert: Callable[[RowChunk], FragmentTables],
) -> TableLayout:
    """Declare one of an explorer's tables, which all share the names of their columns."""
    return TableLayout(
        title,
        matches,
        required,
        ("Blockno", *optional),
        convert,
        _ALIASES,
        harmless=("ErrCode",),
        has_spare_cell=True,
        advice=_ADVICE,
    )


def is_export(columns: Columns) -> bool:
    is_marked = columns.any("Blockno", "UnixTimestamp", "DateTime (UTC)") or (
        columns.any("DateTime", "Age") and columns.any("Txhash", "Transaction Hash")
    )
    return is_marked and columns.any("From", "To") and not columns.any("from_address")


def _value(chunk: RowChunk, *, gives_way: bool) -> pl.Series:
    """Read the coins. `gives_way` marks them inexact, unless one is too long for a spreadsheet."""
    spelling = normalise_name(chunk.header.spelling("Value_IN"))
    for name, coin in COINS.items():
        if spelling.endswith(f"({name.lower()})"):
            chunk.name_chains(chunk.everywhere(coin))
    words = []
    for name in _VALUES:
        amounts = DecimalColumn(chunk, name, (*_VALUES, *_OTHER_NUMBERS))
        words.append(chunk.require(name, amounts.exactly(COIN_DECIMALS)))
        chunk.note_rounding(name, amounts.has_exponent)
        gives_way &= not (amounts.significant_digits > FLOAT_DIGITS).any()
    chunk.mark_inexact(gives_way)
    received, sent = words
    zero = pl.Series([bytes(32)])
    # A transfer to oneself may be in both columns.
    is_torn = (received != zero) & (sent != zero) & (received != sent)
    chunk.reject(is_torn, "Value_IN and Value_OUT are two different amounts", "Value_OUT")
    return received.zip_with(received != zero, sent)


def _transactions(chunk: RowChunk) -> FragmentTables:
    value = _value(chunk, gives_way=False)
    status = chunk.text("Status").str.to_lowercase()
    chunk.reject(~status.str.starts_with("error"), "Status is not empty or like Error(0)", "Status")
    is_doubtful = (status == "error(1)").fill_null(False)
    chunk.mark_inexact(is_doubtful)
    chunk.remark(is_doubtful, _INNER_ERROR)
    outcome = {"succeeded": status.is_null()} if chunk.has("Status") else {}
    return EXPORT.transactions(chunk, value, **outcome)


def _internal_transfers(chunk: RowChunk) -> FragmentTables:
    # With no index to join by, an amount that a spreadsheet cut short would count twice.
    value = _value(chunk, gives_way=True)
    chunk.require("Txhash", chunk.text("Txhash"))
    failed = chunk.text("Status").str.to_lowercase().str.starts_with("error").fill_null(False)
    chunk.clear("Status", failed)
    failed |= chunk.flag("Status").fill_null(False) | chunk.text("ErrCode").is_not_null()
    return EXPORT.internal_transfers(chunk, value, failed, chunk.text("Type"))


def _tokens(chunk: RowChunk) -> pl.Series:
    if chunk.has("ContractAddress"):
        return EXPORT.required(chunk, EXPORT.contract)
    name = chunk.path.name.lower()
    # A wallet's own exports are named export-address-token-0x... and export-address-nfts-0x...
    found = re.findall(f"(?<!address-)token-(?:nft-)?{_ADDRESS}", name)
    if not found and "address-" not in name:
        found = re.findall(_ADDRESS, name)
    if len(set(found)) != 1:
        raise InputError(
            "the export has no ContractAddress column, so the file's name must give the token's "
            "contract: name it export-token-0x<address>.csv, as the explorer does",
            chunk.path,
        )
    chunk.remark(chunk.everywhere(True), f"the token is 0x{found[0]}, by the file's name")
    return chunk.everywhere(bytes.fromhex(found[0]))


def _token_transfers(chunk: RowChunk) -> FragmentTables:
    tokens = _tokens(chunk)
    chunk.drop(chunk.text("Status").str.contains("(?i)^(fail|error.0)"), FAILED_TRANSFER)
    chunk.require("Txhash", chunk.text("Txhash"))
    chunk.rewrite("USDValueDayOfTx", chunk.text("USDValueDayOfTx").str.strip_chars("$ "))
    amounts = DecimalColumn(chunk, "TokenValue", _OTHER_NUMBERS)
    chunk.note_rounding("TokenValue", amounts.has_exponent)
    value = chunk.require("TokenValue", token_amounts(chunk, amounts, tokens))
    return EXPORT.token_transfers(chunk, tokens, value, {}, is_nft=False)


def _nft_transfers(chunk: RowChunk) -> FragmentTables:
    is_several = ~chunk.text("Quantity").str.contains("^1([.,]0+)?$")
    is_1155 = chunk.text("Type").str.contains("1.?155").fill_null(is_several)
    chunk.drop(is_1155.fill_null(False), ERC_1155)
    token_id = chunk.require("TokenId", chunk.amount("TokenId"))
    return EXPORT.token_transfers(chunk, _tokens(chunk), token_id, {}, is_nft=True)


def _has_coin_values(columns: Columns) -> bool:
    return is_export(columns) and columns.any_starting(*_VALUES)


def _is_token_transfers(columns: Columns) -> bool:
    is_of_wallet = columns.any("TokenValue", "TokenName", "TokenSymbol")
    # The table of a web page has a column of tokens' names, and may be of several tokens.
    is_of_token = columns.any("Quantity") and not columns.any("Token")
    return is_export(columns) and (is_of_wallet or is_of_token)


def _xblock_transactions(chunk: RowChunk) -> FragmentTables:
    amounts = DecimalColumn(chunk, "Value")
    value = chunk.require("Value", amounts.checked(amounts.scaled(COIN_DECIMALS)))
    chunk.mark_inexact(True)
    chunk.remark((amounts.significant_digits > FLOAT_DIGITS).fill_null(False), _FLOATS)
    return _XBLOCK.transactions(
        chunk,
        value,
        selector=chunk.data("Input", first_bytes=SELECTOR_BYTES),
        code=chunk.code("Input", where=chunk.text("To").is_null()),
        succeeded=~chunk.flag("isError"),
    )


LAYOUTS = (
    TableLayout(
        "XBlock's transactions",
        lambda columns: columns.all("TxHash", "BlockHeight"),
        ("TxHash", "BlockHeight", "TimeStamp", "From", "To", "Value"),
        ("ContractAddress", "Input", "isError"),
        _xblock_transactions,
    ),
    export_layout(
        "an explorer's internal transactions",
        lambda columns: _has_coin_values(columns) and columns.any("TxTo", "ParentTxFrom", "Type"),
        (*EVENT, *_VALUES),
        ("ContractAddress", "Status", "ErrCode", "Type", *_OTHER_NUMBERS),
        _internal_transfers,
    ),
    export_layout(
        "an explorer's transactions",
        _has_coin_values,
        (*EVENT, *_VALUES),
        ("ContractAddress", "Status", *_OTHER_NUMBERS),
        _transactions,
    ),
    export_layout(
        "an explorer's NFT transfers",
        lambda columns: (
            is_export(columns)
            and columns.any("TokenId")
            and (columns.any("ContractAddress") or not columns.any("Token", "Item", "From_Nametag"))
        ),
        (*EVENT, "TokenId"),
        ("ContractAddress", "Type", "Quantity"),
        _nft_transfers,
    ),
    export_layout(
        "an explorer's token transfers",
        lambda columns: _is_token_transfers(columns) and not columns.any("TokenId"),
        (*EVENT, "TokenValue"),
        ("ContractAddress", "Status", *_OTHER_NUMBERS),
        _token_transfers,
    ),
)
