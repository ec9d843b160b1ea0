"""Reads the CSV files of block explorers, whose amounts are in whole coins or tokens.

They are "CSV Export" on Etherscan, BscScan and PolygonScan, in old and new headers; "Download
Page Data", which is a table as it was displayed; and XBlock's phishing data set.
"""

import re
from collections.abc import Sequence
from functools import partial

import polars as pl

from txhound.chain.networks import BUILT_IN
from txhound.errors import InputError
from txhound.sources.formats.cells import FLOAT_DIGITS, decimal_words
from txhound.sources.formats.explorer_api import ERC_1155, ExplorerDialect
from txhound.sources.formats.tables import (
    SELECTOR_BYTES,
    Columns,
    FragmentTables,
    RowChunk,
    TableLayout,
    normalise_name,
)

_EXPORT = ExplorerDialect("Blockno", "UnixTimestamp", "Txhash", "From", "To", "ContractAddress")
_XBLOCK = ExplorerDialect("BlockHeight", "TimeStamp", "TxHash", "From", "To", "ContractAddress")
_EVENT = ("Txhash", "Blockno", "UnixTimestamp", "From", "To")
_COINS = {**{network.coin: network.coin for network in BUILT_IN.values()}, "MATIC": "POL"}
"""Each coin by the names that explorers have given it."""

_VALUES = ("Value_IN", "Value_OUT")
_OTHER_NUMBERS = ("TxnFee", "Historical $Price", "USDValueDayOfTx")
_ALIASES = {
    "Txhash": ("Transaction Hash", "Parent Transaction Hash", "Txn Hash"),
    "Blockno": ("Block", "Block Number"),
    "UnixTimestamp": ("DateTime (UTC)", "DateTime", "Date Time (UTC)"),
    "To": ("TxTo",),
    "TokenValue": ("Value", "Quantity"),
    **{name: tuple(f"{name}({coin})" for coin in _COINS) for name in (*_VALUES, "TxnFee")},
    "Historical $Price": tuple(f"Historical $Price/{coin}" for coin in _COINS),
}
_ADVICE = {
    "Blockno": "Old exports lack it, and a time does not tell the block: export the file again, "
    "or fetch the history with txhound download",
    "UnixTimestamp": "DateTime (UTC) can stand for UnixTimestamp, but a local time cannot",
    "Value_IN": f"The coin in its name must be one of {', '.join(_COINS)}",
}
_INNER_ERROR = (
    "warning: Error(1) is read as a failure, though the explorer also writes it when only a call "
    "inside failed. An API reply or a table with the transaction's status corrects it"
)
_FLOATS = (
    "warning: XBlock wrote its values as floats, so the last digits of long ones are not exact"
)
_ROUNDED_FOR_DISPLAY = (
    "warning: a page's amounts are rounded for display; the CSV Export has them exactly"
)
_ADDRESS = "0x([0-9a-f]{40})(?![0-9a-f])"
_EXPONENT = "(?:[eE][+-]?[0-9]{1,3})?"
_PARTS = r"^(?<whole>[0-9]*)\.?(?<fraction>[0-9]*)(?:[eE]\+?(?<exponent>-?[0-9]+))?$"
_AMOUNT = r"^(?<number>.*?)\s*(?<unit>[A-Z]*)$"
_COIN_DECIMALS = 18
_UNIT_DECIMALS = {**dict.fromkeys(_COINS, _COIN_DECIMALS), "GWEI": 9, "WEI": 0}
_USUAL_DECIMALS = 18
_KNOWN_DECIMALS = {
    address.hex(): token.decimals
    for network in BUILT_IN.values()
    for address, token in network.tokens.items()
    if token.decimals != _USUAL_DECIMALS
}
_DECIMALS_ASSUMED = (
    f"warning: the export does not state tokens' decimals, so {_USUAL_DECIMALS} are assumed and "
    "amounts may be off by a power of ten. Logs or API replies of the same transfers correct them"
)

_export_layout = partial(TableLayout, aliases=_ALIASES, advice=_ADVICE, has_spare_cell=True)


class _DecimalColumn:
    """A column of amounts such as 1,234.5, read without a float. Bad cells give nulls."""

    def __init__(self, chunk: RowChunk, name: str, witnesses: Sequence[str] = ()) -> None:
        """`witnesses` are other columns of numbers, which can show what a comma means."""
        self._chunk = chunk
        self._name = name
        parts = _plain_decimals(chunk, name, witnesses).str.extract_groups(_PARTS).struct.unnest()
        self.has_exponent = parts["exponent"].is_not_null()
        fraction = parts["fraction"].str.strip_chars_end("0")
        self._digits = (parts["whole"] + fraction).str.strip_chars_start("0")
        exponent = parts["exponent"].cast(pl.Int64).fill_null(0)
        self.places = fraction.str.len_bytes().cast(pl.Int64) - exponent
        self.significant_digits = self._digits.str.strip_chars_end("0").str.len_bytes()

    def scaled(self, decimals: pl.Series | int) -> pl.Series:
        """Return words in smallest units, with further places cut off; null beyond uint256."""
        length = (self._digits.str.len_bytes().cast(pl.Int64) - self.places + decimals).clip(0)
        return decimal_words(self._digits.str.pad_end(length, "0").str.slice(0, length))

    def exactly(self, decimals: pl.Series | int) -> pl.Series:
        cause = f"{self._name} has more decimal places than the coin or token has"
        self._chunk.reject(self.places > decimals, cause, self._name)
        return self.checked(self.scaled(decimals))

    def checked(self, words: pl.Series) -> pl.Series:
        return self._chunk.checked(self._name, self._digits, words, "below 2^256 smallest units")


def _plain_decimals(chunk: RowChunk, name: str, witnesses: Sequence[str]) -> pl.Series:
    """Respell as plain decimals. 1,234 and 1.234 are read as the numbers around them are."""
    text = chunk.text(name)
    by_point, by_comma = _readings(text)
    either = chunk.checked(name, text, by_point.fill_null(by_comma), "an amount, like 1,234.5")
    is_ambiguous = by_point != by_comma
    if not is_ambiguous.any():
        return either
    points, commas = _readings(pl.concat([text, *map(chunk.text, witnesses)], rechunk=True))
    has_point = (points.is_not_null() & commas.is_null()).any()
    has_comma = (commas.is_not_null() & points.is_null()).any()
    if has_comma and not has_point:
        return by_comma
    # Where the comma marks decimals, a spreadsheet does not put it between cells.
    if has_comma or not (has_point or chunk.header.delimiter in (",", None)):
        cause = (
            f"{name} is ambiguous, as the file does not show whether a comma or a point marks "
            "decimals (use the export as it was downloaded)"
        )
        chunk.reject(is_ambiguous, cause, name)
    return either


def _readings(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    return _read_with_marks(text, mark=".", group=","), _read_with_marks(text, mark=",", group=".")


def _read_with_marks(text: pl.Series, mark: str, group: str) -> pl.Series:
    separator = rf"[{group}'\u2019\s]"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+(?:[{mark}][0-9]+)?"
    ungrouped = rf"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}"
    number = text.str.extract(rf"^\+?({grouped}|{ungrouped})$")
    return number.str.replace_all(separator, "").str.replace(",", ".", literal=True)


def is_export(columns: Columns) -> bool:
    is_marked = columns.any("Blockno", "UnixTimestamp", "DateTime (UTC)") or (
        columns.any("DateTime") and columns.any("Txhash", "Transaction Hash")
    )
    return is_marked and columns.any("From", "To") and not columns.any("from_address")


def _value(chunk: RowChunk, *, gives_way: bool) -> pl.Series:
    """Read the coins. `gives_way` marks them inexact, unless one is too long for a spreadsheet."""
    spelling = normalise_name(chunk.header.spelling("Value_IN"))
    for name, coin in _COINS.items():
        if spelling.endswith(f"({name.lower()})"):
            chunk.name_chains(chunk.everywhere(coin))
    words = []
    for name in _VALUES:
        amounts = _DecimalColumn(chunk, name, (*_VALUES, *_OTHER_NUMBERS))
        words.append(chunk.require(name, amounts.exactly(_COIN_DECIMALS)))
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
    return _EXPORT.transactions(chunk, value, **outcome)


def _internal_transfers(chunk: RowChunk) -> FragmentTables:
    # With no index to join by, an amount that a spreadsheet cut short would count twice.
    value = _value(chunk, gives_way=True)
    chunk.require("Txhash", chunk.text("Txhash"))
    failed = chunk.text("Status").str.to_lowercase().str.starts_with("error").fill_null(False)
    chunk.clear("Status", failed)
    failed |= chunk.flag("Status").fill_null(False) | chunk.text("ErrCode").is_not_null()
    return _EXPORT.internal_transfers(chunk, value, failed, chunk.text("Type"))


def _tokens(chunk: RowChunk) -> pl.Series:
    if chunk.has("ContractAddress"):
        return _EXPORT.required(chunk, _EXPORT.contract)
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
    chunk.require("Txhash", chunk.text("Txhash"))
    chunk.rewrite("USDValueDayOfTx", chunk.text("USDValueDayOfTx").str.strip_chars("$ "))
    amounts = _DecimalColumn(chunk, "TokenValue", _OTHER_NUMBERS)
    chunk.note_rounding("TokenValue", amounts.has_exponent)
    value = chunk.require("TokenValue", _smallest_units(chunk, amounts, tokens))
    return _EXPORT.token_transfers(chunk, tokens, value, {}, is_nft=False)


def _nft_transfers(chunk: RowChunk) -> FragmentTables:
    is_several = ~chunk.text("Quantity").str.contains("^1([.,]0+)?$")
    is_1155 = chunk.text("Type").str.contains("1.?155").fill_null(is_several)
    chunk.drop(is_1155.fill_null(False), ERC_1155)
    token_id = chunk.require("TokenId", chunk.amount("TokenId"))
    return _EXPORT.token_transfers(chunk, _tokens(chunk), token_id, {}, is_nft=True)


def _has_coin_values(columns: Columns) -> bool:
    return is_export(columns) and columns.any_starting(*_VALUES)


def _is_token_transfers(columns: Columns) -> bool:
    is_of_wallet = columns.any("TokenValue", "TokenName", "TokenSymbol")
    # The table of a web page has a column of tokens' names, and may be of several tokens.
    is_of_token = columns.any("Quantity") and not columns.any("Token")
    return is_export(columns) and (is_of_wallet or is_of_token)


def _smallest_units(chunk: RowChunk, amounts: _DecimalColumn, tokens: pl.Series) -> pl.Series:
    """Scale token amounts, keeping every digit: by those the merge finds the exact row."""
    known = tokens.bin.encode("hex").replace_strict(
        _KNOWN_DECIMALS, default=None, return_dtype=pl.Int64
    )
    fewest = amounts.places.clip(0)
    decimals = known.fill_null(_USUAL_DECIMALS)
    # Spam tokens send amounts that fit in 256 bits only with fewer decimals.
    words = amounts.scaled(decimals.zip_with(decimals >= fewest, fewest))
    words = amounts.checked(words.fill_null(amounts.scaled(fewest)))
    chunk.mark_inexact(True)
    chunk.remark(known.is_null() | (known < fewest), _DECIMALS_ASSUMED)
    return words


def _page_value(chunk: RowChunk) -> pl.Series:
    name = "Amount" if chunk.has("Amount") else "Value"
    text = chunk.require(name, chunk.text(name))
    number, unit = text.str.to_uppercase().str.extract_groups(_AMOUNT).struct.unnest()
    decimals = unit.replace_strict(_UNIT_DECIMALS, default=None, return_dtype=pl.Int64)
    chunk.checked(name, text, decimals, f"an amount with its unit ({', '.join(_COINS)} or wei)")
    chunk.name_chains(unit.replace_strict(_COINS, default=None, return_dtype=pl.String))
    chunk.rewrite(name, number)
    value = chunk.require(name, _DecimalColumn(chunk, name).exactly(decimals))
    chunk.mark_inexact(True)
    chunk.remark(chunk.everywhere(True), _ROUNDED_FOR_DISPLAY)
    return value


def _page_succeeded(chunk: RowChunk, success: str) -> pl.Series:
    status = chunk.text("Status").str.to_lowercase()
    is_known = status.str.contains("^(success|fail|error)")
    chunk.reject(~is_known, "Status is not Success, Fail or an error", "Status")
    return status.str.contains(success)


def _mark_creations(chunk: RowChunk) -> None:
    """Move a new contract out of To, where it is tagged as such or replaced by the tag."""
    tag = "(?i)^contract creation$"
    chunk.clear("To", chunk.text("To").str.contains(tag))
    chunk.rewrite("ContractAddress", chunk.text("To"))
    chunk.clear("To", chunk.text("To_Nametag").str.contains(tag))


def _page_transactions(chunk: RowChunk) -> FragmentTables:
    _mark_creations(chunk)
    succeeded = _page_succeeded(chunk, "^(success|error in internal)")
    return _EXPORT.transactions(chunk, _page_value(chunk), succeeded=succeeded)


def _page_internal_transfers(chunk: RowChunk) -> FragmentTables:
    failed = ~_page_succeeded(chunk, "^success").fill_null(True)
    return _EXPORT.internal_transfers(chunk, _page_value(chunk), failed, chunk.text("Type"))


def _is_page(columns: Columns, mark: str) -> bool:
    # A token can call itself ETH, so a unit does not prove that the coin is meant.
    is_of_coins = columns.any("Amount", "Value") and not columns.any("Token", "Asset")
    return is_export(columns) and is_of_coins and columns.any(mark)


def _xblock_transactions(chunk: RowChunk) -> FragmentTables:
    amounts = _DecimalColumn(chunk, "Value")
    value = chunk.require("Value", amounts.checked(amounts.scaled(_COIN_DECIMALS)))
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
    _export_layout(
        "an explorer's internal transactions",
        lambda columns: _has_coin_values(columns) and columns.any("TxTo", "ParentTxFrom", "Type"),
        (*_EVENT, *_VALUES),
        ("ContractAddress", "Status", "ErrCode", "Type", *_OTHER_NUMBERS),
        _internal_transfers,
    ),
    _export_layout(
        "an explorer's transactions",
        _has_coin_values,
        (*_EVENT, *_VALUES),
        ("ContractAddress", "Status", *_OTHER_NUMBERS),
        _transactions,
    ),
    _export_layout(
        "an explorer's NFT transfers",
        lambda columns: (
            is_export(columns)
            and columns.any("TokenId")
            and (columns.any("ContractAddress") or not columns.any("Token", "Item", "From_Nametag"))
        ),
        (*_EVENT, "TokenId"),
        ("ContractAddress", "Type", "Quantity"),
        _nft_transfers,
    ),
    _export_layout(
        "an explorer's token transfers",
        lambda columns: _is_token_transfers(columns) and not columns.any("TokenId"),
        (*_EVENT, "TokenValue"),
        ("ContractAddress", *_OTHER_NUMBERS),
        _token_transfers,
    ),
    _export_layout(
        "an explorer's page of internal transactions",
        lambda columns: _is_page(columns, "Parent Transaction Hash"),
        _EVENT,
        ("Amount", "Value", "Status", "Type"),
        _page_internal_transfers,
    ),
    _export_layout(
        "an explorer's page of transactions",
        lambda columns: _is_page(columns, "Txn Fee"),
        _EVENT,
        ("Amount", "Value", "Status", "To_Nametag"),
        _page_transactions,
    ),
)
