"""Reads a list's rows with named cells, from delimited text or from a JSON array."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from txhound.errors import InputError
from txhound.labels.lists.entries import (
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_LINES,
    normalise_word,
    resembles_address,
)
from txhound.sources.files.header import DelimitedLine, find_header, first_lines
from txhound.sources.limits import MAX_TITLE_LINES

ADDRESS_COLUMNS = (
    *("address", "addresses", "addr", "wallet_address", "eth_address", "ethereum_address"),
    *("banned_address", "contract_address", "wallet", "account"),
)
UNNAMED = "column_"

# `#1,0x…` is a numbered row.
_COMMENT = re.compile(r"^ *#(?![0-9]* *[,;\t|]).*", re.MULTILINE)
_MISTYPED = re.compile(r"\W*0x[0-9a-f]", re.IGNORECASE)


@dataclass(frozen=True)
class ListTable:
    columns: list[str]
    rows: list[tuple[int, dict[str, str]]]
    """Each with its number, and a cell for every column."""
    notes: list[str] = field(default_factory=list)

    def has(self, *columns: str) -> bool:
        return set(columns) <= set(self.columns)


def from_items(items: list[object], path: Path) -> ListTable:
    """Make a table of JSON items. An item's row is its position in the array, from 1."""
    rows: list[dict[str, str]] = []
    keys: dict[str, None] = {}
    for item in items:
        fields = item if isinstance(item, dict) else {"address": item}
        keys.update(dict.fromkeys(fields))
        _check_size(path, columns=len(keys), rows=len(items))
        rows.append({normalise_word(key): _cell(value) for key, value in fields.items()})
    blank = dict.fromkeys(map(normalise_word, keys), "")
    return ListTable(list(blank), [(number, blank | row) for number, row in enumerate(rows, 1)])


def from_text(text: str, path: Path) -> ListTable:
    _check_size(path, rows=text.count("\n"))
    # Taken out first, as a lone quote in one would swallow the rows under it.
    text, comments = _COMMENT.subn("", text)
    lines = io.StringIO(text)

    def starts_table(line: DelimitedLine) -> bool:
        if line.text.strip() in ("[", "{"):
            raise InputError("the JSON has text above it: take that out", path, line.row)
        return _is_data(line) or not set(_column_names(line)).isdisjoint(ADDRESS_COLUMNS)

    first, above = find_header(first_lines(lines, MAX_TITLE_LINES + comments), starts_table)
    if first is None:
        cause = "there is no address, and no header with an address column"
        raise InputError(f"{cause}, in the first {MAX_TITLE_LINES} lines", path)
    if _is_data(first):
        table = _without_header(first.text + lines.read(), first.row, first.delimiter, path)
    else:
        table = _with_header(first, lines.read(), path)
    if titles := sum(any(_cells(line)) for line in above):
        table.notes.append(f"ignored: {titles} line(s) of text above row {first.row}")
    if comments:
        table.notes.append(f"ignored: {comments:,} line(s) that start with #")
    return table


def _cells(line: DelimitedLine) -> list[str]:
    return _split_off_remark([cell.strip() for cell in line.cells])


def _column_names(line: DelimitedLine) -> list[str]:
    return [normalise_word(cell) for cell in _cells(line)]


def _is_data(line: DelimitedLine) -> bool:
    return any(map(resembles_address, _cells(line))) or bool(_MISTYPED.match(line.text))


def _with_header(header: DelimitedLine, text: str, path: Path) -> ListTable:
    names = _column_names(header)
    while not names[-1]:
        names.pop()
    _check_size(path, columns=len(names), rows=text.count("\n"))
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise InputError(f"the header has the column {twice[:40]} twice", path, header.row)
    rows, short_rows = [], []
    for row, cells in _records(text, header.row + 1, header.delimiter, path):
        # Files joined with `cat` repeat their header.
        if len(cells) >= len(names) and all(map(_is_header_cell, cells, names)):
            continue
        if any(cells[len(names) :]):
            raise InputError("the row has more cells than the header", path, row)
        if len(cells) < len(names):
            short_rows.append(row)
        padded = cells + [""] * len(names)
        rows.append((row, dict(zip(names, padded, strict=False))))
    if len(rows) > 1 and short_rows == [rows[-1][0]] and not text.endswith("\n"):
        raise InputError("the last row is cut short, as in a truncated file", path, rows[-1][0])
    return ListTable(names, rows)


def _without_header(text: str, first_row: int, delimiter: str, path: Path) -> ListTable:
    records = [
        (row, _split_off_remark(cells)) for row, cells in _records(text, first_row, delimiter, path)
    ]
    first = records[0][1] if records else []
    place = next((place for place, cell in enumerate(first) if resembles_address(cell)), 0)
    width = max((len(cells) for _, cells in records), default=1)
    _check_size(path, columns=width, rows=len(records))
    names = ["address" if n == place else f"{UNNAMED}{n + 1}" for n in range(width)]
    for row, cells in records:
        if sum(resembles_address(word) for cell in cells for word in cell.split()[:1]) > 1:
            cause = "the row has several addresses: put one on a line, or head one column `address`"
            raise InputError(cause, path, row)
    padding = [""] * width
    rows = [(row, dict(zip(names, cells + padding, strict=False))) for row, cells in records]
    return ListTable(names, rows)


def _records(
    text: str, first_row: int, delimiter: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    _check_size(path, cells=text.count(delimiter))
    # Strict only then, since it also refuses a harmless space after a closing quote.
    has_lone_quote = text.count('"') % 2 == 1
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=has_lone_quote
    )
    row = first_row
    try:
        for raw in reader:
            cells = [cell.strip().strip("\ufeff\x1a") for cell in raw]
            if any(map(_contains_another_row, cells)):
                raise InputError("a quote is not closed on its line", path, row)
            if any(cells):
                yield row, cells
            row = first_row + reader.line_num
    except csv.Error as error:
        cause = f"the row cannot be read, as with a stray quote or a truncated file ({error})"
        raise InputError(cause, path, row) from error


def _contains_another_row(cell: str) -> bool:
    return "\n0x" in cell and any(resembles_address(line[:42]) for line in cell.split("\n")[1:])


def _split_off_remark(cells: list[str]) -> list[str]:
    """Split a first cell such as `0x… # a remark` into the address and the remark."""
    words = cells[0].split(maxsplit=1) if cells else []
    if len(words) == 2 and resembles_address(words[0]):
        return [words[0], words[1].lstrip("# "), *cells[1:]]
    return cells


def _is_header_cell(cell: str, name: str) -> bool:
    return not cell.startswith("0x") and normalise_word(cell) == name


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(item for item in value if isinstance(item, str))
    return "" if value is None or isinstance(value, dict) else str(value).strip()


def _check_size(path: Path, *, columns: int = 1, rows: int = 1, cells: int = 0) -> None:
    for count, limit, unit in (
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_LINES, "rows"),
        (max(cells, columns * rows), MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"the list has more than the limit of {limit:,} {unit}", path)
