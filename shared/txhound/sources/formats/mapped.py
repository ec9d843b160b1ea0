"""Reads a table by the user's own mapping of its columns, and proposes such a mapping."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from txhound.chain.networks import MAX_DECIMALS
from txhound.setting_tables import LayoutSettings
from txhound.sources.formats import bigquery
from txhound.sources.formats.columns import words_of
from txhound.sources.formats.decimals import (
    COIN_DECIMALS,
    GWEI_DECIMALS,
    DecimalColumn,
    token_amounts,
)
from txhound.sources.formats.rows import FragmentTables, RowChunk
from txhound.sources.formats.tables import TableLayout
from txhound.sources.formats.transfers import (
    TOPICS,
    Reader,
    add_0x,
    read_by_kind,
    read_fungible,
    read_internal_transfers,
    read_nfts,
    read_split_logs,
)

_HEX_COLUMNS = (
    *("transaction_hash", "block_hash", "from_address", "to_address", "token_address"),
    *("contract_address", "input", "address", "data", *TOPICS),
)
_COIN_ADDRESSES = ["0x" + digit * 40 for digit in "0e"]
"""What tables of several assets put for the coin's address, unless they leave it empty."""

_PARTY = "( (address|addr|wallet|hash))?"
# Each is matched with a name's words, joined by spaces. Earlier ones take their column first.
_GUESSES = {
    "block_hash": r"block hash",
    "transaction_hash": r"(.* )?(hash|txhash|txid|tx|txn)|(tx|txn|transaction) id|transaction",
    "block_timestamp": r".*(time|date|stamp|when|mined).*",
    "block_number": r"(.* )?(block|height|blockno)( (number|num|no|id|height))?",
    "from_address": rf"(.* )?(from|sender|source|src|payer){_PARTY}",
    "to_address": rf"(.* )?(to|recipient|receiver|destination|dst|payee){_PARTY}",
    "token_address": r"(token|asset) (contract|address|addr).*|contract( address)?",
    "value": r"(?!.*(usd|fee|gas|price)).*(value|amount|amt|quantity|qty|sum|wei|eth).*",
    "status": r"(.* )?(status|success|succeeded|outcome|result|state|ok)",
    "failed": r"(.* )?(failed|is error|reverted)",
    "decimals": r"(.* )?decimals?",
    "log_index": r"(log|event|evt) (index|idx)",
    "chain": r"(block)?chain( id)?|network",
}
_NEEDED = ("block_timestamp", "from_address", "to_address", "value")


def mapped_layout(name: str, mapping: LayoutSettings) -> TableLayout:
    """Return the layout of any table that has all the columns which `mapping` names."""
    return TableLayout(
        f"layouts.{name}",
        lambda columns: columns.all(*mapping.columns.values()),
        tuple(mapping.columns),
        (),
        partial(_read, mapping),
        {ours: (theirs,) for ours, theirs in mapping.columns.items()},
        goes_by_aliases=True,
        harmless=mapping.ignored,
    )


def _read(mapping: LayoutSettings, chunk: RowChunk) -> FragmentTables:
    add_0x(chunk, *_HEX_COLUMNS)
    if mapping.chain:
        chunk.name_chains(chunk.everywhere(mapping.chain))
    if mapping.is_of_logs:
        return read_split_logs(chunk)
    if mapping.succeeded or mapping.failed:
        words = dict.fromkeys(mapping.succeeded, True) | dict.fromkeys(mapping.failed, False)
        chunk.rewrite(
            "status", chunk.meaning("status", words, f"one of {', '.join(sorted(words))}")
        )
    if mapping.token:
        chunk.rewrite("token_address", chunk.everywhere(f"0x{mapping.token.hex()}"))
    tokens = chunk.text("token_address").str.to_lowercase()
    is_coin = tokens.is_null() | tokens.is_in(_COIN_ADDRESSES)
    is_nft = ~is_coin & chunk.text("token_id").is_not_null()
    readers: dict[Reader, pl.Series] = {
        partial(_read_coins, mapping): is_coin,
        partial(_read_tokens, mapping): ~is_coin & ~is_nft,
        read_nfts: is_nft,
    }
    return read_by_kind(chunk, readers)


def _read_coins(mapping: LayoutSettings, chunk: RowChunk) -> FragmentTables:
    if mapping.unit != "smallest":
        amounts = DecimalColumn(chunk, "value")
        decimals = GWEI_DECIMALS if mapping.unit == "gwei" else COIN_DECIMALS
        chunk.rewrite("value", amounts.checked(amounts.scaled(decimals)))
        chunk.mark_inexact(True)
    if mapping.internal:
        return read_internal_transfers(chunk)
    if chunk.has("error"):
        chunk.rewrite(
            "failed", chunk.text("error").is_not_null() | chunk.flag("failed").fill_null(False)
        )
    return bigquery.read_transactions(chunk)


def _read_tokens(mapping: LayoutSettings, chunk: RowChunk) -> FragmentTables:
    if mapping.unit != "smallest":
        stated = chunk.index("decimals", MAX_DECIMALS)
        if (fixed := GWEI_DECIMALS if mapping.unit == "gwei" else mapping.decimals) is not None:
            stated = stated.fill_null(fixed)
        amounts, tokens = DecimalColumn(chunk, "value"), chunk.address("token_address")
        chunk.rewrite("value", token_amounts(chunk, amounts, tokens, stated))
    return read_fungible(chunk)


def proposed_mapping(names: Sequence[str]) -> Iterator[str]:
    """Yield the lines of settings that map these columns, as far as their names suggest."""
    left = {name: " ".join(words_of(name)) for name in names}
    found = {}
    for ours, pattern in _GUESSES.items():
        if fitting := [name for name, words in left.items() if re.fullmatch(pattern, words[:60])]:
            found[ours] = min(fitting, key=len)
            del left[found[ours]]
    is_whole = {"eth", "ether", "bnb", "pol"} & set(words_of(found.get("value", "")))
    yield "[layouts.mine]"
    yield (
        f'unit = "{"whole" if is_whole else "smallest"}"  # Check it: "smallest" is wei or a '
        'token\'s base unit, and "whole" is coins or tokens'
    )
    yield "[layouts.mine.columns]"
    for ours in _GUESSES:
        if ours in found:
            name = found[ours].strip()
            yield f"{ours} = {json.dumps(name, ensure_ascii=not name.isprintable())}"
        elif ours in _NEEDED:
            yield f'{ours} = ""  # Name its column'
