"""What "Download Page Data" gives on an explorer: its table of transactions, as displayed."""

import polars as pl

from txhound.sources.cells.chunk import Chunk
from txhound.sources.cells.decimals import COIN_DECIMALS, Decimals
from txhound.sources.formats.explorer_csv import CHAIN_IDS, EVENT, EXPORT, export_layout, is_export
from txhound.sources.formats.layout import Columns
from txhound.sources.fragments import FragmentKind

_DECIMALS = {**dict.fromkeys(CHAIN_IDS, COIN_DECIMALS), "GWEI": 9, "WEI": 0}
_AMOUNT = r"^(?<number>.*?)\s*(?<unit>[A-Z]*)$"
_ROUNDED = "warning: a page's amounts are rounded for display; the CSV Export has them exactly"


def _value(chunk: Chunk) -> pl.Series:
    name = "Amount" if chunk.has("Amount") else "Value"
    text = chunk.require(name, chunk.text(name))
    number, unit = text.str.to_uppercase().str.extract_groups(_AMOUNT).struct.unnest()
    decimals = unit.replace_strict(_DECIMALS, default=None, return_dtype=pl.Int64)
    chunk.checked(name, text, decimals, f"an amount with its unit ({', '.join(CHAIN_IDS)} or wei)")
    chunk.name_chains(unit.replace_strict(CHAIN_IDS, default=None, return_dtype=pl.Int64))
    chunk.rewrite(name, number)
    value = chunk.require(name, Decimals(chunk, name).exactly(decimals))
    chunk.mark_inexact(True)
    chunk.remark(chunk.everywhere(True), _ROUNDED)
    return value


def _succeeded(chunk: Chunk, success: str) -> pl.Series:
    status = chunk.text("Status").str.to_lowercase()
    is_known = status.str.contains("^(success|fail|error)")
    chunk.reject(~is_known, "Status is not Success, Fail or an error", "Status")
    return status.str.contains(success)


def _note_creations(chunk: Chunk) -> None:
    """The new contract stands under To, as its address with this tag or as the tag alone."""
    tag = "(?i)^contract creation$"
    chunk.clear("To", chunk.text("To").str.contains(tag))
    chunk.rewrite("ContractAddress", chunk.text("To"))
    chunk.clear("To", chunk.text("To_Nametag").str.contains(tag))


def _transactions(chunk: Chunk) -> dict[FragmentKind, pl.DataFrame]:
    _note_creations(chunk)
    succeeded = _succeeded(chunk, "^(success|error in internal)")
    return EXPORT.transactions(chunk, _value(chunk), succeeded=succeeded)


def _internal_transfers(chunk: Chunk) -> dict[FragmentKind, pl.DataFrame]:
    failed = ~_succeeded(chunk, "^success").fill_null(True)
    return EXPORT.internal_transfers(chunk, _value(chunk), failed, chunk.text("Type"))


def _is_page(columns: Columns, mark: str) -> bool:
    # A token can call itself ETH, so a unit does not prove that the coin is meant.
    is_of_coins = columns.any("Amount", "Value") and not columns.any("Token", "Asset")
    return is_export(columns) and is_of_coins and columns.any(mark)


LAYOUTS = (
    export_layout(
        "an explorer's page of internal transactions",
        lambda columns: _is_page(columns, "Parent Transaction Hash"),
        EVENT,
        ("Amount", "Value", "Status", "Type"),
        _internal_transfers,
    ),
    export_layout(
        "an explorer's page of transactions",
        lambda columns: _is_page(columns, "Txn Fee"),
        EVENT,
        ("Amount", "Value", "Status", "To_Nametag"),
        _transactions,
    ),
)
