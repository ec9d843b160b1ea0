"""GoG's CSV files, a chunk at a time, with the cell checks and messages of every other input."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from txhound.errors import InputError
from txhound.sources.files.header import DelimitedLine, first_lines
from txhound.sources.files.header import find_header as find_any_header
from txhound.sources.files.opening import open_bytes
from txhound.sources.formats.chunk import RowChunk, TableHeader
from txhound.sources.formats.layout import Columns, TableLayout
from txhound.sources.limits import MIB
from txhound.sources.report import ReadReport

CHUNK_CHARACTERS = 16 * MIB


def read_chunks(
    path: Path, title: str, columns: Sequence[str], report: ReadReport
) -> Iterator[RowChunk]:
    """Stops at a bad row once the caller has read the columns of its chunk."""
    file = report.begin(path)
    layout = TableLayout(title, lambda _: True, tuple(columns), (), lambda _: {})
    with open_bytes(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig")
        row, delimiter, header = find_header(text, columns)
        if not header:
            raise InputError(f"there is no header with the columns {', '.join(columns)}", path)
        names = layout.select(header, path)
        while block := text.read(CHUNK_CHARACTERS) + text.readline():
            cells = _cells(block, delimiter, len(header), path, row + 1)
            row += block.count("\n")
            cells = cells.rename({str(header.index(name)): ours for name, ours in names.items()})
            is_blank = pl.all_horizontal(pl.col(*columns).str.strip_chars().fill_null("") == "")
            # Files joined with `cat` repeat their header.
            is_header = pl.all_horizontal(pl.col(ours) == name for name, ours in names.items())
            cells = cells.remove(is_blank | is_header)
            chunk = RowChunk(cells, file, report, TableHeader(names, delimiter))
            chunk.reject(
                chunk.text("spare").is_not_null(), "the row has more cells than the header"
            )
            yield chunk
            report.stop_at_bad_row()


def find_header(text: io.TextIOBase, columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The row, delimiter and names of the first line with most of the columns, if there is one."""

    def has_most_columns(line: DelimitedLine) -> bool:
        return 2 * Columns(line.cells).count(*columns) > len(columns)

    line, _ = find_any_header(first_lines(text), has_most_columns)
    return (line.row, line.delimiter, line.cells) if line else (0, ",", [])


def _cells(block: str, delimiter: str, width: int, path: Path, first_row: int) -> pl.DataFrame:
    """Columns are named by position, and `spare` is what lies beyond the header's."""
    header = delimiter.join([*map(str, range(width)), "spare"])
    try:
        cells = pl.read_csv(
            f"{header}\n{block}".encode(),
            separator=delimiter,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.ComputeError as error:
        odd = (n for n, line in enumerate(block.split("\n"), first_row) if line.count('"') % 2)
        cause = "a cell has a stray quote, or the file is truncated"
        raise InputError(cause, path, next(odd, None)) from error
    return cells.with_columns(row=pl.int_range(pl.len()) + first_row)
