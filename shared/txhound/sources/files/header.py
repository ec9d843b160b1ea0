"""Finds the delimiter and the header row of delimited text, past any titles and empty rows."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from txhound.errors import InputError
from txhound.sources.limits import MAX_HEADER_LENGTH, MAX_TITLE_LINES

DELIMITERS = ",;\t|"


@dataclass(frozen=True, slots=True)
class DelimitedLine:
    """A line of text, split into cells at the delimiter that it has most of."""

    row: int
    text: str
    delimiter: str
    cells: list[str]


def first_lines(text: io.TextIOBase, max_titles: int = MAX_TITLE_LINES) -> Iterator[str]:
    """Yield the lines on which a header may stand. An overlong line comes in pieces."""
    return islice(iter(lambda: text.readline(MAX_HEADER_LENGTH), ""), max_titles + 1)


def find_header(
    lines: Iterable[str], is_header: Callable[[DelimitedLine], bool]
) -> tuple[DelimitedLine | None, list[DelimitedLine]]:
    """Return the first line that `is_header` accepts, or None, and the lines above it.

    Nothing is read past the header, so the caller can read the rows from the same stream.
    """
    above: list[DelimitedLine] = []
    for row, text in enumerate(lines, start=1):
        delimiter = max(DELIMITERS, key=text.count)
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        line = DelimitedLine(row, text, delimiter, cells)
        if is_header(line):
            return line, above
        above.append(line)
    return None, above


def has_columns(path: Path, names: Sequence[str]) -> bool:
    """Return whether a small table of text has a header with these columns."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return _header_with(first_lines(file), names) is not None
    except (OSError, csv.Error):
        return False


def named_cells(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the named cells of each row of a small table, or raise InputError.

    Empty rows and repeats of the header are left out, and a cell that is absent is empty.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            if (header := _header_with(file, required)) is None:
                cause = f"there is no header with the columns {' and '.join(required)}"
                raise InputError(cause, path)
            names = _column_names(header.cells)
            reader = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True)
            for cells in reader:
                by_name = dict(zip(names, map(str.strip, cells), strict=False))
                named = [by_name.get(name, "") for name in (*required, *optional)]
                if any(named) and _column_names(named[: len(required)]) != list(required):
                    yield header.row + reader.line_num, named
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", path) from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"is not CSV in UTF-8: {error}", path) from error


def _header_with(lines: Iterable[str], names: Sequence[str]) -> DelimitedLine | None:
    return find_header(lines, lambda line: set(names) <= set(_column_names(line.cells)))[0]


def _column_names(cells: Iterable[str]) -> list[str]:
    return [cell.strip().lower().replace(" ", "_") for cell in cells]
