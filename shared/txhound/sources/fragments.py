"""Holds what the files say, checked and in binary, until it is merged into records.

A fragment differs from a record in three ways. It remembers its `file` and `row`. It has no time,
which is a fact about its block and may come from another file. It may be incomplete or repeated.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from txhound.chain import records
from txhound.chain.networks import Chain
from txhound.sources.report import ReadReport, RowOrigin


class FragmentKind(Enum):
    TRANSACTIONS = auto()
    INTERNAL_TRANSFERS = auto()
    LOGS = auto()
    TOKEN_TRANSFERS = auto()
    CONTRACT_CHANGES = auto()
    BLOCKS = auto()
    RECEIPTS = auto()
    FAILED_CALLS = auto()


RECORD_SCHEMAS = {
    FragmentKind.TRANSACTIONS: records.TRANSACTIONS,
    FragmentKind.INTERNAL_TRANSFERS: records.INTERNAL_TRANSFERS,
    FragmentKind.LOGS: records.LOGS,
    FragmentKind.TOKEN_TRANSFERS: records.TOKEN_TRANSFERS,
    FragmentKind.CONTRACT_CHANGES: records.CONTRACT_CHANGES,
}
RECEIPT_COLUMNS = ("transaction_index", "gas_price", "gas_used", "succeeded", "contract_address")
BOOKKEEPING = ("file", "row", "rounded")
"""`rounded` marks a row with a number that a spreadsheet or a float may have cut short."""
REMOVED_LOG = "the log is marked as removed, by a reorganisation"


def _schema(source: pa.Schema, names: Iterable[str]) -> pa.Schema:
    fields = [source.field(name).with_nullable(True) for name in names if name != "block_timestamp"]
    return pa.schema([*fields, ("file", pa.int32()), ("row", pa.int64()), ("rounded", pa.bool_())])


_FAILED_CALL = ("block_number", "transaction_index", "transaction_hash", "trace_address")
# The two times differ only for a date such as 1/2/2024, which a whole file must settle.
_TIMES = {"month_first": pa.int64(), "day_first": pa.int64()}
_BLOCK = pa.schema({"block_number": pa.int64(), "block_hash": records.WORD, **_TIMES})
SCHEMAS = {
    **{kind: _schema(schema, schema.names) for kind, schema in RECORD_SCHEMAS.items()},
    FragmentKind.RECEIPTS: _schema(records.TRANSACTIONS, ["transaction_hash", *RECEIPT_COLUMNS]),
    FragmentKind.FAILED_CALLS: _schema(records.INTERNAL_TRANSFERS, _FAILED_CALL),
    FragmentKind.BLOCKS: _schema(_BLOCK, _BLOCK.names),
}


UNPLACED_TIME = "seconds"
"""The column that dates a fragment whose file gives no block numbers."""


class TopCall(NamedTuple):
    """What a call tree tells of its transaction. There is no recipient for a creation."""

    sender: bytes
    recipient: bytes | None
    value: bytes


class Fragments:
    """The fragments of all files so far, and the first row to state each chain id, name or coin."""

    def __init__(self) -> None:
        self.chain_ids: dict[int | str, RowOrigin] = {}
        self.unplaced: list[tuple[FragmentKind, pl.DataFrame]] = []
        """Fragments with no block number, which `merging.placing` finds for them."""
        self.top_calls: dict[bytes, TopCall] = {}
        """For the call trees that name no transaction, by the hash that stands in for its own."""
        self._tables: dict[FragmentKind, list[pa.Table]] = {}

    @property
    def kinds(self) -> set[FragmentKind]:
        return set(self._tables)

    def add(self, kind: FragmentKind, table: pa.Table) -> None:
        self._tables.setdefault(kind, []).append(conform(table, SCHEMAS[kind]))

    def parts(self, kind: FragmentKind) -> Iterator[pa.Table]:
        """Yield all fragments of a kind, some at a time, and keep them."""
        yield from self._tables.get(kind, ())

    def take(self, kind: FragmentKind) -> pa.Table:
        """Remove and return all fragments of a kind, so that the caller can free their memory."""
        return pa.concat_tables(self._tables.pop(kind, None) or [SCHEMAS[kind].empty_table()])


class FileSink:
    """Where the fragments and the bad rows of one file go. `chain` is the one that is expected."""

    def __init__(
        self, path: Path, fragments: Fragments, report: ReadReport, chain: Chain | None = None
    ) -> None:
        self.path = path
        self.chain = chain
        self.file = report.begin(path)
        self.fragments = fragments
        self.report = report
        self.has_rows = False

    def origin(self, row: int) -> RowOrigin:
        return RowOrigin(self.file, row)

    def add_empty_history(self) -> None:
        """Record that the source says nothing happened, which differs from saying nothing."""
        self.fragments.add(FragmentKind.TRANSACTIONS, pa.table({}))


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the columns of `schema`, with nulls for those that `table` lacks."""
    present = set(table.column_names)
    columns = [
        table[field.name] if field.name in present else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def origin_of(row: dict[str, Any]) -> RowOrigin:
    return RowOrigin(row["file"], row["row"])


def first_origin(rows: pl.DataFrame) -> RowOrigin:
    return RowOrigin(*rows.select("file", "row").sort("file", "row").row(0))
