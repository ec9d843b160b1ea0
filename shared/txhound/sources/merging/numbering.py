"""Recognises one event that two sources number differently, so that the merge counts it once.

Nodes and exporters count logs from the block's start or the transaction's, and some leave calls
out of a trace. Within one source, though, equal events with different numbers are different events.
"""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from txhound.sources.fragments import FragmentKind, first_origin
from txhound.sources.report import ReadReport

_HASH = "transaction_hash"
_EVENT = [_HASH, "content"]
# An amount that went through a float still has this many digits right.
_KEPT_DIGITS = 9
_IN_DOUBT = (
    "warning: files of one layout have equal events of one transaction under different numbers, "
    "and each counts. That is right for the parts of one export, but not for exports of two nodes"
)


def exporter_of(kind: FragmentKind, report: ReadReport) -> pl.Expr:
    """Return, for each row, the name of what exported its file."""
    names = {file: name for (file, of), name in report.exporters.items() if of == kind.name}
    return pl.col("file").replace_strict(names, default="", return_dtype=pl.String)


def approximately(words: pl.Series) -> pl.Series:
    """Return big-endian words as floats."""
    limbs = [words.bin.slice(start, 16) for start in (0, 16)]
    high, low = (limb.bin.reinterpret(dtype=pl.UInt128, endianness="big") for limb in limbs)
    return high.cast(pl.Float64) * 2.0**128 + low.cast(pl.Float64)


def with_one_numbering(
    table: pa.Table, kind: FragmentKind, number: str, content: Sequence[str], report: ReadReport
) -> pa.Table:
    """Clear the column `number` where another source has the event under another number.

    The merge then pairs such a row with that event by their `content`.
    """
    if pl.Series(table["file"]).n_unique() < 2:
        return table
    rows = _keyed(table, number, content).with_columns(source=exporter_of(kind, report))
    is_shared = (pl.col("file").n_unique() > 1) & (pl.col("number").n_unique() > 1)
    blocks = rows.filter(is_shared.over(_EVENT))["block_number"]
    if blocks.is_empty():
        return table
    rows = _with_copies_apart(rows.filter(pl.col("block_number").is_in(blocks.implode())))
    leading = _leading_rows(rows)
    _warn_of_doubt(leading, report)
    renumbered = rows.join(leading, [*_EVENT, "number"], "anti")
    if renumbered.is_empty():
        return table
    repeats = renumbered.filter(~pl.struct(*_EVENT, "source", "number").is_first_distinct())
    position = pl.int_range(pl.len())
    is_renumbered = position.is_in(renumbered["position"].implode())
    cleared = pl.DataFrame(table.select([number])).select(pl.when(~is_renumbered).then(number))
    table = _with_column(table, cleared.to_series())
    if "value" in content:
        table = _with_column(table, _exact_values(table, rows))
    kept = cleared.select(~position.is_in(repeats["position"].implode())).to_series()
    return table.filter(kept.to_arrow())


def _keyed(table: pa.Table, number: str, content: Sequence[str]) -> pl.DataFrame:
    """Return the rows that have a number, each with one key for what the event says."""
    said = pl.DataFrame(table.select(content))
    if "value" in content:
        said = said.with_columns(approximately(said["value"]).round_sig_figs(_KEPT_DIGITS))
    rows = pl.DataFrame(table.select(["block_number", _HASH, number, "file", "row", "rounded"]))
    rows = rows.rename({number: "number"}).with_columns(content=said.hash_rows())
    return rows.with_row_index("position").drop_nulls([_HASH, "number"])


def _with_copies_apart(rows: pl.DataFrame) -> pl.DataFrame:
    """Make two sources of one exporter's files, if they say all the same things of a block."""
    in_file = ["block_number", "file"]
    summary = pl.struct(_EVENT).hash().cast(pl.UInt128).sum().over(in_file)
    is_copy = pl.col("file").n_unique().over("block_number", "source", "summary") > 1
    own_source = pl.format("{} {}", "source", "file")
    return rows.with_columns(summary=summary).with_columns(
        source=pl.when(is_copy).then(own_source).otherwise("source")
    )


def _leading_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return, for each kind of event in a transaction, the rows of the source with most of them.

    Ties go to the source that has most of the transaction, and then to the highest numbers.
    """
    in_transaction = [_HASH, "source"]
    ranks = {
        "alike": pl.col("number").n_unique().over(*_EVENT, "source"),
        "in_all": pl.col("number").n_unique().over(in_transaction),
        "highest": pl.col("number").max().over(in_transaction),
        "lowest": pl.col("number").min().over(in_transaction),
    }
    leader = pl.col("source").sort_by(*ranks, "source").last().over(_EVENT)
    return rows.with_columns(**ranks).filter(pl.col("source") == leader)


def _warn_of_doubt(leading: pl.DataFrame, report: ReadReport) -> None:
    most_in_a_file = pl.col("in_file").max().over(_EVENT)
    counted = leading.with_columns(in_file=pl.col("number").n_unique().over(*_EVENT, "file"))
    if len(doubtful := counted.filter(pl.col("alike") > most_in_a_file)):
        report.remark(_IN_DOUBT, first_origin(doubtful), len(doubtful))


def _exact_values(table: pa.Table, rows: pl.DataFrame) -> pl.Series:
    """Return the table's amounts, with a rounded one replaced by that of an exact twin."""
    values = pl.Series("value", table["value"])
    is_rounded = pl.col("rounded").fill_null(False)
    exact = pl.col("value").filter(~is_rounded).max().over(_EVENT)
    twins = rows.with_columns(values.gather(rows["position"])).with_columns(exact=exact)
    twins = twins.filter(is_rounded).drop_nulls("exact")
    return values.scatter(twins["position"], twins["exact"])


def _with_column(table: pa.Table, column: pl.Series) -> pa.Table:
    at = table.schema.get_field_index(column.name)
    return table.set_column(at, table.field(at), column.to_arrow().cast(table.field(at).type))
