"""Makes one row of an event that several rows describe, keeping what each of them knows."""

from dataclasses import dataclass, field
from functools import reduce
from operator import and_

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.sources.fragments import BOOKKEEPING, FragmentKind, conform, first_origin, origin_of
from txhound.sources.merging.inexact_amounts import without_twins
from txhound.sources.report import ReadReport


@dataclass(frozen=True)
class _Event:
    identity: tuple[str, ...]
    """Rows that have all of these, and agree on them, are one event wherever they stand."""
    content: tuple[str, ...]
    """What every source states. The other columns are details, which some sources lack."""
    is_of_explorer: pl.Expr = field(default_factory=lambda: pl.lit(False))
    """Tells an explorer's rows from BigQuery's, among those with no identity."""


_TRANSFER = ("block_number", "from_address", "to_address", "value")
_EVENTS = {
    FragmentKind.TRANSACTIONS: _Event(("transaction_hash",), _TRANSFER),
    FragmentKind.INTERNAL_TRANSFERS: _Event(
        ("transaction_hash", "trace_address"), _TRANSFER, pl.col("trace_address").is_null()
    ),
    FragmentKind.TOKEN_TRANSFERS: _Event(
        ("transaction_hash", "log_index"),
        (*_TRANSFER, "token_address"),
        pl.col("is_nft").eq_missing(False),
    ),
    FragmentKind.LOGS: _Event(
        ("transaction_hash", "log_index"),
        ("block_number", "address", "topic0", "topic1", "topic2", "topic3", "data"),
    ),
}


def merge_duplicates(table: pa.Table, kind: FragmentKind, report: ReadReport) -> pa.Table:
    event = _EVENTS[kind]
    if len(table) < 2 or not (is_candidate := _candidates(table, event)).any():
        return table
    rows = pl.DataFrame(table.filter(is_candidate.to_arrow()))
    rows = rows.with_columns(pl.col("rounded").fill_null(False))
    is_named = pl.all_horizontal(pl.col(*event.identity).is_not_null())
    named = _merge_named(rows.filter(is_named), event, report)
    unnamed = rows.remove(is_named)
    is_inexact = pl.col("rounded") & event.is_of_explorer
    merged = _merge_unnamed(named, unnamed.remove(is_inexact), event)
    if len(inexact := unnamed.filter(is_inexact)):
        inexact = _merge_unnamed(named.clear(), inexact, event)
        keys = [name for name in event.content if name != "value"]
        merged = pl.concat([merged, without_twins(inexact, merged, keys)])
    if len(merged) == len(rows):
        return table
    repeats = f"{len(rows) - len(merged):,} of {len(table):,}"
    report.note(f"{kind.name.lower().replace('_', ' ')}: merged {repeats} rows, which were repeats")
    alone = table.filter(pc.invert(is_candidate.to_arrow()))
    return pa.concat_tables([alone, conform(merged.to_arrow(), table.schema)])


def best_known(column: str) -> pl.Expr:
    """Chooses among a group's values in a way that no order of the rows can change."""
    choose = pl.Expr.min if column == "succeeded" else pl.Expr.max
    return pl.coalesce(choose(pl.col(column).filter(~pl.col("rounded"))), choose(pl.col(column)))


def _candidates(table: pa.Table, event: _Event) -> pl.Series:
    """The rows that may have a twin. Usually they are few, and the rest need not be copied."""
    keys = pl.DataFrame(table.select(["block_number", *event.identity]))
    is_named = reduce(and_, (keys[name].is_not_null() for name in event.identity))
    is_candidate = is_named & keys[event.identity].hash_rows().is_duplicated()
    if not is_named.all():
        blocks = keys["block_number"]
        is_candidate |= blocks.is_in(blocks.filter(~is_named).implode()) & blocks.is_duplicated()
    return is_candidate


def _merge_named(rows: pl.DataFrame, event: _Event, report: ReadReport) -> pl.DataFrame:
    keys = list(event.identity)
    if "log_index" in keys:
        # Nodes disagree on log indexes, so the same index with other content is another event.
        rows = _repair_rounded(rows, [*keys, *(name for name in event.content if name != "value")])
        keys += event.content
    else:
        _check_agreement(rows, event, report)
    others = [name for name in rows.columns if name not in (*keys, *BOOKKEEPING)]
    merged = rows.group_by(keys).agg(
        *map(best_known, others), pl.col("file", "row").first(), pl.col("rounded").all()
    )
    return merged.select(rows.columns)


def _repair_rounded(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    if not rows["rounded"].any():
        return rows
    exact = pl.when("rounded").then(best_known("value").over(keys)).otherwise("value")
    return rows.with_columns(value=exact)


def _check_agreement(rows: pl.DataFrame, event: _Event, report: ReadReport) -> None:
    keys = list(event.identity)
    for column in event.content:
        stated = rows.remove("rounded") if column == "value" else rows
        versions = stated.drop_nulls(column).unique([*keys, column], keep="first")
        clashes = versions.filter(versions[keys].is_duplicated()).sort(*keys, "file", "row")
        if clashes.is_empty():
            continue
        if column == "value":
            # Published data sets often took their amounts through a float.
            size = pl.col("size")
            is_far = (size.max() - size.min() > 1 + size.max() * 1e-9).over(keys)
            far = clashes.with_columns(size=_approximately(clashes["value"])).filter(is_far)
            if far.is_empty():
                warning = "warning: files differ in the last digits of a value; the largest is kept"
                report.remark(warning, first_origin(clashes), len(clashes))
                continue
            clashes = far
        earlier, later = clashes.head(2).iter_rows(named=True)
        raise report.error(
            f"transaction 0x{later['transaction_hash'].hex()} has another {column} in "
            f"{report.place(origin_of(earlier))}: one of the two rows is wrong",
            origin_of(later),
        )


def _approximately(words: pl.Series) -> pl.Series:
    limbs = [words.bin.slice(start, 16) for start in (0, 16)]
    high, low = (limb.bin.reinterpret(dtype=pl.UInt128, endianness="big") for limb in limbs)
    return high.cast(pl.Float64) * 2.0**128 + low.cast(pl.Float64)


def _merge_unnamed(named: pl.DataFrame, rows: pl.DataFrame, event: _Event) -> pl.DataFrame:
    """Identical rows count as often as in the file with most of them.

    Then each pairs off with at most one row that agrees with it and has other details known.
    """
    columns = [name for name in rows.columns if name not in BOOKKEEPING]
    details = [name for name in columns if name not in event.content]
    if rows["file"].n_unique() > 1:
        rows = _numbered(rows, [*columns, "file"]).unique([*columns, "nth"]).drop("nth")

    settled = _by_shape(named, details)
    for known, pending in _by_shape(rows, details):
        for position, (known_there, twins) in enumerate(settled):
            keys = [*event.content, *(name for name in known if name in known_there)]
            twins, pending = _pair_off(twins, pending, keys, columns)
            settled[position] = (known_there, twins)
        settled.append((known, pending))
    return pl.concat([named.clear(), *(frame for _, frame in settled)])


def _by_shape(rows: pl.DataFrame, details: list[str]) -> list[tuple[list[str], pl.DataFrame]]:
    """Groups rows by which details they have, the best informed first."""
    flags = [pl.col(name).is_not_null().alias(f"has {name}") for name in details]
    shapes = [
        ([name for name, has in zip(details, shape, strict=True) if has], frame)
        for shape, frame in rows.group_by(flags)
    ]
    return sorted(shapes, key=lambda shape: (-len(shape[0]), shape[0]))


def _pair_off(
    twins: pl.DataFrame, pending: pl.DataFrame, keys: list[str], columns: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`twins` with what their partners add, and the rows of `pending` that found no partner."""
    left, right = (_numbered(frame.sort(columns), keys) for frame in (twins, pending))
    on = [*keys, "nth"]
    added = [pl.coalesce(name, f"{name}_right") for name in columns if name not in keys]
    informed = left.join(right, on, "left", nulls_equal=True).with_columns(added)
    unpaired = right.join(left, on, "anti", nulls_equal=True)
    return informed.select(twins.columns), unpaired.drop("nth")


def _numbered(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return rows.with_columns(nth=pl.col("row").cum_count().over(keys))
