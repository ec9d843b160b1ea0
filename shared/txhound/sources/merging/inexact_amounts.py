"""An explorer's export has no index to join by, and amounts that are rounded or of unknown scale.

Such a row is the same event as an exact one with its transaction and parties, and an amount that
it could have been written from.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import polars as pl

_Row = tuple[int, int]
"""A row's position, and its amount."""

# A page shows eight decimal places, and a spreadsheet saves ten digits or more.
_DISPLAYED_WEI = 10**10
_SAVED_PARTS = 10**9


def without_twins(inexact: pl.DataFrame, exact: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The rows of `inexact` that `exact` lacks. An exact row stands for one of them at most."""
    has_hash = pl.col("transaction_hash").is_not_null()
    inexact = _unpaired(inexact, exact.filter(has_hash), [*keys, "transaction_hash"])
    return _unpaired(inexact, exact.remove(has_hash), keys)


def _unpaired(inexact: pl.DataFrame, exact: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    inexact = inexact.sort("value", "transaction_hash")
    groups = inexact.with_row_index("position").group_by(keys).agg("position", "value")
    others = exact.join(groups, keys, "semi").sort("value").group_by(keys).agg(exact="value")
    pair = _paired_by_digits if "token_address" in keys else _paired_by_size
    paired: list[int] = []
    for positions, values, twins in groups.join(others, keys).drop(keys).iter_rows():
        rows = list(zip(positions, map(int.from_bytes, values), strict=True))
        paired += pair(rows, list(map(int.from_bytes, twins)))
    return inexact.remove(pl.int_range(pl.len()).is_in(paired))


def _paired_by_size(rows: list[_Row], amounts: list[int]) -> list[int]:
    paired = _take(rows, amounts, str, lambda amount: [str(amount)])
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


def _paired_by_digits(rows: list[_Row], amounts: list[int]) -> list[int]:
    """The closest pairs are made first: equal amounts, equal digits, then ever fewer digits."""
    lengths = sorted({len(_digits(amount)) for _, amount in rows}, reverse=True)
    paired = _take(rows, amounts, str, lambda amount: [str(amount)])
    paired += _take(rows, amounts, _digits, lambda amount: [_digits(amount)])
    for length in lengths:
        paired += _take(rows, amounts, _digits, partial(_shortened, length=length))
    return paired


def _take(
    rows: list[_Row],
    amounts: list[int],
    key: Callable[[int], str],
    keys_of_exact: Callable[[int], Iterable[str]],
) -> list[int]:
    """Removes each pair from both lists, and gives the positions of their rows."""
    waiting: dict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        waiting[key(row[1])].append(row)
    taken, left = [], []
    for amount in amounts:
        if twins := next(filter(None, map(waiting.get, keys_of_exact(amount))), None):
            taken.append(twins.pop()[0])
        else:
            left.append(amount)
    rows[:] = [row for twins in waiting.values() for row in twins]
    amounts[:] = left
    return taken


def _digits(amount: int) -> str:
    return str(amount).rstrip("0")


def _shortened(amount: int, length: int) -> list[str]:
    """The amount's digits, cut to `length` and rounded up to it. With none left, it shows as 0."""
    if not length:
        return [""]
    text = str(amount)
    cut = int(text[:length])
    return [_digits(cut), _digits(cut + 1)] if len(_digits(amount)) > length else []
