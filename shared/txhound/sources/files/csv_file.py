"""Reads delimited text, as exporters write it and as spreadsheets save it again."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv

from txhound.errors import InputError
from txhound.sources.files.header import DELIMITERS, DelimitedLine, find_header, first_lines
from txhound.sources.formats.registry import Layouts
from txhound.sources.fragments import FileSink
from txhound.sources.limits import MAX_CSV_ROW, MAX_HEADER_LENGTH, MAX_TITLE_LINES, MIB

PIECE_CHARACTERS = MIB // 4
CHUNK_PIECES = 64
_CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class _CsvTable:
    header: DelimitedLine
    names: Mapping[str, str]
    """From the file's name of each column in use to the layout's."""
    has_spare_cell: bool


def read_csv(text: io.TextIOBase, sink: FileSink, layouts: Layouts) -> None:
    line = _history_header(text, sink, layouts)
    layout, header = layouts.recognise(line.cells, sink.path, line.delimiter)
    table = _CsvTable(line, header.names, has_spare_cell=layout.has_spare_cell)
    broken_rows: list[int] = []
    chunks = _chunks(text, table, sink, broken_rows)
    if layout.repeated_column is not None:
        chunks = _fold_continuations(chunks, layout.repeated_column, broken_rows)
    for chunk in chunks:
        layout.read(chunk, header, sink)
        sink.report.stop_at_bad_row()


def _history_header(text: io.TextIOBase, sink: FileSink, layouts: Layouts) -> DelimitedLine:
    """Return the first line that names known columns, or else the first of the fullest lines."""

    def ends_search(line: DelimitedLine) -> bool:
        if len(line.text) == MAX_HEADER_LENGTH:
            return True
        if "\0" in line.text:
            raise InputError("the file is not CSV, JSON or Parquet in UTF-8", sink.path)
        return layouts.is_header(line.cells)

    found, above = find_header(first_lines(text), ends_search)
    titles = [line for line in above if line.text.strip(DELIMITERS + ' "\n')]
    if found and len(found.text) < MAX_HEADER_LENGTH:
        if titles:
            first = sink.origin(titles[0].row)
            sink.report.remark("ignored: text above the header", first, len(titles))
        return found
    if titles:
        fullest = max(sum(map(bool, line.cells)) for line in titles)
        return next(line for line in titles if 2 * sum(map(bool, line.cells)) >= fullest)
    if found:
        raise InputError("the line is too long to be a CSV header", sink.path, found.row)
    if len(above) > MAX_TITLE_LINES:
        raise InputError(f"there is no header in the first {MAX_TITLE_LINES} lines", sink.path)
    raise InputError("the file is empty", sink.path)


def _chunks(
    text: io.TextIOBase, table: _CsvTable, sink: FileSink, broken: list[int]
) -> Iterator[pl.DataFrame]:
    """Yield the rows in chunks, and add those with too many or too few cells to `broken`."""
    names = table.names
    row = table.header.row + 1
    while block := _whole_rows(text, row, sink):
        first_row, row = row, row + block.count("\n")
        if block.isspace():
            continue
        cells, rejected = _parse(block, table, first_row, sink)
        broken += rejected
        values = [pl.col(ours).str.strip_chars() for ours in names.values()]
        cells = cells.filter(pl.any_horizontal(value != "" for value in values))
        is_header_again = pl.all_horizontal(pl.col(ours) == name for name, ours in names.items())
        # Files joined with `cat` repeat their header.
        yield cells.remove(is_header_again)


def _whole_rows(text: io.TextIOBase, row: int, sink: FileSink) -> str:
    """Read about a chunk of text that ends where a row does, outside any quoted cell."""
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
        raise InputError(cause, sink.path, row + int(_row_starts(block)[-1]))
    if not room:
        cause = f"the row is longer than the limit of {MAX_CSV_ROW // MIB} MiB"
        raise InputError(cause, sink.path, row + block.count("\n", 0, -1))
    return block


def _row_starts(block: str) -> np.ndarray:
    """Return the lines, from 0, on which rows begin: those that continue no quoted cell."""
    lines = pl.Series([block]).str.split("\n").explode()
    quotes_before = lines.str.count_matches('"', literal=True).cum_sum().shift(1, fill_value=0)
    return np.flatnonzero((quotes_before % 2 == 0).to_numpy())


def _parse(
    block: str, table: _CsvTable, first_row: int, sink: FileSink
) -> tuple[pl.DataFrame, list[int]]:
    header, names = table.header, table.names
    positions = [str(position) for position in range(len(header.cells))]
    wanted = {str(header.cells.index(name)): ours for name, ours in names.items()}
    misshapen: list[tuple[int, int, bool]] = []
    wide: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        is_blank = not row.text.strip(header.delimiter + " \t\x1a")
        misshapen.append((row.number - 1, row.actual_columns, is_blank))
        if table.has_spare_cell and row.actual_columns == len(positions) + 1 and not is_blank:
            wide[row.number - 1] = row.text
        return "skip"

    content = block.encode()
    parsed = arrow_csv.read_csv(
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
    count = len(parsed) + len(misshapen)
    lines = np.arange(count)
    if count < block.count("\n", 0, -1) + 1 and len(starts := _row_starts(block)) >= count:
        lines = starts[:count]
    rows = first_row + lines
    kept = np.delete(rows, [index for index, _, _ in misshapen])
    cells = pl.DataFrame(parsed).rename(wanted).with_columns(row=pl.Series(kept, dtype=pl.Int64))
    if spared := _with_spare_cell(wide, header.delimiter, cells):
        columns = {ours: [row[int(at)] for row in spared.values()] for at, ours in wanted.items()}
        more = pl.DataFrame(columns | {"row": rows[list(spared)].tolist()}, cells.schema)
        cells = pl.concat([cells, more]).sort("row")
    broken = {
        index: width for index, width, is_blank in misshapen if not (is_blank or index in spared)
    }
    for index, width in broken.items():
        cause = (
            "the row has fewer cells than the header, as in a truncated file"
            if width < len(positions)
            else "the row has more cells than the header"
        )
        origin = sink.origin(int(rows[index]))
        sink.report.reject(cause, origin, example=f"{width} against {len(positions)}")
    return cells, [int(rows[index]) for index in broken]


def _with_spare_cell(
    wide: dict[int, str], delimiter: str, regular: pl.DataFrame
) -> dict[int, list[str]]:
    """Return the rows that have one more cell at their end, not a stray delimiter within.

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
    """Join the items of a list that a spreadsheet put on further rows, with no other cells."""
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
