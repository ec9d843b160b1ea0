"""What "CSV Export" gives on Etherscan, BscScan and PolygonScan, in old and new headers."""

import re
from functools import partial

import polars as pl

from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError
from txhound.sources.cells.chunk import Chunk
from txhound.sources.cells.decimals import COIN_DECIMALS, Decimals
from txhound.sources.cells.numbers import FLOAT_DIGITS
from txhound.sources.formats.explorer_rows import ERC_1155, ExplorerDialect
from txhound.sources.formats.layout import Columns, Layout, squash
from txhound.sources.formats.token_decimals import smallest_units
from txhound.sources.fragments import FragmentKind

EXPORT = ExplorerDialect("Blockno", "UnixTimestamp", "Txhash", "From", "To", "ContractAddress")
EVENT = ("Txhash", "Blockno", "UnixTimestamp", "From", "To")
CHAIN_IDS = {network.coin: network.chain_id for network in NETWORKS.values()}
CHAIN_IDS["MATIC"] = NETWORKS[Chain.POLYGON].chain_id

_VALUES = ("Value_IN", "Value_OUT")
_WITNESSES = ("TxnFee", "Historical $Price", "USDValueDayOfTx")
_ALIASES = {
    "Txhash": ("Transaction Hash", "Parent Transaction Hash", "Txn Hash"),
    "Blockno": ("Block", "Block Number"),
    "UnixTimestamp": ("DateTime (UTC)", "DateTime", "Date Time (UTC)"),
    "To": ("TxTo",),
    "TokenValue": ("Value", "Quantity"),
    **{name: tuple(f"{name}({coin})" for coin in CHAIN_IDS) for name in (*_VALUES, "TxnFee")},
    "Historical $Price": tuple(f"Historical $Price/{coin}" for coin in CHAIN_IDS),
}
_ADVICE = {
    "Blockno": "Old exports lack it, and a time does not tell the block: export the file again, "
    "or fetch the history with txhound download",
    "UnixTimestamp": "DateTime (UTC) can stand for UnixTimestamp, but a local time cannot",
    "Value_IN": f"The coin in its name must be one of {', '.join(CHAIN_IDS)}",
}
_INNER_ERROR = (
    "warning: Error(1) is read as a failure, though the explorer also writes it when only a call "
    "inside failed. An API reply or a table with the transaction's status corrects it"
)
_ADDRESS = "0x([0-9a-f]{40})(?![0-9a-f])"

export_layout = partial(Layout, aliases=_ALIASES, advice=_ADVICE, has_spare_cell=True)


def is_export(columns: Columns) -> bool:
    is_marked = columns.any("Blockno", "UnixTimestamp", "DateTime (UTC)") or (
        columns.any("DateTime") and columns.any("Txhash", "Transaction Hash")
    )
    return is_marked and columns.any("From", "To") and not columns.any("from_address")


def _value(chunk: Chunk, *, gives_way: bool) -> pl.Series:
    """`gives_way` doubts the amounts, unless one is too long to have been in a spreadsheet."""
    spelling = squash(chunk.heading.spelling("Value_IN"))
    for coin, chain_id in CHAIN_IDS.items():
        if spelling.endswith(f"({coin.lower()})"):
            chunk.name_chains(chunk.everywhere(chain_id))
    words = []
    for name in _VALUES:
        amounts = Decimals(chunk, name, (*_VALUES, *_WITNESSES))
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


def _transactions(chunk: Chunk) -> dict[FragmentKind, pl.DataFrame]:
    value = _value(chunk, gives_way=False)
    status = chunk.text("Status").str.to_lowercase()
    chunk.reject(~status.str.starts_with("error"), "Status is not empty or like Error(0)", "Status")
    is_doubtful = (status == "error(1)").fill_null(False)
    chunk.mark_inexact(is_doubtful)
    chunk.remark(is_doubtful, _INNER_ERROR)
    outcome = {"succeeded": status.is_null()} if chunk.has("Status") else {}
    return EXPORT.transactions(chunk, value, **outcome)


def _internal_transfers(chunk: Chunk) -> dict[FragmentKind, pl.DataFrame]:
    # With no index to join by, an amount that a spreadsheet cut short would count twice.
    value = _value(chunk, gives_way=True)
    chunk.require("Txhash", chunk.text("Txhash"))
    failed = chunk.text("Status").str.to_lowercase().str.starts_with("error").fill_null(False)
    chunk.clear("Status", failed)
    failed |= chunk.flag("Status").fill_null(False) | chunk.text("ErrCode").is_not_null()
    return EXPORT.internal_transfers(chunk, value, failed, chunk.text("Type"))


def _tokens(chunk: Chunk) -> pl.Series:
    if chunk.has("ContractAddress"):
        return EXPORT.token(chunk)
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


def _token_transfers(chunk: Chunk) -> dict[FragmentKind, pl.DataFrame]:
    tokens = _tokens(chunk)
    chunk.require("Txhash", chunk.text("Txhash"))
    chunk.rewrite("USDValueDayOfTx", chunk.text("USDValueDayOfTx").str.strip_chars("$ "))
    amounts = Decimals(chunk, "TokenValue", _WITNESSES)
    chunk.note_rounding("TokenValue", amounts.has_exponent)
    value = chunk.require("TokenValue", smallest_units(chunk, amounts, tokens))
    return EXPORT.token_transfers(chunk, tokens, value, False)


def _nft_transfers(chunk: Chunk) -> dict[FragmentKind, pl.DataFrame]:
    is_several = ~chunk.text("Quantity").str.contains("^1([.,]0+)?$")
    is_1155 = chunk.text("Type").str.contains("1.?155").fill_null(is_several)
    chunk.drop(is_1155.fill_null(False), ERC_1155)
    token_id = chunk.require("TokenId", chunk.amount("TokenId"))
    return EXPORT.token_transfers(chunk, _tokens(chunk), token_id, True)


def _moves_coins(columns: Columns) -> bool:
    return is_export(columns) and columns.any_starting(*_VALUES)


def _is_token_transfers(columns: Columns) -> bool:
    is_of_wallet = columns.any("TokenValue", "TokenName", "TokenSymbol")
    # The table of a web page has a column of tokens' names, and may be of several tokens.
    is_of_token = columns.any("Quantity") and not columns.any("Token")
    return is_export(columns) and (is_of_wallet or is_of_token)


LAYOUTS = (
    export_layout(
        "an explorer's internal transactions",
        lambda columns: _moves_coins(columns) and columns.any("TxTo", "ParentTxFrom", "Type"),
        (*EVENT, *_VALUES),
        ("ContractAddress", "Status", "ErrCode", "Type", *_WITNESSES),
        _internal_transfers,
    ),
    export_layout(
        "an explorer's transactions",
        _moves_coins,
        (*EVENT, *_VALUES),
        ("ContractAddress", "Status", *_WITNESSES),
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
        ("ContractAddress", *_WITNESSES),
        _token_transfers,
    ),
)
