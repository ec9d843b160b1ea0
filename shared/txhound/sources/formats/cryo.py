"""Reads cryo's data sets, which are BigQuery's tables under other names and spellings."""

from collections.abc import Callable

from txhound.errors import InputError
from txhound.sources.formats import bigquery
from txhound.sources.formats.columns import Columns
from txhound.sources.formats.rows import FragmentTables, RowChunk
from txhound.sources.formats.tables import TableLayout
from txhound.sources.formats.transfers import TOPICS, read_split_logs

_POSITION = ("block_timestamp", "block_hash", "transaction_index", "transaction_hash")
_TRANSFER = ("from_address", "to_address", "value")
_BLOCK = ("block_number", "timestamp", "block_timestamp", "block_hash", "chain_id")


def _spellings(name: str) -> tuple[str, ...]:
    """Return the columns in which cryo can write a uint256, the exact ones first."""
    return tuple(f"{name}_{form}" for form in ("string", "binary", "d128", "u64", "f64"))


_HARMLESS = ("result_gas_used", "result_output", "result_code")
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


def _traces(chunk: RowChunk) -> FragmentTables:
    chunk.rewrite("call_type", chunk.text("call_type").str.replace_all("_", ""))
    chunk.rewrite("to_address", chunk.text("to_address").fill_null(chunk.text("result_address")))
    return bigquery.read_traces(chunk)


def _token_transfers(chunk: RowChunk) -> FragmentTables:
    if "approvals" in chunk.path.name.lower():
        cause = "by its name this is cryo's erc20_approvals, which has the columns of transfers"
        raise InputError(f"{cause} but is not read: export logs instead", chunk.path)
    return bigquery.read_token_transfers(chunk, is_nft=chunk.has("token_id"))


def _layout(
    title: str,
    matches: Callable[[Columns], bool],
    required: tuple[str, ...],
    optional: tuple[str, ...],
    read: Callable[[RowChunk], FragmentTables],
) -> TableLayout:
    required = ("block_number", *required)
    optional = tuple(name for name in (*_POSITION, *optional) if name not in required)
    return TableLayout(
        f"cryo's {title}", matches, required, optional, read, _ALIASES, harmless=_HARMLESS
    )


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
        ("address", *TOPICS, "data"),
        ("log_index", "removed"),
        read_split_logs,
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
