"""Recognises a table by its columns, and reads its rows a column at a time.

A format declares a `TableLayout` for each of its tables, and reads the cells through `RowChunk`.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from txhound.errors import InputError
from txhound.sources.formats.cells import (
    decimal_words,
    hex_words,
    read_times,
    small_words,
    to_digits,
)
from txhound.sources.fragments import FileSink, FragmentKind
from txhound.sources.limits import MAX_CODE_BYTES, MAX_TOPICS, MAX_UINT64
from txhound.sources.report import ReadReport, RowOrigin, quoted

_NULLS = ["", "null", "NULL", "None", "nan", "NaN", "NA", "<NA>", "\\N"]
_BOOLEANS = {"1": True, "1.0": True, "0x1": True, "true": True}
_BOOLEANS |= {"0": False, "0.0": False, "0x0": False, "false": False}
_TOPIC_LENGTH = 66
_ROUNDED = "warning: {} is written like 4.7E+18, as by a spreadsheet, so it may have lost precision"
_BAD_CODE = "warning: a new contract's {} is not hex data, so its code is not scored"
SELECTOR_BYTES = 4

FragmentTables = dict[FragmentKind, pl.DataFrame]


def normalise_name(name: str) -> str:
    """Return the form in which "Block Number", "blockNumber" and "block_number" are equal."""
    return re.sub(r"[\s_\-\"'\ufeff]", "", name).lower()


class Columns:
    """The column names of a table, however they are spelled."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {normalise_name(name) for name in names}

    def count(self, *names: str) -> int:
        return len(self._names.intersection(map(normalise_name, names)))

    def any(self, *names: str) -> bool:
        return self.count(*names) > 0

    def all(self, *names: str) -> bool:
        return self.count(*names) == len(names)

    def only(self, *names: str) -> bool:
        return self.count(*names) == len(self._names)

    def any_starting(self, *prefixes: str) -> bool:
        starts = tuple(map(normalise_name, prefixes))
        return any(name.startswith(starts) for name in self._names)


@dataclass(frozen=True)
class TableHeader:
    """What a table's header tells, beyond which columns there are."""

    names: Mapping[str, str]
    """From the file's name of each column to the layout's."""
    delimiter: str | None = None

    def spelling(self, name: str) -> str:
        return next(theirs for theirs, ours in self.names.items() if ours == name)


class RowChunk:
    """Some rows of a table. Each reader gives null where a cell is empty, bad or absent.

    Bad cells are reported and their rows remembered, and `rows` leaves those out.
    """

    def __init__(
        self, cells: pl.DataFrame, file: int, report: ReadReport, header: TableHeader
    ) -> None:
        self.header = header
        self.chain_ids: dict[int | str, RowOrigin] = {}
        self._cells = cells
        self._file = file
        self._report = report
        self._nowhere = pl.repeat(False, len(cells), eager=True)
        self._bad = self._rounded = self._nowhere

    @property
    def path(self) -> Path:
        return self._report.files[self._file]

    def has(self, name: str) -> bool:
        return name in self._cells.columns

    def everywhere(self, value: bool | int | str | bytes) -> pl.Series:
        return pl.repeat(value, len(self._cells), eager=True)

    def text(self, name: str) -> pl.Series:
        text = self._column(name).cast(pl.String).str.strip_chars()
        return _null_where(text.is_in(_NULLS), text)

    def clear(self, name: str, where: pl.Series) -> None:
        """Empty the cells that hold a source's own word for no value."""
        if where.any():
            self.rewrite(name, _null_where(where, self._column(name)))

    def rewrite(self, name: str, cells: pl.Series) -> None:
        """Replace a column, to put a source's own spelling into one that the readers know."""
        self._cells = self._cells.with_columns(cells.alias(name))

    def address(self, name: str) -> pl.Series:
        return self._fixed(name, 20, "an address (0x and 40 hex digits)")

    def hash(self, name: str) -> pl.Series:
        return self._fixed(name, 32, "a hash (0x and 64 hex digits)")

    def data(self, name: str, first_bytes: int | None = None) -> pl.Series:
        text = self.text(name)
        if first_bytes is not None:
            text = text.str.slice(0, 2 + 2 * first_bytes)
        return self.checked(name, text, _from_hex(text), "hex data (0x and pairs of hex digits)")

    def code(self, name: str, where: pl.Series) -> pl.Series:
        """Read the creation code in these rows. Call data that was cut short gives null."""
        if not where.any():
            return pl.repeat(None, len(where), dtype=pl.Binary, eager=True)
        text = _null_where(~where, self.text(name)).str.slice(0, 2 + 2 * MAX_CODE_BYTES)
        code = _from_hex(text)
        # A spreadsheet's cell holds an odd number of characters at most.
        self.remark(code.is_null() & text.is_not_null(), _BAD_CODE.format(name))
        return _null_where(code.bin.size() <= SELECTOR_BYTES, code)

    def topics(self, name: str) -> dict[str, pl.Series]:
        joined = self.text(name).str.replace_all(r"""[\[\]{}"',;|\s]""", "")
        is_bad = joined.str.len_bytes() > MAX_TOPICS * _TOPIC_LENGTH
        topics = {}
        for position in range(MAX_TOPICS):
            text = joined.str.slice(position * _TOPIC_LENGTH, _TOPIC_LENGTH)
            topic = topics[f"topic{position}"] = _from_hex(text, 32)
            is_bad |= topic.is_null() & (text != "")
        self.reject(is_bad, f"{name} is not a list of up to {MAX_TOPICS} 32-byte words", name)
        return topics

    def flag(self, name: str) -> pl.Series:
        text = self.text(name).str.to_lowercase()
        flags = text.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
        return self.checked(name, text, flags, "1 or 0")

    def index(self, name: str, maximum: int) -> pl.Series:
        """Read a number that identifies something, and reject it if it was rounded."""
        values, rounded = self._integers(name, maximum)
        self.reject(rounded, f"{name} has lost digits, as in a spreadsheet", name)
        return _null_where(rounded, values).cast(pl.Int64)

    def quantity(self, name: str) -> pl.Series:
        values, rounded = self._integers(name, MAX_UINT64)
        self.note_rounding(name, rounded)
        return values

    def amount(self, name: str) -> pl.Series:
        """Read a uint256, as a big-endian word."""
        column = self._column(name)
        words = small_words(column.cast(pl.UInt128, strict=False))
        others = (words.is_null() & column.is_not_null()).arg_true()
        if others.is_empty():
            return words
        text = self.text(name)
        rest = text.gather(others)
        # 1,234 may be a decimal comma, unless the column shows that commas group thousands.
        if not rest.str.contains(",[0-9]{3},").any():
            rest = _null_where(rest.str.contains("^[1-9][0-9]{0,2},[0-9]{3}$"), rest)
        spelled = to_digits(rest)
        found = decimal_words(spelled["digits"]).fill_null(hex_words(rest))
        words = words.scatter(others, found)
        rounded = self._nowhere.clone().scatter(others, spelled["rounded"])
        self.note_rounding(name, rounded & words.is_not_null())
        what = "a whole number from 0 to 2^256-1 (amounts are in wei, or a token's smallest unit)"
        return self.checked(name, text, words, what)

    def times(self, name: str) -> dict[str, pl.Series]:
        column = self._column(name)
        if column.dtype == pl.String:
            column = self.text(name)
        times = read_times(column)
        either = times["month_first"].fill_null(times["day_first"])
        what = "a time from 1970 to 2106, as Unix seconds or like 2024-05-22 08:02:23 UTC"
        self.checked(name, column, either, what)
        self.remark(times["lacks_seconds"], f"warning: {name} has no seconds, so 00 is assumed")
        return {reading: times[reading] for reading in ("month_first", "day_first")}

    def checked(self, name: str, cells: pl.Series, values: pl.Series, what: str) -> pl.Series:
        """Reject the rows where a cell gave no value, and return `values`."""
        if values.null_count() > cells.null_count():
            self.reject(values.is_null() & cells.is_not_null(), f"{name} is not {what}", name)
        return values

    def require(self, name: str, values: pl.Series, where: pl.Series | bool = True) -> pl.Series:
        self.reject(values.is_null() & where, f"{name} is empty")
        return values

    def reject(self, where: pl.Series, cause: str, name: str | None = None) -> None:
        """Report bad rows, each only for its first fault, and quote the cell of column `name`."""
        if not where.any():
            return
        new = (where.fill_null(False) & ~self._bad).arg_true()
        if len(new):
            self._bad = self._bad | where.fill_null(False)
            example = "" if name is None else self._quoted(name, new[0])
            self._report.reject(cause, self._origin(new[0]), len(new), example)

    def drop(self, where: pl.Series, cause: str) -> None:
        """Skip rows that are well formed, but no part of the chain."""
        if where.any() and len(rows := (where & ~self._bad).arg_true()):
            self._bad = self._bad | where.fill_null(False)
            self._report.drop(cause, self._origin(rows[0]), len(rows))

    def remark(self, where: pl.Series, text: str) -> None:
        if where.any() and len(rows := (where & ~self._bad).arg_true()):
            self._report.remark(text, self._origin(rows[0]), len(rows))

    def note_rounding(self, name: str, rounded: pl.Series) -> None:
        self.mark_inexact(rounded)
        self.remark(rounded, _ROUNDED.format(name))

    def mark_inexact(self, where: pl.Series | bool) -> None:
        """Mark rows that give way to another that states the same event exactly."""
        self._rounded = self._rounded | where

    def name_chains(self, chain_ids: pl.Series) -> None:
        """Note each row's chain id, or its coin's symbol, which several chains may share."""
        for position in chain_ids.arg_unique():
            if chain_ids[position] is not None:
                self.chain_ids.setdefault(chain_ids[position], self._origin(position))

    def rows(self, columns: dict[str, pl.Series], where: pl.Series | bool = True) -> pl.DataFrame:
        """Return the good rows with their origins. Call it after every column has been read."""
        frame = pl.DataFrame(columns).with_columns(
            file=pl.lit(self._file, pl.Int32), row=self._cells["row"], rounded=self._rounded
        )
        return frame.filter(~self._bad & where)

    def fragments(
        self,
        kind: FragmentKind,
        columns: dict[str, pl.Series],
        block: dict[str, pl.Series],
        where: pl.Series | bool = True,
    ) -> FragmentTables:
        """Return the good rows as fragments of `kind`, and a fragment for each of their blocks."""
        return {kind: self.rows(columns, where), FragmentKind.BLOCKS: self.distinct_blocks(block)}

    def distinct_blocks(self, block: dict[str, pl.Series]) -> pl.DataFrame:
        return self.rows(block).drop_nulls("block_number").unique(list(block), keep="first")

    def _column(self, name: str) -> pl.Series:
        if self.has(name):
            return self._cells[name]
        return pl.repeat(None, len(self._cells), dtype=pl.String, eager=True)

    def _origin(self, position: int) -> RowOrigin:
        return RowOrigin(self._file, self._cells["row"][position])

    def _quoted(self, name: str, position: int) -> str:
        column = self._column(name)
        # Python's datetime cannot hold every timestamp that a file can.
        return quoted((column.dt.epoch("s") if column.dtype == pl.Datetime else column)[position])

    def _fixed(self, name: str, size: int, what: str) -> pl.Series:
        text = self._column(name).cast(pl.String)
        values = _from_hex(text, size)
        if values.null_count() > text.null_count():
            text = self.text(name)
            values = _from_hex(text, size)
        return self.checked(name, text, values, what)

    def _integers(self, name: str, maximum: int) -> tuple[pl.Series, pl.Series]:
        cells, rounded = self._column(name), self._nowhere
        if not cells.dtype.is_integer():
            cells = cells.cast(pl.String)
        values = cells.cast(pl.UInt64, strict=False)
        if values.null_count() > cells.null_count():
            cells = self.text(name)
            spelled = to_digits(cells)
            in_hex = cells.str.extract("^0[xX]([0-9a-fA-F]+)$")
            values = spelled["digits"].cast(pl.UInt64, strict=False)
            values = values.fill_null(in_hex.str.to_integer(base=16, dtype=pl.UInt64, strict=False))
            rounded = spelled["rounded"]
        values = _null_where(values > maximum, values)
        self.checked(name, cells, values, f"a whole number from 0 to {maximum:,}")
        return values, rounded


@dataclass(frozen=True, eq=False)
class TableLayout:
    """One table of a format: how to recognise it, its columns, and how to convert its rows."""

    title: str
    matches: Callable[[Columns], bool]
    """Should hold even when a required column is missing, so that the error can name it."""
    required: tuple[str, ...]
    optional: tuple[str, ...]
    convert: Callable[[RowChunk], FragmentTables]
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    repeated_column: str | None = None
    """A column of lists, which a spreadsheet spreads over several rows."""
    has_spare_cell: bool = False
    """The exporter may end its rows with a cell that the header does not name."""
    advice: Mapping[str, str] = field(default_factory=dict)
    """What to do when a required column is missing."""

    def select(self, names: Sequence[str], path: Path) -> dict[str, str]:
        """Map the file's name of each column in use to the layout's name for it."""
        spellings: dict[str, list[str]] = {}
        for name in names:
            spellings.setdefault(normalise_name(name), []).append(name)
        selected = {}
        for ours in (*self.required, *self.optional):
            candidates = map(normalise_name, (ours, *self.aliases.get(ours, ())))
            found = next((spellings[name] for name in candidates if name in spellings), [])
            if len(found) > 1:
                raise InputError(f"the column {quoted(found[0])} appears more than once", path)
            if found:
                selected[found[0]] = ours
        missing = [name for name in self.required if name not in selected.values()]
        if missing:
            cause = f"missing column {', '.join(missing)}: a table of {self.title} needs"
            advice = [self.advice[name] for name in missing if name in self.advice]
            raise InputError(". ".join([f"{cause} {', '.join(self.required)}", *advice]), path)
        return selected

    def read(self, cells: pl.DataFrame, header: TableHeader, sink: FileSink) -> None:
        """Convert rows into `sink`. `cells` has the layout's column names, and numbers in `row`."""
        if cells.is_empty():
            return
        sink.has_rows = True
        chunk = RowChunk(cells, sink.file, sink.report, header)
        for kind, frame in self.convert(chunk).items():
            sink.fragments.add(kind, frame.to_arrow())
        sink.fragments.chain_ids = chunk.chain_ids | sink.fragments.chain_ids


def _null_where(where: pl.Series, values: pl.Series) -> pl.Series:
    if not where.any():
        return values
    return pl.select(pl.when(~where.fill_null(False)).then(values)).to_series()


def _from_hex(text: pl.Series, size: int | None = None) -> pl.Series:
    is_hex = text.str.starts_with("0x")
    if not is_hex.all():
        is_hex |= text.str.starts_with("0X")
    if size is not None:
        is_hex &= text.str.len_bytes() == 2 + 2 * size
    return _null_where(~is_hex, text).str.slice(2).str.decode("hex", strict=False)
