"""What "CSV Export" gives on Etherscan, BscScan and PolygonScan, in old and new headers.

What "Download Page Data" gives on an explorer: its table of transactions, as displayed.

Token amounts that an explorer divided by decimals which its export does not state.
"""

import re
from functools import partial

import polars as pl

from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError
from txhound.sources.formats.cells import FLOAT_DIGITS
from txhound.sources.formats.chunk import RowChunk
from txhound.sources.formats.decimals import COIN_DECIMALS, DecimalColumn
from txhound.sources.formats.explorer_rows import ERC_1155, ExplorerDialect
from txhound.sources.formats.layout import Columns, TableLayout, normalise_name
from txhound.sources.fragments import FragmentKind

_EXPORT = ExplorerDialect("Blockno", "UnixTimestamp", "Txhash", "From", "To", "ContractAddress")
_EVENT = ("Txhash", "Blockno", "UnixTimestamp", "From", "To")
_CHAIN_IDS = {network.coin: network.chain_id for network in NETWORKS.values()}
_CHAIN_IDS["MATIC"] = NETWORKS[Chain.POLYGON].chain_id

_VALUES = ("Value_IN", "Value_OUT")
_OTHER_NUMBERS = ("TxnFee", "Historical $Price", "USDValueDayOfTx")
_ALIASES = {
    "Txhash": ("Transaction Hash", "Parent Transaction Hash", "Txn Hash"),
    "Blockno": ("Block", "Block Number"),
    "UnixTimestamp": ("DateTime (UTC)", "DateTime", "Date Time (UTC)"),
    "To": ("TxTo",),
    "TokenValue": ("Value", "Quantity"),
    **{name: tuple(f"{name}({coin})" for coin in _CHAIN_IDS) for name in (*_VALUES, "TxnFee")},
    "Historical $Price": tuple(f"Historical $Price/{coin}" for coin in _CHAIN_IDS),
}
_ADVICE = {
    "Blockno": "Old exports lack it, and a time does not tell the block: export the file again, "
    "or fetch the history with txhound download",
    "UnixTimestamp": "DateTime (UTC) can stand for UnixTimestamp, but a local time cannot",
    "Value_IN": f"The coin in its name must be one of {', '.join(_CHAIN_IDS)}",
}
_INNER_ERROR = (
    "warning: Error(1) is read as a failure, though the explorer also writes it when only a call "
    "inside failed. An API reply or a table with the transaction's status corrects it"
)
_ADDRESS = "0x([0-9a-f]{40})(?![0-9a-f])"

_export_layout = partial(TableLayout, aliases=_ALIASES, advice=_ADVICE, has_spare_cell=True)


def is_export(columns: Columns) -> bool:
    is_marked = columns.any("Blockno", "UnixTimestamp", "DateTime (UTC)") or (
        columns.any("DateTime") and columns.any("Txhash", "Transaction Hash")
    )
    return is_marked and columns.any("From", "To") and not columns.any("from_address")


def _value(chunk: RowChunk, *, gives_way: bool) -> pl.Series:
    """`gives_way` doubts the amounts, unless one is too long to have been in a spreadsheet."""
    spelling = normalise_name(chunk.heading.spelling("Value_IN"))
    for coin, chain_id in _CHAIN_IDS.items():
        if spelling.endswith(f"({coin.lower()})"):
            chunk.name_chains(chunk.everywhere(chain_id))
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


def _transactions(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    value = _value(chunk, gives_way=False)
    status = chunk.text("Status").str.to_lowercase()
    chunk.reject(~status.str.starts_with("error"), "Status is not empty or like Error(0)", "Status")
    is_doubtful = (status == "error(1)").fill_null(False)
    chunk.mark_inexact(is_doubtful)
    chunk.remark(is_doubtful, _INNER_ERROR)
    outcome = {"succeeded": status.is_null()} if chunk.has("Status") else {}
    return _EXPORT.transactions(chunk, value, **outcome)


def _internal_transfers(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    # With no index to join by, an amount that a spreadsheet cut short would count twice.
    value = _value(chunk, gives_way=True)
    chunk.require("Txhash", chunk.text("Txhash"))
    failed = chunk.text("Status").str.to_lowercase().str.starts_with("error").fill_null(False)
    chunk.clear("Status", failed)
    failed |= chunk.flag("Status").fill_null(False) | chunk.text("ErrCode").is_not_null()
    return _EXPORT.internal_transfers(chunk, value, failed, chunk.text("Type"))


def _tokens(chunk: RowChunk) -> pl.Series:
    if chunk.has("ContractAddress"):
        return _EXPORT.token(chunk)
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


def _token_transfers(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    tokens = _tokens(chunk)
    chunk.require("Txhash", chunk.text("Txhash"))
    chunk.rewrite("USDValueDayOfTx", chunk.text("USDValueDayOfTx").str.strip_chars("$ "))
    amounts = DecimalColumn(chunk, "TokenValue", _OTHER_NUMBERS)
    chunk.note_rounding("TokenValue", amounts.has_exponent)
    value = chunk.require("TokenValue", _smallest_units(chunk, amounts, tokens))
    return _EXPORT.token_transfers(chunk, tokens, value, False)


def _nft_transfers(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    is_several = ~chunk.text("Quantity").str.contains("^1([.,]0+)?$")
    is_1155 = chunk.text("Type").str.contains("1.?155").fill_null(is_several)
    chunk.drop(is_1155.fill_null(False), ERC_1155)
    token_id = chunk.require("TokenId", chunk.amount("TokenId"))
    return _EXPORT.token_transfers(chunk, _tokens(chunk), token_id, True)


def _has_coin_values(columns: Columns) -> bool:
    return is_export(columns) and columns.any_starting(*_VALUES)


def _is_token_transfers(columns: Columns) -> bool:
    is_of_wallet = columns.any("TokenValue", "TokenName", "TokenSymbol")
    # The table of a web page has a column of tokens' names, and may be of several tokens.
    is_of_token = columns.any("Quantity") and not columns.any("Token")
    return is_export(columns) and (is_of_wallet or is_of_token)


_EXPORT_LAYOUTS = (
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
)


_USUAL_DECIMALS = 18
# The most used tokens that have fewer. BSC's have the usual number.
_KNOWN_DECIMALS = {
    "dac17f958d2ee523a2206206994597c13d831ec7": 6,  # USDT on Ethereum
    "a0b86991c6218b36c1d19d4a2e9eb0ce3606eb48": 6,  # USDC on Ethereum
    "2260fac5e5542a773aa44fbcfedf7c193bc2c599": 8,  # WBTC on Ethereum
    "c2132d05d31c914a87c6611c10748aeb04b58e8f": 6,  # USDT on Polygon
    "3c499c542cef5e3811e1192ce70d8cc03d5c3359": 6,  # USDC on Polygon
    "2791bca1f2de4661ed88a30c99a7a9449aa84174": 6,  # bridged USDC on Polygon
    "1bfd67037b42cf73acf2047067bd4f2c47d9bfd6": 8,  # WBTC on Polygon
}
_DECIMALS_ASSUMED = (
    f"warning: the export does not state tokens' decimals, so {_USUAL_DECIMALS} are assumed and "
    "amounts may be off by a power of ten. Logs or API replies of the same transfers correct them"
)


def _smallest_units(chunk: RowChunk, amounts: DecimalColumn, tokens: pl.Series) -> pl.Series:
    """Keeps every digit, by which the merge knows a row's exact twin."""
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


_UNIT_DECIMALS = {**dict.fromkeys(_CHAIN_IDS, COIN_DECIMALS), "GWEI": 9, "WEI": 0}
_AMOUNT = r"^(?<number>.*?)\s*(?<unit>[A-Z]*)$"
_ROUNDED_FOR_DISPLAY = (
    "warning: a page's amounts are rounded for display; the CSV Export has them exactly"
)


def _page_value(chunk: RowChunk) -> pl.Series:
    name = "Amount" if chunk.has("Amount") else "Value"
    text = chunk.require(name, chunk.text(name))
    number, unit = text.str.to_uppercase().str.extract_groups(_AMOUNT).struct.unnest()
    decimals = unit.replace_strict(_UNIT_DECIMALS, default=None, return_dtype=pl.Int64)
    chunk.checked(name, text, decimals, f"an amount with its unit ({', '.join(_CHAIN_IDS)} or wei)")
    chunk.name_chains(unit.replace_strict(_CHAIN_IDS, default=None, return_dtype=pl.Int64))
    chunk.rewrite(name, number)
    value = chunk.require(name, DecimalColumn(chunk, name).exactly(decimals))
    chunk.mark_inexact(True)
    chunk.remark(chunk.everywhere(True), _ROUNDED_FOR_DISPLAY)
    return value


def _page_succeeded(chunk: RowChunk, success: str) -> pl.Series:
    status = chunk.text("Status").str.to_lowercase()
    is_known = status.str.contains("^(success|fail|error)")
    chunk.reject(~is_known, "Status is not Success, Fail or an error", "Status")
    return status.str.contains(success)


def _mark_creations(chunk: RowChunk) -> None:
    """The new contract stands under To, as its address with this tag or as the tag alone."""
    tag = "(?i)^contract creation$"
    chunk.clear("To", chunk.text("To").str.contains(tag))
    chunk.rewrite("ContractAddress", chunk.text("To"))
    chunk.clear("To", chunk.text("To_Nametag").str.contains(tag))


def _page_transactions(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    _mark_creations(chunk)
    succeeded = _page_succeeded(chunk, "^(success|error in internal)")
    return _EXPORT.transactions(chunk, _page_value(chunk), succeeded=succeeded)


def _page_internal_transfers(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    failed = ~_page_succeeded(chunk, "^success").fill_null(True)
    return _EXPORT.internal_transfers(chunk, _page_value(chunk), failed, chunk.text("Type"))


def _is_page(columns: Columns, mark: str) -> bool:
    # A token can call itself ETH, so a unit does not prove that the coin is meant.
    is_of_coins = columns.any("Amount", "Value") and not columns.any("Token", "Asset")
    return is_export(columns) and is_of_coins and columns.any(mark)


_PAGE_LAYOUTS = (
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

LAYOUTS = (*_EXPORT_LAYOUTS, *_PAGE_LAYOUTS)
