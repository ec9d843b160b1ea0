"""Reads cryo's data sets, which are BigQuery's tables under other names and spellings."""

from collections.abc import Callable
from itertools import pairwise

import polars as pl

from txhound.errors import InputError
from txhound.sources.formats import bigquery
from txhound.sources.formats.tables import Columns, FragmentTables, RowChunk, TableLayout
from txhound.sources.fragments import FragmentKind
from txhound.sources.limits import MAX_INDEX, MAX_TOPICS

_POSITION = ("block_timestamp", "block_hash", "transaction_index", "transaction_hash", "chain_id")
_TRANSFER = ("from_address", "to_address", "value")
_TOPICS = tuple(f"topic{position}" for position in range(MAX_TOPICS))
_BLOCK = ("block_number", "timestamp", "block_timestamp", "block_hash", "chain_id")


def _spellings(name: str) -> tuple[str, ...]:
    """Return the columns in which cryo can write a uint256, the exact ones first."""
    return tuple(f"{name}_{form}" for form in ("string", "binary", "d128", "u64", "f64"))


_ALIASES = {
    "block_timestamp": ("timestamp",),
    "from_address": ("action_from",),
    "to_address": ("action_to",),
    "value": (*_spellings("value"), "action_value", *_spellings("action_value")),
    "token_id": _spellings("token_id"),
    "token_address": ("erc20", "erc721"),
    "address": ("contract_address",),
    "gas": ("gas_limit",),
    "status": ("success",),
    "trace_type": ("action_type",),
    "call_type": ("action_call_type",),
    "input": ("action_init",),
}


def _logs(chunk: RowChunk) -> FragmentTables:
    topics = {name: chunk.text(name).replace("0x", None) for name in _TOPICS}
    for name, following in pairwise(_TOPICS):
        chunk.require(name, topics[name], topics[following].is_not_null())
    joined = pl.concat_str(*topics, separator=",", ignore_nulls=True)
    chunk.rewrite("topics", pl.DataFrame(topics).select(joined).to_series())
    return bigquery.read_logs(chunk)


def _traces(chunk: RowChunk) -> FragmentTables:
    chunk.rewrite("trace_address", chunk.text("trace_address").str.replace_all("_", ","))
    chunk.rewrite("call_type", chunk.text("call_type").str.replace_all("_", ""))
    chunk.rewrite("to_address", chunk.text("to_address").fill_null(chunk.text("result_address")))
    return bigquery.read_traces(chunk)


def _token_transfers(chunk: RowChunk) -> FragmentTables:
    if "approvals" in chunk.path.name.lower():
        cause = "by its name this is cryo's erc20_approvals, which has the columns of transfers"
        raise InputError(f"{cause} but is not read: export logs instead", chunk.path)
    is_nft = chunk.has("token_id")
    if is_nft:
        chunk.rewrite("value", chunk.text("token_id"))
    fragments = bigquery.read_token_transfers(chunk)
    transfers = fragments[FragmentKind.TOKEN_TRANSFERS]
    return fragments | {FragmentKind.TOKEN_TRANSFERS: transfers.with_columns(is_nft=is_nft)}


def _layout(
    title: str,
    matches: Callable[[Columns], bool],
    required: tuple[str, ...],
    optional: tuple[str, ...],
    read: Callable[[RowChunk], FragmentTables],
) -> TableLayout:
    def convert(chunk: RowChunk) -> FragmentTables:
        chunk.name_chains(chunk.index("chain_id", MAX_INDEX))
        return read(chunk)

    required = ("block_number", *required)
    optional = tuple(name for name in (*_POSITION, *optional) if name not in required)
    return TableLayout(f"cryo's {title}", matches, required, optional, convert, _ALIASES)


def _is_transactions(columns: Columns) -> bool:
    is_other = columns.any("transfer_index", "trace_address", "log_index", "token_address")
    return columns.any(*_spellings("value")) and columns.any("from_address") and not is_other


def _is_blocks(columns: Columns) -> bool:
    is_marked = columns.any("author", "extra_data") or columns.only(*_BLOCK)
    is_other = columns.any("number", "transaction_hash", *_TRANSFER)
    is_dated = columns.any("timestamp", "block_timestamp")
    return columns.any("block_number") and is_dated and is_marked and not is_other


LAYOUTS = (
    _layout(
        "traces",
        lambda columns: columns.any("action_from", "action_to"),
        ("trace_address", *_TRANSFER),
        ("trace_type", "call_type", "result_address", "error", "status", "input"),
        _traces,
    ),
    _layout(
        "logs",
        lambda columns: columns.any("topic0") and not columns.any("topics", *_TRANSFER),
        ("address", *_TOPICS, "data"),
        ("log_index", "removed"),
        _logs,
    ),
    _layout(
        "erc721_transfers",
        lambda columns: (
            columns.any("erc20", "erc721")
            and columns.any("token_id", *_spellings("token_id"))
            and not columns.any("token_address")
        ),
        ("token_address", "from_address", "to_address", "token_id"),
        ("log_index",),
        _token_transfers,
    ),
    _layout(
        "erc20_transfers",
        lambda columns: columns.all("erc20", "from_address") and not columns.any("token_address"),
        ("token_address", *_TRANSFER),
        ("log_index",),
        _token_transfers,
    ),
    _layout(
        "transactions",
        _is_transactions,
        _TRANSFER,
        ("nonce", "gas", "gas_price", "gas_used", "input", "status"),
        bigquery.read_transactions,
    ),
    _layout("blocks", _is_blocks, ("block_timestamp",), (), bigquery.read_blocks),
)
