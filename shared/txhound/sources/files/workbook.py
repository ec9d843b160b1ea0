"""Reads the sheets of an Excel workbook (.xlsx), each as the CSV file that it would save as."""

import csv
import io
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

from txhound.errors import InputError, short_error
from txhound.sources.files.csv_file import read_csv
from txhound.sources.files.header import find_header, first_lines
from txhound.sources.formats.cells import FLOAT_DIGITS
from txhound.sources.formats.registry import Layouts
from txhound.sources.fragments import FileSink
from txhound.sources.limits import (
    GZIP_ALLOWANCE,
    MAX_DOCUMENT,
    MAX_GZIP_RATIO,
    MAX_SHEET_COLUMNS,
    MAX_SHEET_ROWS,
    MIB,
)
from txhound.sources.report import quoted

_FEW_DIGITS = (
    f"warning: a workbook keeps {FLOAT_DIGITS} digits of a number, so longer amounts are rounded"
)
_HALF_SECOND = timedelta(milliseconds=500)


@dataclass(frozen=True)
class _Sheet:
    title: str
    text: str
    """As CSV, with each of the sheet's rows on the line of its number."""
    has_long_numbers: bool


def is_workbook(path: Path) -> bool:
    # Looking into a pipe would use it up.
    if path.is_file():
        with (
            suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile),
            zipfile.ZipFile(path) as archive,
        ):
            return "xl/workbook.xml" in archive.namelist()
    return False


def read_workbook(sink: FileSink, layouts: Layouts) -> None:
    """Read every sheet that has a known header, or refuse the first if none has."""
    sheets = list(_sheets(sink.path))
    if not sheets:
        raise InputError("the workbook is empty", sink.path)
    known = [sheet for sheet in sheets if _has_header(sheet, layouts)]
    for sheet in known or sheets[:1]:
        own = sink
        if len(sheets) > 1:
            path = sink.path.with_name(
                f"{sink.path.name} sheet {quoted(sheet.title)}".replace("/", " ")
            )
            own = FileSink(path, sink.fragments, sink.report, sink.chain)
        read_csv(io.StringIO(sheet.text), own, layouts)
        sink.has_rows |= own.has_rows
        if sheet.has_long_numbers:
            sink.report.note(f"{_FEW_DIGITS} ({own.path})")
    if others := [quoted(sheet.title) for sheet in sheets if sheet not in known]:
        sink.report.note(f"{sink.path}: ignored, as they have no known header: {', '.join(others)}")


def _has_header(sheet: _Sheet, layouts: Layouts) -> bool:
    lines = first_lines(io.StringIO(sheet.text))
    return find_header(lines, lambda line: layouts.is_header(line.cells))[0] is not None


def _sheets(path: Path) -> Iterator[_Sheet]:
    """Yield the sheets that hold anything."""
    from openpyxl import load_workbook

    try:
        _check_size(path)
        # It warns of styles and extensions that it does not know, which do not bear on the cells.
        with (
            path.open("rb") as file,
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book,
        ):
            rows_left = MAX_SHEET_ROWS
            for worksheet in book.worksheets:
                # The size that a sheet declares may be wrong.
                worksheet.reset_dimensions()
                rows = worksheet.iter_rows(max_col=MAX_SHEET_COLUMNS + 1, values_only=True)
                sheet = _as_text(worksheet.title, rows, rows_left, path)
                rows_left -= sheet.text.count("\n")
                if sheet.text.strip(',"\n'):
                    yield sheet
    # openpyxl has no error of its own for a damaged file, and passes on whatever it ran into.
    except (
        *(OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError, SyntaxError),
        *(LookupError, ValueError, TypeError, AttributeError, ArithmeticError, RuntimeError),
    ) as error:
        raise InputError(f"the workbook is damaged ({short_error(error)})", path) from error


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > min(MAX_DOCUMENT, max(GZIP_ALLOWANCE, MAX_GZIP_RATIO * path.stat().st_size)):
        raise InputError(
            f"the workbook unpacks to more than the limit of {MAX_DOCUMENT // MIB} MiB, or of "
            f"{MAX_GZIP_RATIO} times its size: save its sheets as CSV",
            path,
        )


def _as_text(title: str, rows: Iterable[Sequence[object]], rows_left: int, path: Path) -> _Sheet:
    kept: list[list[str]] = []
    size, has_long_numbers = 0, False
    for row in rows:
        cells = []
        if row.count(None) < len(row):
            filled = {at: _cell(value) for at, value in enumerate(row) if value is not None}
            cells = [filled.get(at, "") for at in range(max(filled) + 1)]
            has_long_numbers = has_long_numbers or any(map(_is_long, row))
        kept.append(cells)
        # Cells can repeat one long text, which the file holds only once.
        size += sum(map(len, cells)) + len(cells)
        if len(kept) > rows_left or len(cells) > MAX_SHEET_COLUMNS or size > MAX_DOCUMENT:
            raise InputError(
                f"the workbook passes the limit of {MAX_SHEET_ROWS:,} rows, {MAX_SHEET_COLUMNS} "
                f"columns or {MAX_DOCUMENT // MIB} MiB of text: save its sheets as CSV",
                path,
            )
    width, text = max(map(len, kept), default=0), io.StringIO()
    padded = (cells and cells + [""] * (width - len(cells)) for cells in kept)
    csv.writer(text, lineterminator="\n").writerows(padded)
    return _Sheet(title, text.getvalue(), has_long_numbers)


def _is_long(value: object) -> bool:
    return isinstance(value, int | float) and float(f"{value:.{FLOAT_DIGITS - 1}g}") != value


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value + _HALF_SECOND:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return " ".join(str(value).splitlines())
    # The exponent tells the readers of amounts that digits may be lost.
    if abs(value) >= 10**FLOAT_DIGITS:
        return f"{Decimal(repr(float(value))).normalize():E}"
    # With three decimals, 1.234 could be taken for a thousand and more.
    plain = f"{Decimal(repr(value)).normalize():f}"
    return f"{plain}0" if "." in plain else plain
