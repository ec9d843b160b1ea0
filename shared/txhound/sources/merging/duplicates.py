"""Makes one row of an event that several rows describe, keeping what each of them knows.

An explorer's export has no index to join by, and amounts that are rounded or of unknown scale.
Such a row is the same event as an exact one with its transaction and parties, and an amount that
it could have been written from.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import and_

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.sources.fragments import BOOKKEEPING, FragmentKind, conform, first_origin, origin_of
from txhound.sources.merging.numbering import approximately, with_one_numbering
from txhound.sources.report import ReadReport

_PositionAndAmount = tuple[int, int]

# A page shows eight decimal places, and a spreadsheet saves ten digits or more.
_DISPLAYED_WEI = 10**10
_SAVED_PARTS = 10**9


@dataclass(frozen=True)
class _EventKeys:
    identity: tuple[str, ...]
    """Rows that have all of these, and agree on them, are one event wherever they stand."""
    content: tuple[str, ...]
    """What every source states. The other columns are details, which some sources lack."""
    is_from_explorer: pl.Expr = field(default_factory=lambda: pl.lit(False))
    """Tells an explorer's rows from BigQuery's, among those with no identity."""


_TRANSFER = ("block_number", "from_address", "to_address", "value")
_EVENT_KEYS = {
    FragmentKind.TRANSACTIONS: _EventKeys(("transaction_hash",), _TRANSFER),
    FragmentKind.INTERNAL_TRANSFERS: _EventKeys(
        ("transaction_hash", "trace_address"), _TRANSFER, pl.col("trace_address").is_null()
    ),
    FragmentKind.CONTRACT_CHANGES: _EventKeys(
        ("transaction_hash", "trace_address"), ("block_number", "from_address", "to_address")
    ),
    FragmentKind.TOKEN_TRANSFERS: _EventKeys(
        ("transaction_hash", "log_index"),
        (*_TRANSFER, "token_address"),
        pl.col("is_nft").eq_missing(False),
    ),
    FragmentKind.LOGS: _EventKeys(
        ("transaction_hash", "log_index"),
        ("block_number", "address", "topic0", "topic1", "topic2", "topic3", "data"),
    ),
}


def merge_duplicates(table: pa.Table, kind: FragmentKind, report: ReadReport) -> pa.Table:
    if len(table) < 2:
        return table
    event = _EVENT_KEYS[kind]
    for number in event.identity[1:]:
        table = with_one_numbering(table, kind, number, event.content, report)
    if not (is_candidate := _candidates(table, event)).any():
        return table
    rows = pl.DataFrame(table.filter(is_candidate.to_arrow()))
    rows = rows.with_columns(pl.col("rounded").fill_null(False))
    is_identified = pl.all_horizontal(pl.col(*event.identity).is_not_null())
    identified = _merge_identified(rows.filter(is_identified), event, report)
    unidentified = rows.remove(is_identified)
    is_inexact = pl.col("rounded") & event.is_from_explorer
    merged = _merge_by_content(identified, unidentified.remove(is_inexact), event)
    if len(inexact := unidentified.filter(is_inexact)):
        inexact = _merge_by_content(identified.clear(), inexact, event)
        keys = [name for name in event.content if name != "value"]
        merged = pl.concat([merged, _without_exact_matches(inexact, merged, keys)])
    if len(merged) == len(rows):
        return table
    alone = table.filter(pc.invert(is_candidate.to_arrow()))
    return pa.concat_tables([alone, conform(merged.to_arrow(), table.schema)])


def best_known(column: str) -> pl.Expr:
    """Choose among a group's values in a way that no order of the rows can change."""
    choose = pl.Expr.min if column == "succeeded" else pl.Expr.max
    return pl.coalesce(choose(pl.col(column).filter(~pl.col("rounded"))), choose(pl.col(column)))


def _candidates(table: pa.Table, event: _EventKeys) -> pl.Series:
    """Select the rows that may have a duplicate, so that the many others need no copying."""
    keys = pl.DataFrame(table.select(["block_number", *event.identity]))
    is_identified = reduce(and_, (keys[name].is_not_null() for name in event.identity))
    is_candidate = is_identified & keys[event.identity].hash_rows().is_duplicated()
    if not is_identified.all():
        blocks = keys["block_number"]
        is_candidate |= (
            blocks.is_in(blocks.filter(~is_identified).implode()) & blocks.is_duplicated()
        )
    return is_candidate


def _merge_identified(rows: pl.DataFrame, event: _EventKeys, report: ReadReport) -> pl.DataFrame:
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


def _check_agreement(rows: pl.DataFrame, event: _EventKeys, report: ReadReport) -> None:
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
            far = clashes.with_columns(size=approximately(clashes["value"])).filter(is_far)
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


def _merge_by_content(
    identified: pl.DataFrame, rows: pl.DataFrame, event: _EventKeys
) -> pl.DataFrame:
    """Merge rows with no identity. Identical rows count as often as in the file with most.

    Then each pairs off with at most one row that agrees with it and has other details known.
    """
    columns = [name for name in rows.columns if name not in BOOKKEEPING]
    details = [name for name in columns if name not in event.content]
    if rows["file"].n_unique() > 1:
        rows = _numbered(rows, [*columns, "file"]).unique([*columns, "nth"]).drop("nth")

    settled = _group_by_known_details(identified, details)
    for known, pending in _group_by_known_details(rows, details):
        for position, (known_there, matches) in enumerate(settled):
            keys = [*event.content, *(name for name in known if name in known_there)]
            matches, pending = _pair_off(matches, pending, keys, columns)
            settled[position] = (known_there, matches)
        settled.append((known, pending))
    return pl.concat([identified.clear(), *(frame for _, frame in settled)])


def _group_by_known_details(
    rows: pl.DataFrame, details: list[str]
) -> list[tuple[list[str], pl.DataFrame]]:
    """Group rows by which details they have, those with the most first."""
    has_details = [pl.col(name).is_not_null().alias(f"has {name}") for name in details]
    shapes = [
        ([name for name, has in zip(details, shape, strict=True) if has], frame)
        for shape, frame in rows.group_by(has_details)
    ]
    return sorted(shapes, key=lambda shape: (-len(shape[0]), shape[0]))


def _pair_off(
    matches: pl.DataFrame, pending: pl.DataFrame, keys: list[str], columns: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `matches` with what their partners add, and the `pending` rows with no partner."""
    left, right = (_numbered(frame.sort(columns), keys) for frame in (matches, pending))
    on = [*keys, "nth"]
    added = [pl.coalesce(name, f"{name}_right") for name in columns if name not in keys]
    informed = left.join(right, on, "left", nulls_equal=True).with_columns(added)
    unpaired = right.join(left, on, "anti", nulls_equal=True)
    return informed.select(matches.columns), unpaired.drop("nth")


def _numbered(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return rows.with_columns(nth=pl.col("row").cum_count().over(keys))


def _without_exact_matches(
    inexact: pl.DataFrame, exact: pl.DataFrame, keys: list[str]
) -> pl.DataFrame:
    """Return the rows of `inexact` that `exact` lacks. An exact row stands for one at most."""
    has_hash = pl.col("transaction_hash").is_not_null()
    inexact = _unpaired(inexact, exact.filter(has_hash), [*keys, "transaction_hash"])
    return _unpaired(inexact, exact.remove(has_hash), keys)


def _unpaired(inexact: pl.DataFrame, exact: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    inexact = inexact.sort("value", "transaction_hash")
    groups = inexact.with_row_index("position").group_by(keys).agg("position", "value")
    others = exact.join(groups, keys, "semi").sort("value").group_by(keys).agg(exact="value")
    pair = _paired_by_digits if "token_address" in keys else _paired_by_size
    paired: list[int] = []
    for positions, values, matches in groups.join(others, keys).drop(keys).iter_rows():
        rows = list(zip(positions, map(int.from_bytes, values), strict=True))
        paired += pair(rows, list(map(int.from_bytes, matches)))
    return inexact.remove(pl.int_range(pl.len()).is_in(paired))


def _paired_by_size(rows: list[_PositionAndAmount], amounts: list[int]) -> list[int]:
    paired = _remove_pairs(rows, amounts, str, lambda amount: [str(amount)])
    rows.sort(key=lambda row: row[1])
    while rows and amounts:
        gap = rows[-1][1] - amounts[-1]
        is_near = abs(gap) <= max(_DISPLAYED_WEI, amounts[-1] // _SAVED_PARTS)
        if is_near:
            paired.append(rows[-1][0])
        if is_near or gap > 0:
            rows.pop()
        if is_near or gap < 0:
            amounts.pop()
    return paired


def _paired_by_digits(rows: list[_PositionAndAmount], amounts: list[int]) -> list[int]:
    """Pair rows with amounts, closest first: equal amounts, equal digits, then fewer digits."""
    lengths = sorted({len(_digits(amount)) for _, amount in rows}, reverse=True)
    paired = _remove_pairs(rows, amounts, str, lambda amount: [str(amount)])
    paired += _remove_pairs(rows, amounts, _digits, lambda amount: [_digits(amount)])
    for length in lengths:
        paired += _remove_pairs(rows, amounts, _digits, partial(_shortened, length=length))
    return paired


def _remove_pairs(
    rows: list[_PositionAndAmount],
    amounts: list[int],
    key: Callable[[int], str],
    keys_of_exact: Callable[[int], Iterable[str]],
) -> list[int]:
    """Remove each pair from both lists, and return the positions of their rows."""
    waiting: dict[str, list[_PositionAndAmount]] = defaultdict(list)
    for row in rows:
        waiting[key(row[1])].append(row)
    taken, left = [], []
    for amount in amounts:
        if matches := next(filter(None, map(waiting.get, keys_of_exact(amount))), None):
            taken.append(matches.pop()[0])
        else:
            left.append(amount)
    rows[:] = [row for matches in waiting.values() for row in matches]
    amounts[:] = left
    return taken


def _digits(amount: int) -> str:
    return str(amount).rstrip("0")


def _shortened(amount: int, length: int) -> list[str]:
    """Return the amount's digits, cut to `length` and rounded up to it. No digits stand for 0."""
    if not length:
        return [""]
    text = str(amount)
    cut = int(text[:length])
    return [_digits(cut), _digits(cut + 1)] if len(_digits(amount)) > length else []
