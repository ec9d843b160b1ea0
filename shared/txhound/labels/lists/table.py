"""Rows with named cells, from delimited text or from a JSON array."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from txhound.errors import InputError
from txhound.labels.lists.limits import MAX_CELLS, MAX_COLUMNS, MAX_LINES
from txhound.labels.lists.vocabulary import plain_word, resembles_address
from txhound.sources.limits import MAX_TITLE_LINES

ADDRESS_COLUMNS = (
    *("address", "addresses", "addr", "wallet_address", "eth_address", "ethereum_address"),
    *("banned_address", "contract_address", "wallet", "account"),
)
UNNAMED = "column_"

_DELIMITERS = ",;\t|"
_LONGEST_HEADER = 65_536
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
    """An item's row is its place in the array, from 1."""
    rows: list[dict[str, str]] = []
    keys: dict[str, None] = {}
    for item in items:
        fields = item if isinstance(item, dict) else {"address": item}
        keys.update(dict.fromkeys(fields))
        _check_size(len(keys), len(items), path)
        rows.append({plain_word(key): _cell(value) for key, value in fields.items()})
    blank = dict.fromkeys(map(plain_word, keys), "")
    return ListTable(list(blank), [(number, blank | row) for number, row in enumerate(rows, 1)])


def from_text(text: str, path: Path) -> ListTable:
    _check_size(1, text.count("\n"), path)
    # Taken out first, as a lone quote in one would swallow the rows under it.
    text, comments = _COMMENT.subn("", text)
    lines = io.StringIO(text)
    start, passed = 0, 0
    for row, line in enumerate(iter(lambda: lines.readline(_LONGEST_HEADER), ""), 1):
        if row > MAX_TITLE_LINES + comments + 1:
            break
        if line.isspace():
            start += len(line)
            continue
        if line.strip() in ("[", "{"):
            raise InputError("the JSON has text above it: take that out", path, row)
        delimiter = max(_DELIMITERS, key=line.count)
        cells = _split(line, delimiter)
        names = [plain_word(cell) for cell in cells]
        is_data = any(map(resembles_address, cells)) or bool(_MISTYPED.match(line))
        if is_data or set(names) & set(ADDRESS_COLUMNS):
            if is_data:
                table = _without_header(text[start:], row, delimiter, path)
            else:
                table = _with_header(names, lines.read(), row + 1, delimiter, path)
            if passed:
                table.notes.append(f"ignored: {passed} line(s) of text above row {row}")
            if comments:
                table.notes.append(f"ignored: {comments:,} line(s) that start with #")
            return table
        start += len(line)
        passed += any(cells)
    raise InputError(
        f"there is no address, and no header with an address column, in the first "
        f"{MAX_TITLE_LINES} lines",
        path,
    )


def _with_header(
    names: list[str], text: str, first_row: int, delimiter: str, path: Path
) -> ListTable:
    while not names[-1]:
        names.pop()
    _check_size(len(names), text.count("\n"), path)
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise InputError(f"the header has the column {twice[:40]} twice", path, first_row - 1)
    rows, short_rows = [], []
    for row, cells in _records(text, first_row, delimiter, path):
        # Files joined with `cat` repeat their header.
        if len(cells) >= len(names) and all(map(_is_named, cells, names)):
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
        (row, _at_first_space(cells)) for row, cells in _records(text, first_row, delimiter, path)
    ]
    first = records[0][1] if records else []
    place = next((place for place, cell in enumerate(first) if resembles_address(cell)), 0)
    width = max((len(cells) for _, cells in records), default=1)
    _check_size(width, len(records), path)
    names = ["address" if n == place else f"{UNNAMED}{n + 1}" for n in range(width)]
    for row, cells in records:
        if sum(resembles_address(word) for cell in cells for word in cell.split()[:1]) > 1:
            cause = "the row has several addresses: put one on a line, or head one column `address`"
            raise InputError(cause, path, row)
    return ListTable(
        names, [(n, dict(zip(names, cells + [""] * width, strict=False))) for n, cells in records]
    )


def _records(
    text: str, first_row: int, delimiter: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    _check_size(1, 1, path, cells=text.count(delimiter))
    # Strict only then, since it also refuses a harmless space after a closing quote.
    has_lone_quote = text.count('"') % 2 == 1
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=has_lone_quote
    )
    row = first_row
    try:
        for raw in reader:
            cells = [cell.strip().strip("\ufeff\x1a") for cell in raw]
            if any(map(_swallows_a_row, cells)):
                raise InputError("a quote is not closed on its line", path, row)
            if any(cells):
                yield row, cells
            row = first_row + reader.line_num
    except csv.Error as error:
        cause = f"the row cannot be read, as with a stray quote or a truncated file ({error})"
        raise InputError(cause, path, row) from error


def _swallows_a_row(cell: str) -> bool:
    return "\n0x" in cell and any(resembles_address(it[:42]) for it in cell.split("\n")[1:])


def _split(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return _at_first_space([cell.strip() for cell in cells])


def _at_first_space(cells: list[str]) -> list[str]:
    """For lines such as `0x… # a remark`."""
    words = cells[0].split(maxsplit=1) if cells else []
    if len(words) == 2 and resembles_address(words[0]):
        return [words[0], words[1].lstrip("# "), *cells[1:]]
    return cells


def _is_named(cell: str, name: str) -> bool:
    return not cell.startswith("0x") and plain_word(cell) == name


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(item for item in value if isinstance(item, str))
    return "" if value is None or isinstance(value, dict) else str(value).strip()


def _check_size(columns: int, rows: int, path: Path, cells: int = 0) -> None:
    for count, limit, unit in (
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_LINES, "rows"),
        (max(cells, columns * rows), MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"the list has more than the limit of {limit:,} {unit}", path)
