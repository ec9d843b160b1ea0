"""Rows from delimited text, as exporters write it and as spreadsheets save it again."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv

from txhound.errors import InputError
from txhound.sources.cells.chunk import Heading
from txhound.sources.formats.registry import is_header, recognise
from txhound.sources.intake import Intake
from txhound.sources.limits import MAX_CSV_ROW, MAX_TITLE_LINES, MIB
from txhound.sources.report import RowOrigin

PIECE_CHARACTERS = MIB // 4
CHUNK_PIECES = 64
_CHUNK_ROWS = 65_536
_DELIMITERS = ",;\t|"
_LONGEST_HEADER = 65_536


@dataclass(frozen=True)
class _Header:
    names: list[str]
    delimiter: str
    row: int
    has_spare_cell: bool = False


def read_csv(text: io.TextIOBase, intake: Intake) -> None:
    header = _find_header(text, intake)
    layout = recognise(header.names, intake.path)
    names = layout.select(header.names, intake.path)
    header = replace(header, has_spare_cell=layout.has_spare_cell)
    broken_rows: list[int] = []
    chunks = _chunks(text, header, names, intake, broken_rows)
    if layout.repeated_column is not None:
        chunks = _fold_continuations(chunks, layout.repeated_column, broken_rows)
    for chunk in chunks:
        intake.add_rows(layout, chunk, Heading(names, header.delimiter))
        intake.report.stop_at_bad_row()


def _find_header(text: io.TextIOBase, intake: Intake) -> _Header:
    """The first line that names known columns, else the first with anything on it."""
    passed: list[_Header] = []
    for row in range(1, MAX_TITLE_LINES + 2):
        line = text.readline(_LONGEST_HEADER)
        if len(line) == _LONGEST_HEADER:
            if passed:
                break
            raise InputError("the line is too long to be a CSV header", intake.path, row)
        if "\0" in line:
            raise InputError("the file is not CSV, JSON or Parquet in UTF-8", intake.path)
        if not line.strip(_DELIMITERS + ' "\n'):
            continue
        delimiter = max(_DELIMITERS, key=line.count)
        names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if is_header(names):
            if passed:
                first = RowOrigin(intake.file, passed[0].row)
                intake.report.remark("ignored: text above the header", first, len(passed))
            return _Header(names, delimiter, row)
        passed.append(_Header(names, delimiter, row))
    if not passed:
        blank_start = f"there is no header in the first {MAX_TITLE_LINES} lines"
        raise InputError(blank_start if line else "the file is empty", intake.path)
    return passed[0]


def _chunks(
    text: io.TextIOBase, header: _Header, names: dict[str, str], intake: Intake, broken: list[int]
) -> Iterator[pl.DataFrame]:
    """Adds the rows that have too many or too few cells to `broken`."""
    row = header.row + 1
    while block := _whole_rows(text, row, intake):
        first_row, row = row, row + block.count("\n")
        if block.isspace():
            continue
        cells, rejected = _parse(block, header, names, first_row, intake)
        broken += rejected
        values = [pl.col(ours).str.strip_chars() for ours in names.values()]
        cells = cells.filter(pl.any_horizontal(value != "" for value in values))
        is_header_again = pl.all_horizontal(pl.col(ours) == name for name, ours in names.items())
        # Files joined with `cat` repeat their header.
        yield cells.remove(is_header_again)


def _whole_rows(text: io.TextIOBase, row: int, intake: Intake) -> str:
    """About a chunk of text that ends where a row does, outside any quoted cell."""
    parts = [text.read(PIECE_CHARACTERS)]
    # Memory goes by the row as well, which matters when rows are very short.
    lines = parts[0].count("\n")
    while (
        len(parts) < CHUNK_PIECES and lines < _CHUNK_ROWS and (more := text.read(PIECE_CHARACTERS))
    ):
        parts.append(more)
        lines += more.count("\n")
    quotes = sum(part.count('"') for part in parts)
    room = MAX_CSV_ROW
    while (quotes % 2 or not parts[-1].endswith("\n")) and (line := text.readline(room)):
        parts.append(line)
        quotes += line.count('"')
        room -= len(line)
    block = "".join(parts)
    if quotes % 2:
        cause = "a quote is never closed: the file is truncated, or a cell has a stray quote"
        raise InputError(cause, intake.path, row + int(_row_starts(block)[-1]))
    if not room:
        cause = f"the row is longer than the limit of {MAX_CSV_ROW // MIB} MiB"
        raise InputError(cause, intake.path, row + block.count("\n", 0, -1))
    return block


def _row_starts(block: str) -> np.ndarray:
    """The lines, from 0, on which rows begin: those that do not continue a quoted cell."""
    lines = pl.Series([block]).str.split("\n").explode()
    quotes_before = lines.str.count_matches('"', literal=True).cum_sum().shift(1, fill_value=0)
    return np.flatnonzero((quotes_before % 2 == 0).to_numpy())


def _parse(
    block: str, header: _Header, names: dict[str, str], first_row: int, intake: Intake
) -> tuple[pl.DataFrame, list[int]]:
    positions = [str(position) for position in range(len(header.names))]
    wanted = {str(header.names.index(name)): ours for name, ours in names.items()}
    misshapen: list[tuple[int, int, bool]] = []
    wide: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        is_blank = not row.text.strip(header.delimiter + " \t\x1a")
        misshapen.append((row.number - 1, row.actual_columns, is_blank))
        if header.has_spare_cell and row.actual_columns == len(positions) + 1 and not is_blank:
            wide[row.number - 1] = row.text
        return "skip"

    content = block.encode()
    table = arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(
            column_names=positions, use_threads=False, block_size=len(content) + 1
        ),
        arrow_csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(
            include_columns=list(wanted),
            column_types=dict.fromkeys(wanted, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    count = len(table) + len(misshapen)
    lines = np.arange(count)
    if count < block.count("\n", 0, -1) + 1 and len(starts := _row_starts(block)) >= count:
        lines = starts[:count]
    rows = first_row + lines
    kept = np.delete(rows, [index for index, _, _ in misshapen])
    cells = pl.DataFrame(table).rename(wanted).with_columns(row=pl.Series(kept, dtype=pl.Int64))
    if spared := _with_spare_cell(wide, header.delimiter, cells):
        columns = {ours: [row[int(at)] for row in spared.values()] for at, ours in wanted.items()}
        more = pl.DataFrame(columns | {"row": rows[list(spared)].tolist()}, cells.schema)
        cells = pl.concat([cells, more]).sort("row")
    broken = {i: width for i, width, is_blank in misshapen if not is_blank and i not in spared}
    for index, width in broken.items():
        cause = (
            "the row has fewer cells than the header, as in a truncated file"
            if width < len(positions)
            else "the row has more cells than the header"
        )
        origin = RowOrigin(intake.file, int(rows[index]))
        intake.report.reject(cause, origin, example=f"{width} against {len(positions)}")
    return cells, [int(rows[index]) for index in broken]


def _with_spare_cell(
    wide: dict[int, str], delimiter: str, regular: pl.DataFrame
) -> dict[int, list[str]]:
    """The cells of the rows that are one too wide at their end, not by a stray delimiter within.

    That is so where every cell is quoted, or where all rows end in an empty cell.
    """
    if not wide:
        return {}
    hashes = regular.select(pl.any_horizontal(pl.exclude("row").str.contains("0[xX]")).any())
    are_all_wide = not hashes.item()
    spared = {}
    for index, text in wide.items():
        if len(text) < csv.field_size_limit():
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            is_quoted = len(re.findall(f'" *[{delimiter}] *"', text)) == len(cells) - 1
            if is_quoted or (are_all_wide and not cells[-1].strip()):
                spared[index] = cells
    return spared


def _fold_continuations(
    chunks: Iterator[pl.DataFrame], column: str, broken_rows: list[int]
) -> Iterator[pl.DataFrame]:
    """A spreadsheet gives each further item of a list its own row, with all other cells empty."""
    held: list[pl.DataFrame] = []
    for chunk in chunks:
        rows = pl.concat([*held, chunk])
        others = rows.drop(column, "row").select(pl.all().str.strip_chars().fill_null("") != "")
        begins = others.select(pl.any_horizontal(pl.all())).to_series()
        # What follows a row that could not be read does not continue the row before that.
        gaps = np.searchsorted(broken_rows, rows["row"].to_numpy())
        begins |= pl.Series(gaps).diff().fill_null(0) > 0
        if not begins.all():
            rows = (
                rows.group_by(begins.cum_sum().alias("item"), maintain_order=True)
                .agg(pl.exclude(column).first(), pl.col(column).str.join(","))
                .select(rows.columns)
            )
        # The last row may go on in the next chunk.
        held = [rows.tail(1)]
        yield rows.head(-1)
    yield from held
