"""What the layouts of indexers share: a short way to declare one, and tables of mixed rows.

Such a layout renames its columns to BigQuery's, and leaves the reading to that format.
"""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise

import polars as pl

from txhound.sources.formats import bigquery
from txhound.sources.formats.columns import Columns
from txhound.sources.formats.explorer_api import ExplorerDialect
from txhound.sources.formats.rows import FragmentTables, RowChunk
from txhound.sources.formats.tables import TableLayout
from txhound.sources.fragments import FragmentKind
from txhound.sources.limits import MAX_TOPICS

TOPICS = tuple(f"topic{position}" for position in range(MAX_TOPICS))
Reader = Callable[[RowChunk], FragmentTables]

read_fungible = partial(bigquery.read_token_transfers, is_nft=False)
read_nfts = partial(bigquery.read_token_transfers, is_nft=True)

_OURS = ExplorerDialect(
    block="block_number",
    time="block_timestamp",
    hash="transaction_hash",
    sender="from_address",
    recipient="to_address",
    contract="contract_address",
)


def declare(
    title: str,
    matches: Callable[[Columns], bool],
    convert: Reader,
    *,
    required: Mapping[str, str],
    optional: Mapping[str, str],
    harmless: str = "",
    advice: Mapping[str, str] | None = None,
) -> TableLayout:
    """Declare a layout by its names for our columns. Spaces part several, the best one first."""
    aliases = {ours: tuple(theirs.split()) for ours, theirs in {**optional, **required}.items()}
    return TableLayout(
        title,
        matches,
        tuple(required),
        tuple(name for name in optional if name not in required),
        convert,
        aliases,
        goes_by_aliases=True,
        harmless=tuple(harmless.split()),
        advice=advice or {},
    )


def same(names: str) -> dict[str, str]:
    """Return columns that a layout calls as we do."""
    return {name: name for name in names.split()}


def read_by_kind(chunk: RowChunk, readers: Mapping[Reader, pl.Series]) -> FragmentTables:
    """Give each reader the rows that are marked for it, and join what they make."""
    parts: dict[FragmentKind, list[pl.DataFrame]] = {}
    for read, where in readers.items():
        if where.any():
            for kind, frame in read(chunk.only(where)).items():
                parts.setdefault(kind, []).append(frame)
    return {kind: pl.concat(frames, how="diagonal_relaxed") for kind, frames in parts.items()}


def read_by_standard(chunk: RowChunk, **others: Reader) -> FragmentTables:
    """Read rows by their `standard`, such as ERC-20. `others` read its further values."""
    standards = chunk.text("standard").str.to_lowercase().str.replace_all("[^a-z0-9]", "")
    standards = standards.str.replace("^(erc|bep)", "")
    readers: dict[str, Reader] = {"20": read_fungible, "721": read_nfts, **others}
    chunk.drop(standards.is_in(["1155", "404"]), bigquery.ERC_1155)
    is_known = standards.is_in(list(readers)).fill_null(False)
    chunk.reject(~is_known, "the kind of transfer is not one that is known", "standard")
    marks: dict[Reader, pl.Series] = {}
    for standard, read in readers.items():
        marks[read] = (standards == standard) | marks.get(read, False)
    return read_by_kind(chunk, marks)


def read_internal_transfers(chunk: RowChunk) -> FragmentTables:
    """Read calls below the top level that have no path in the call tree."""
    failed = chunk.text("error").is_not_null() | ~bigquery.succeeded(chunk).fill_null(True)
    value = chunk.require("value", chunk.amount("value"))
    return _OURS.internal_transfers(chunk, value, failed, chunk.text("call_type"))


def read_split_logs(chunk: RowChunk) -> FragmentTables:
    """Read logs that have a column for each topic."""
    topics = {name: chunk.text(name).replace("0x", None) for name in TOPICS}
    for name, following in pairwise(TOPICS):
        chunk.require(name, topics[name], topics[following].is_not_null())
    joined = pl.concat_str(*topics, separator=",", ignore_nulls=True)
    chunk.rewrite("topics", pl.DataFrame(topics).select(joined).to_series())
    return bigquery.read_logs(chunk)


def fill_from(chunk: RowChunk, name: str, other: str, where: pl.Series | None = None) -> None:
    """Take a column's cells from another, in these rows or else where they are empty."""
    own, others = chunk.text(name), chunk.text(other)
    is_taken = own.is_null() if where is None else (where & others.is_not_null()).fill_null(False)
    chunk.rewrite(name, others.zip_with(is_taken, own))


def add_0x(chunk: RowChunk, *names: str) -> None:
    """Put 0x before the hex digits of columns that are written without it."""
    for name in filter(chunk.has, names):
        chunk.rewrite(name, chunk.text(name).str.replace("^([0-9a-fA-F]+)$", "0x${1}"))
