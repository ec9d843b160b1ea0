"""Finds the delimiter and the header row of delimited text, past any titles and empty rows."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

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
