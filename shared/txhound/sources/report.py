"""Accounts for a read: bad rows, and everything else that did not become a record."""

import json
from dataclasses import dataclass
from pathlib import Path

from txhound.errors import InputError

_QUOTED_LENGTH = 70


def quoted(cell: object) -> str:
    """Make a cell safe for a terminal, as whoever sent a transaction may have written it."""
    is_json = isinstance(cell, dict | list)
    text = json.dumps(cell, ensure_ascii=False) if is_json else str(cell)
    return repr(text[:_QUOTED_LENGTH]) + ("..." if len(text) > _QUOTED_LENGTH else "")


@dataclass(frozen=True, order=True)
class RowOrigin:
    file: int
    """An index into `ReadReport.files`."""
    row: int


@dataclass
class _Tally:
    count: int
    first: RowOrigin
    example: str


class ReadReport:
    def __init__(self, skip_bad_rows: bool = False) -> None:
        self.files: list[Path] = []
        self.exporters: dict[tuple[int, str], str] = {}
        """What wrote each file's rows of each kind. One exporter numbers events in one way."""
        self.skips_bad_rows = skip_bad_rows
        self._bad: dict[str, _Tally] = {}
        self._dropped: dict[str, _Tally] = {}
        self._remarks: dict[str, _Tally] = {}
        self._notes: list[str] = []

    @property
    def skipped(self) -> int:
        return sum(tally.count for tally in (*self._bad.values(), *self._dropped.values()))

    @property
    def must_stop(self) -> bool:
        return bool(self._bad) and not self.skips_bad_rows

    def begin(self, path: Path) -> int:
        self.files.append(path)
        return len(self.files) - 1

    def reject(self, cause: str, first: RowOrigin, count: int = 1, example: str = "") -> None:
        """Record bad rows. `cause` is what they share; `example` belongs to the first alone."""
        _add(self._bad, cause, _Tally(count, first, example))

    def drop(self, cause: str, first: RowOrigin, count: int = 1) -> None:
        """Record rows that count as skipped, but are no fault of the file."""
        _add(self._dropped, cause, _Tally(count, first, ""))

    def remark(self, text: str, first: RowOrigin, count: int = 1) -> None:
        _add(self._remarks, text, _Tally(count, first, ""))

    def note(self, line: str) -> None:
        self._notes.append(line)

    def stop_at_bad_row(self) -> None:
        """Raise for the earliest bad row, unless they are to be skipped.

        Rows are checked a column at a time, so the earliest is known only after a whole chunk.
        """
        if self.must_stop:
            self.raise_first_bad_row("Fix it, or pass --skip-bad-rows to leave such rows out")

    def raise_first_bad_row(self, advice: str) -> None:
        if self._bad:
            cause, tally = min(self._bad.items(), key=lambda item: item[1].first)
            example = f": {tally.example}" if tally.example else ""
            raise self.error(f"{cause}{example}. {advice}", tally.first)

    def raise_first_dropped_row(self, advice: str) -> None:
        if self._dropped:
            cause, tally = min(self._dropped.items(), key=lambda item: item[1].first)
            raise self.error(f"{cause}. {advice}", tally.first)

    def error(self, cause: str, origin: RowOrigin) -> InputError:
        return InputError(cause, self.files[origin.file], origin.row)

    def place(self, origin: RowOrigin) -> str:
        return f"{self.files[origin.file]}, row {origin.row}"

    def lines(self) -> tuple[str, ...]:
        skipped = (self._bad | self._dropped).items()
        return (
            *self._notes,
            *(f"{text} ({self._extent(tally)})" for text, tally in self._remarks.items()),
            *(f"skipped: {cause} ({self._extent(tally)})" for cause, tally in skipped),
        )

    def _extent(self, tally: _Tally) -> str:
        rows = "1 row:" if tally.count == 1 else f"{tally.count:,} rows, first:"
        example = f": {tally.example}" if tally.example else ""
        return f"{rows} {self.place(tally.first)}{example}"


def _add(tallies: dict[str, _Tally], key: str, new: _Tally) -> None:
    known = tallies.get(key)
    if known is not None:
        earlier = known if known.first <= new.first else new
        new = _Tally(known.count + new.count, earlier.first, earlier.example)
    tallies[key] = new
