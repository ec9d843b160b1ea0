"""Reads an explorer's tables as they were displayed: "Download Page Data" and the advanced filter.

Their amounts are rounded, and they name a token only by its symbol, which any contract can claim.
"""

import polars as pl

from txhound.chain.networks import ETHEREUM, NETWORKS, Chain
from txhound.sources.formats.bigquery import FAILED_TRANSFER
from txhound.sources.formats.columns import Columns
from txhound.sources.formats.decimals import (
    COIN_DECIMALS,
    GWEI_DECIMALS,
    DecimalColumn,
    token_amounts,
)
from txhound.sources.formats.explorer_csv import COINS, EVENT, EXPORT, export_layout, is_export
from txhound.sources.formats.rows import FragmentTables, RowChunk
from txhound.sources.formats.transfers import Reader, read_by_kind
from txhound.sources.which_chain import ChainEvidence

_AMOUNT = r"^(?<number>.*?)\s*(?<unit>[A-Z]*)$"
_UNIT_DECIMALS = {
    **dict.fromkeys((*COINS, "ETHER", ""), COIN_DECIMALS),
    "GWEI": GWEI_DECIMALS,
    "WEI": 0,
}
_SYMBOL = r"(?:^|\()\s*([^()]+?)\s*\)?$"
_SYMBOL_ALIASES = {"BSC-USD": "USDT"}
_ROUNDED_FOR_DISPLAY = (
    "warning: a page's amounts are rounded for display; the CSV Export has them exactly"
)
_BY_SYMBOL = (
    "warning: the file gives no token's contract, so a well-known token is taken by its symbol "
    "where the explorer put a price on the transfer. The CSV Export of token transfers is sure"
)
_UNKNOWN_TOKEN = (
    "the file gives no token's contract, and this is no priced transfer of a well-known token, so "
    "it may be a counterfeit. Add the explorer's CSV Export of token transfers"
)


def _displayed(chunk: RowChunk) -> str:
    """Mark the amounts as rounded, and return the name of their column."""
    chunk.mark_inexact(True)
    chunk.remark(chunk.everywhere(True), _ROUNDED_FOR_DISPLAY)
    return "Amount" if chunk.has("Amount") else "Value"


def _coins(chunk: RowChunk) -> pl.Series:
    name = _displayed(chunk)
    text = chunk.require(name, chunk.text(name))
    number, unit = text.str.to_uppercase().str.extract_groups(_AMOUNT).struct.unnest()
    decimals = unit.replace_strict(_UNIT_DECIMALS, default=None, return_dtype=pl.Int64)
    chunk.checked(name, text, decimals, f"an amount of the coin ({', '.join(COINS)} or wei)")
    chunk.name_chains(unit.replace_strict(COINS, default=None, return_dtype=pl.String))
    chunk.rewrite(name, number)
    amounts = DecimalColumn(chunk, name, ["Txn Fee"])
    return chunk.require(name, amounts.checked(amounts.scaled(decimals)))


def _succeeded(chunk: RowChunk, success: str) -> pl.Series:
    status = chunk.text("Status").str.to_lowercase()
    is_known = status.str.contains("^(success|fail|error)")
    chunk.reject(~is_known, "Status is not Success, Fail or an error", "Status")
    return status.str.contains(success)


def _transactions(chunk: RowChunk) -> FragmentTables:
    # A new contract is in To, where it is tagged as such or replaced by the tag.
    tag = "(?i)^contract creation$"
    chunk.clear("To", chunk.text("To").str.contains(tag))
    chunk.rewrite("ContractAddress", chunk.text("To"))
    chunk.clear("To", chunk.text("To_Nametag").str.contains(tag))
    succeeded = _succeeded(chunk, "^(success|error in internal)")
    return EXPORT.transactions(chunk, _coins(chunk), succeeded=succeeded)


def _internal_transfers(chunk: RowChunk) -> FragmentTables:
    failed = ~_succeeded(chunk, "^success").fill_null(True)
    return EXPORT.internal_transfers(chunk, _coins(chunk), failed, chunk.text("Type"))


def _token_transfers(chunk: RowChunk) -> FragmentTables:
    chunk.drop(~_succeeded(chunk, "^(success|error in internal)"), FAILED_TRANSFER)
    tokens = chunk.address("token_address")
    chunk.remark(chunk.everywhere(True), _BY_SYMBOL)
    name = _displayed(chunk)
    value = chunk.require(name, token_amounts(chunk, DecimalColumn(chunk, name), tokens))
    return EXPORT.token_transfers(chunk, tokens, value, {}, is_nft=False)


def _likely_chain(chunk: RowChunk, coins: pl.Series) -> Chain:
    """Return the chain whose symbols apply, which cannot wait until all files have been read."""
    if chunk.expected_chain:
        return chunk.expected_chain
    evidence = ChainEvidence()
    block = pl.DataFrame(EXPORT.block_of(chunk)).select("block_number", "month_first").drop_nulls()
    evidence.add_blocks(*(column.to_numpy() for column in block))
    named = [chain for chain, network in NETWORKS.items() if network.coin in coins]
    fitting = [chain for chain in evidence.favoured() if chain in named or not named]
    return next(iter(fitting or named), ETHEREUM)


def _assets(chunk: RowChunk) -> FragmentTables:
    """Read rows that each name their asset, like Ethereum(ETH) or Tether USD (USDT)."""
    is_token_page = chunk.has("Token")
    asset = chunk.text("Token" if is_token_page else "Asset")
    symbols = asset.str.extract(_SYMBOL).str.to_uppercase().replace(_SYMBOL_ALIASES)
    coins = symbols.replace_strict(COINS, default=None, return_dtype=pl.String)
    types = chunk.text("Type").str.to_lowercase().fill_null("")
    is_typed_token = types.str.contains("(erc|bep).?[0-9]|token|nft") | is_token_page
    is_priced = chunk.text("Value (USD)").str.contains("[1-9]").fill_null(False)
    chunk.name_chains(coins.set(is_typed_token, None))
    network = NETWORKS[_likely_chain(chunk, coins.filter(~is_typed_token))]
    is_coin = (coins == network.coin).fill_null(False)
    # A token can call itself ETH, but gets no price by it. If one has, the types mean nothing.
    if is_token_page or not (is_coin & is_typed_token & is_priced).any():
        is_coin &= ~is_typed_token
    known = {it.symbol.upper(): f"0x{at.hex()}" for at, it in network.assets.items() if any(at)}
    tokens = symbols.replace_strict(known, default=None, return_dtype=pl.String)
    chunk.rewrite("token_address", tokens)
    is_token = ~is_coin & tokens.is_not_null() & is_priced & ~types.str.contains("721|1155|nft")
    chunk.drop(~(is_coin | is_token), _UNKNOWN_TOKEN)
    is_internal = types.str.contains("internal")
    readers: dict[Reader, pl.Series] = {
        _transactions: is_coin & ~is_internal,
        _internal_transfers: is_coin & is_internal,
        _token_transfers: is_token,
    }
    return read_by_kind(chunk, readers)


def _is_page(columns: Columns, *marks: str) -> bool:
    return is_export(columns) and columns.any("Amount", "Value") and columns.any(*marks)


_DISPLAYED = ("Amount", "Value", "Status", "Type", "To_Nametag", "Txn Fee")
LAYOUTS = (
    export_layout(
        "an explorer's advanced filter or page of tokens",
        lambda columns: _is_page(columns, "Asset", "Token"),
        EVENT,
        (*_DISPLAYED, "Asset", "Token", "Value (USD)"),
        _assets,
    ),
    export_layout(
        "an explorer's page of internal transactions",
        lambda columns: _is_page(columns, "Parent Transaction Hash"),
        EVENT,
        _DISPLAYED,
        _internal_transfers,
    ),
    export_layout(
        "an explorer's page of transactions",
        lambda columns: _is_page(columns, "Txn Fee"),
        EVENT,
        _DISPLAYED,
        _transactions,
    ),
)
