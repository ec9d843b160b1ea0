"""What a format must say about each of its tables."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from txhound.errors import InputError
from txhound.sources.formats.chunk import RowChunk
from txhound.sources.fragments import FragmentKind
from txhound.sources.report import quoted


def normalise_name(name: str) -> str:
    """The form in which "Block Number", "blockNumber" and "block_number" are one name."""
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
        squashed = tuple(map(normalise_name, prefixes))
        return any(name.startswith(squashed) for name in self._names)


@dataclass(frozen=True, eq=False)
class TableLayout:
    title: str
    matches: Callable[[Columns], bool]
    """Should hold even when a required column is missing, so that the error can name it."""
    required: tuple[str, ...]
    optional: tuple[str, ...]
    convert: Callable[[RowChunk], dict[FragmentKind, pl.DataFrame]]
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    repeated_column: str | None = None
    """A column of lists, which a spreadsheet spreads over several rows."""
    has_spare_cell: bool = False
    """The exporter may end its rows with a cell that the header does not name."""
    advice: Mapping[str, str] = field(default_factory=dict)
    """What to do when a required column is missing."""

    def select(self, names: Sequence[str], path: Path) -> dict[str, str]:
        """Maps the file's name of each column in use to the layout's name for it."""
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
