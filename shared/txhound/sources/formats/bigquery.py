"""Reads the tables of BigQuery's `crypto_ethereum`, which ethereum-etl and AWS also write.

Their columns are txhound's own names for things, so other formats rename theirs and read them here.
"""

from functools import partial

import polars as pl

from txhound.sources.formats.columns import Columns
from txhound.sources.formats.rows import SELECTOR_BYTES, FragmentTables, RowChunk
from txhound.sources.formats.tables import TableLayout
from txhound.sources.fragments import REMOVED_LOG, FragmentKind
from txhound.sources.limits import MAX_BLOCK_NUMBER, MAX_CALL_DEPTH, MAX_INDEX

VALUELESS_CALL_TYPES = ["delegatecall", "callcode", "staticcall"]
CREATING_CALL_TYPES = ["create", "create2"]
DESTROYING_CALL_TYPES = ["suicide", "selfdestruct"]
ERC_1155 = "the transfer is of an ERC-1155 token, which txhound follows only in logs"
FAILED_TRANSFER = "the token transfer is of a transaction that failed"
STATUS_NAMES = (
    *("status", "receipt_status", "receipts_status", "txreceipt_status", "tx_status"),
    *("transaction_status", "success", "is_success", "tx_success", "succeeded", "tx_succeeded"),
)

_POSITION = ("block_timestamp", "block_hash", "transaction_index", "transaction_hash")
_TRANSFER = ("from_address", "to_address", "value")
_RECEIPT = ("gas_used", "status", "contract_address", "effective_gas_price")
_ALIASES = {
    "block_timestamp": ("block_time", "timestamp"),
    "transaction_hash": ("hash", "tx_hash"),
    **{name: (f"receipt_{name}", f"receipts_{name}") for name in _RECEIPT},
    "status": STATUS_NAMES,
    "failed": ("is_error", "is_failed", "reverted"),
}
_layout = partial(TableLayout, aliases=_ALIASES)
_FEW_WEI = pl.Series([(1000).to_bytes(32)])
_WHOLE_COINS = (
    "warning: no value is above 1,000, and values are read as wei. If they are whole coins, say "
    "so in a table [layouts.NAME] of the settings"
)


def _block(chunk: RowChunk) -> dict[str, pl.Series]:
    return chunk.block("block_number", "block_timestamp", "block_hash")


def succeeded(chunk: RowChunk) -> pl.Series:
    """Read `status` and `failed`. A row failed if either says so, and is null if neither is set."""
    status, is_sound = chunk.outcome("status"), ~chunk.flag("failed")
    return status.fill_null(is_sound) & is_sound.fill_null(status)


def warn_of_whole_coins(chunk: RowChunk, wei: pl.Series) -> None:
    """Warn if the values are all so small that they are more likely coins than wei."""
    paid = (wei != pl.Series([bytes(32)])).fill_null(False)
    # A table with nonces is a node's own, and bots do send such values.
    if not (chunk.has("nonce") or (wei > _FEW_WEI).any()):
        chunk.remark(paid, _WHOLE_COINS)


def _position(chunk: RowChunk, block: dict[str, pl.Series]) -> dict[str, pl.Series]:
    return {
        "block_number": block["block_number"],
        "transaction_index": chunk.index("transaction_index", MAX_INDEX),
        "transaction_hash": chunk.hash("transaction_hash"),
    }


def _addresses(
    chunk: RowChunk, *names: str, where: pl.Series | bool = True
) -> dict[str, pl.Series]:
    return {name: chunk.require(name, chunk.address(name), where) for name in names}


def _outcome(chunk: RowChunk) -> dict[str, pl.Series]:
    # Data sets made for machine learning fill their empty cells with zeros.
    chunk.clear("contract_address", chunk.text("contract_address").is_in(["0", "0.0"]))
    return {
        "gas_price": chunk.quantity("gas_price").fill_null(chunk.quantity("effective_gas_price")),
        "gas_used": chunk.quantity("gas_used"),
        "succeeded": succeeded(chunk),
        "contract_address": chunk.address("contract_address"),
    }


def read_transactions(chunk: RowChunk) -> FragmentTables:
    block = _block(chunk)
    is_genesis = block["block_number"] == 0
    if is_genesis.any():
        for name in ("transaction_hash", "from_address"):
            chunk.clear(name, is_genesis & chunk.text(name).str.contains("(?i)^genesis"))
    columns = {
        **_position(chunk, block),
        **_addresses(chunk, "from_address", where=~is_genesis),
        "to_address": (recipient := chunk.address("to_address")),
        "value": chunk.require("value", chunk.amount("value")),
        "nonce": chunk.quantity("nonce"),
        "gas": chunk.quantity("gas"),
        "selector": chunk.data("input", first_bytes=SELECTOR_BYTES),
        "code": chunk.code("input", where=recipient.is_null()),
        **_outcome(chunk),
    }
    warn_of_whole_coins(chunk, columns["value"])
    return chunk.fragments(FragmentKind.TRANSACTIONS, columns, block)


def read_token_transfers(chunk: RowChunk, is_nft: bool | None = None) -> FragmentTables:
    """Read transfers of tokens. `is_nft` is None for a table that does not tell them apart."""
    block = _block(chunk)
    chunk.drop(chunk.flag("removed"), REMOVED_LOG)
    chunk.drop(~succeeded(chunk), FAILED_TRANSFER)
    amount = "token_id" if is_nft else "value"
    columns = {
        **_position(chunk, block),
        "log_index": chunk.index("log_index", MAX_INDEX),
        **_addresses(chunk, "token_address", "from_address", "to_address"),
        "value": chunk.require(amount, chunk.amount(amount)),
        **({} if is_nft is None else {"is_nft": chunk.everywhere(is_nft)}),
    }
    return chunk.fragments(FragmentKind.TOKEN_TRANSFERS, columns, block)


def read_logs(chunk: RowChunk) -> FragmentTables:
    block = _block(chunk)
    columns = {
        **_position(chunk, block),
        "log_index": chunk.index("log_index", MAX_INDEX),
        **_addresses(chunk, "address"),
        **chunk.topics("topics"),
        "data": chunk.data("data").fill_null(b""),
    }
    chunk.drop(chunk.flag("removed"), REMOVED_LOG)
    return chunk.fragments(FragmentKind.LOGS, columns, block)


def read_traces(chunk: RowChunk) -> FragmentTables:
    block = _block(chunk)
    steps = chunk.text("trace_address").str.strip_chars("[]{} ").fill_null("")
    path = steps.str.replace_all(r"\s*[,_]\s*|\s+", ",")
    is_path = path.str.contains("^([0-9]{1,9}(,[0-9]{1,9})*)?$")
    is_path &= path.str.count_matches(",") < MAX_CALL_DEPTH
    chunk.reject(~is_path, "trace_address is not a path in a call tree, like 0,2", "trace_address")
    value = chunk.amount("value")
    failed = chunk.text("error").is_not_null() | ~succeeded(chunk).fill_null(True)
    moves = (path != "") & ~failed & (value != pl.Series([bytes(32)])).fill_null(False)
    types = [chunk.text(name).str.to_lowercase() for name in ("call_type", "trace_type")]

    def is_of(names: list[str]) -> pl.Series:
        return types[0].is_in(names).fill_null(False) | types[1].is_in(names).fill_null(False)

    moves &= ~is_of(VALUELESS_CALL_TYPES)
    columns = {
        **_position(chunk, block),
        "trace_address": path,
        **_addresses(chunk, "from_address", "to_address", where=moves),
        "value": value,
    }
    creates = is_of(CREATING_CALL_TYPES)
    changes = (creates | is_of(DESTROYING_CALL_TYPES)) & (path != "") & ~failed
    changes &= columns["from_address"].is_not_null() & columns["to_address"].is_not_null()
    changed = {"is_creation": creates, "code": chunk.code("input", where=creates & changes)}
    chunk.remark(~moves, "not internal transfers: traces that are top-level or moved no value")
    transfers = chunk.fragments(FragmentKind.INTERNAL_TRANSFERS, columns, block, where=moves)
    return transfers | {
        FragmentKind.CONTRACT_CHANGES: chunk.rows(columns | changed, changes),
        FragmentKind.FAILED_CALLS: chunk.rows(columns, failed),
    }


def read_receipts(chunk: RowChunk) -> FragmentTables:
    block = {
        "block_number": chunk.index("block_number", MAX_BLOCK_NUMBER),
        "block_hash": chunk.hash("block_hash"),
        **chunk.times("block_timestamp"),
    }
    columns = {**_position(chunk, block), **_outcome(chunk)}
    chunk.require("transaction_hash", columns["transaction_hash"])
    return chunk.fragments(FragmentKind.RECEIPTS, columns, block)


def read_blocks(chunk: RowChunk) -> FragmentTables:
    return {FragmentKind.BLOCKS: chunk.distinct_blocks(_block(chunk))}


def _descriptions(chunk: RowChunk) -> FragmentTables:
    chunk.remark(chunk.text("address").is_not_null(), "ignored: lists of contracts and tokens")
    return {}


def _is_token_transfers(columns: Columns) -> bool:
    # Errs towards tokens: a missing column is then named, where a transaction would be misread.
    names_token = columns.any("token_address", "token", "token_id", "log_index") or (
        columns.any("contract_address", "address") and not columns.any("nonce", "gas", "gas_used")
    )
    return names_token and columns.any(*_TRANSFER)


def _is_transactions(columns: Columns) -> bool:
    # A receipt may name the parties too.
    is_receipt = columns.any("cumulative_gas_used") and not columns.any("value", "nonce")
    is_transfer = columns.any(*_TRANSFER) and columns.count("block_number", *_TRANSFER) > 1
    return is_transfer and not is_receipt


LAYOUTS = (
    _layout(
        "traces",
        lambda columns: columns.any("trace_address", "trace_type", "call_type", "subtraces"),
        ("block_number", "trace_address", *_TRANSFER),
        (*_POSITION, "trace_type", "call_type", "error", "status", "failed", "input"),
        read_traces,
    ),
    _layout(
        "logs",
        lambda columns: columns.any("topics") or columns.all("address", "data"),
        ("block_number", "address", "topics", "data"),
        (*_POSITION, "log_index", "removed"),
        read_logs,
        repeated_column="topics",
    ),
    _layout(
        "token transfers",
        _is_token_transfers,
        ("block_number", "token_address", *_TRANSFER),
        (*_POSITION, "log_index", "removed", "status", "failed"),
        read_token_transfers,
    ),
    _layout(
        "transactions",
        _is_transactions,
        ("block_number", *_TRANSFER),
        (*_POSITION, *_RECEIPT, "failed", "nonce", "gas", "gas_price", "input"),
        read_transactions,
    ),
    _layout(
        "receipts",
        lambda columns: (
            columns.any("cumulative_gas_used")
            or (columns.any("transaction_hash") and columns.any(*_RECEIPT))
        ),
        ("transaction_hash",),
        ("block_number", "block_timestamp", "block_hash", "transaction_index", *_RECEIPT),
        read_receipts,
    ),
    TableLayout(
        "blocks",
        lambda columns: columns.count("number", "timestamp", "parent_hash", "miner") > 1,
        ("block_number", "block_timestamp"),
        ("block_hash",),
        read_blocks,
        {"block_number": ("number",), "block_timestamp": ("timestamp",), "block_hash": ("hash",)},
    ),
    TableLayout(
        "contracts or tokens",
        lambda columns: columns.any("address") and columns.any("bytecode", "total_supply"),
        ("address",),
        (),
        _descriptions,
        harmless=("symbol", "decimals", "is_erc20", "is_erc721"),
    ),
)
