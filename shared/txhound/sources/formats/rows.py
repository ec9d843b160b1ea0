"""Reads the cells of a table's rows, a column at a time, and accounts for the bad ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from txhound.chain.networks import Chain
from txhound.sources.formats.cells import (
    decimal_words,
    hex_words,
    read_times,
    small_words,
    to_digits,
)
from txhound.sources.fragments import UNPLACED_TIME, FragmentKind
from txhound.sources.limits import MAX_BLOCK_NUMBER, MAX_CODE_BYTES, MAX_TOPICS, MAX_UINT64
from txhound.sources.report import ReadReport, RowOrigin, quoted

_NULL_WORDS = "", "null", "None", "NaN", "NA", "<NA>", "<nil>", "\\N"
_NULLS = sorted({case(word) for word in _NULL_WORDS for case in (str, str.lower, str.upper)})
_BOOLEANS = {"1": True, "1.0": True, "0x1": True, "true": True}
_BOOLEANS |= {"0": False, "0.0": False, "0x0": False, "false": False}
_OUTCOMES = {
    **_BOOLEANS,
    **dict.fromkeys(("success", "successful", "succeeded", "ok"), True),
    **dict.fromkeys(("fail", "failed", "failure", "error", "reverted"), False),
}
_TOPIC_LENGTH = 66
_MOST_CHAINS = 10
"""More than enough to tell the user that a file mixes chains."""
# 2^256-1, the usual "unlimited" amount, is above itself once it has been rounded to three digits.
_LARGEST_ROUNDED = 1.16e77
_ROUNDED = (
    "warning: {} is written like 4.7E+18, as by a spreadsheet or from a float, so it may have "
    "lost precision"
)
_BAD_CODE = "warning: a new contract's {} is not hex data, so its code is not scored"
SELECTOR_BYTES = 4

FragmentTables = dict[FragmentKind, pl.DataFrame]


@dataclass(frozen=True)
class TableHeader:
    """What a table's header tells, beyond which columns there are."""

    names: Mapping[str, str]
    """From the file's name of each column to the layout's."""
    delimiter: str | None = None
    doubtful: Mapping[str, str] = field(default_factory=dict)
    """The columns that are not read though they may matter, each with what it may tell."""

    def spelling(self, name: str) -> str:
        return next(theirs for theirs, ours in self.names.items() if ours == name)


class RowChunk:
    """Some rows of a table. Each reader gives null where a cell is empty, bad or absent.

    Bad cells are reported and their rows remembered, and `rows` leaves those out.
    """

    def __init__(
        self,
        cells: pl.DataFrame,
        file: int,
        report: ReadReport,
        header: TableHeader,
        expected_chain: Chain | None = None,
    ) -> None:
        self.header = header
        self.expected_chain = expected_chain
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

    def only(self, where: pl.Series) -> "RowChunk":
        """Return the good rows among these as a chunk, to read a table that mixes kinds of row."""
        kept = where.fill_null(False) & ~self._bad
        part = RowChunk(
            self._cells.filter(kept), self._file, self._report, self.header, self.expected_chain
        )
        part.chain_ids, part._rounded = self.chain_ids, self._rounded.filter(kept)
        return part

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
        return self.meaning(name, _BOOLEANS, "1 or 0")

    def outcome(self, name: str) -> pl.Series:
        """Read whether each row succeeded."""
        return self.meaning(name, _OUTCOMES, "1 or 0, true or false, or success or failed")

    def meaning(self, name: str, words: Mapping[str, bool], what: str) -> pl.Series:
        """Read yes or no by these lower-case words, and reject any other as not being `what`."""
        if not self.has(name):
            return self._column(name).cast(pl.Boolean)
        text = self.text(name).str.to_lowercase()
        flags = text.replace_strict(words, default=None, return_dtype=pl.Boolean)
        return self.checked(name, text, flags, what)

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
        """Read a uint256, as a big-endian word, unless the column was rewritten as such."""
        column = self._column(name)
        if column.dtype == pl.Binary:
            return column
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
        if found.has_nulls():
            size = spelled["digits"].cast(pl.Float64, strict=False)
            is_largest = found.is_null() & spelled["rounded"] & (size <= _LARGEST_ROUNDED)
            found = found.set(is_largest.fill_null(False), b"\xff" * 32)
        words = words.scatter(others, found)
        rounded = self._nowhere.clone().scatter(others, spelled["rounded"])
        self.note_rounding(name, rounded & words.is_not_null())
        what = (
            "a whole number from 0 to 2^256-1 (amounts are in wei or a token's smallest unit, "
            "unless a table [layouts.NAME] of the settings gives another)"
        )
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

    def block(self, number: str, time: str, block_hash: str) -> dict[str, pl.Series]:
        """Read each row's block. With no column of numbers, the time must be unambiguous."""
        numbers = self.index(number, MAX_BLOCK_NUMBER)
        self.require(number, numbers, self.has(number))
        times = self.times(time)
        block = {"block_number": numbers, "block_hash": self.hash(block_hash), **times}
        if self.has(number):
            return block
        either = self.require(time, times["month_first"].fill_null(times["day_first"]))
        whole = [it for it in times.values() if it.null_count() == either.null_count()]
        if len(whole) != 1:
            cause = f"{time} is ambiguous, as day and month could be either way round"
            self.reject(times["month_first"].ne_missing(times["day_first"]), cause, time)
        return block | {UNPLACED_TIME: whole[0] if whole else either}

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
        """Note each row's chain, by id, by name, or by a coin that several chains may share."""
        for position in chain_ids.arg_unique().head(_MOST_CHAINS):
            if chain_ids[position]:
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
        if UNPLACED_TIME in block:
            return {kind: self.rows(columns | {UNPLACED_TIME: block[UNPLACED_TIME]}, where)}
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
