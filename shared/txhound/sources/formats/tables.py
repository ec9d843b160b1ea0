"""Recognises a table by its columns, and has its rows converted.

A format declares a `TableLayout` for each of its tables, and reads the cells through `RowChunk`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from txhound.errors import InputError
from txhound.sources.formats.columns import Columns, bearing_of, normalise_name
from txhound.sources.formats.rows import FragmentTables, RowChunk, TableHeader
from txhound.sources.fragments import UNPLACED_TIME, FileSink, FragmentKind, first_origin
from txhound.sources.report import ReadReport, quoted

_CHAIN_COLUMNS = {"chain_id": ("chain_id",), "chain": ("blockchain", "chain", "network")}
"""These are read in a table of any layout."""
_TOKEN_COLUMNS = {"token_address", "TokenValue", "TokenId", "tokenID"}
_CHAIN_NAMES = {
    **dict.fromkeys(("eth", "erc20"), "ethereum"),
    **dict.fromkeys(("bnb", "binance", "bnbchain", "bnbsmartchain", "bep20"), "bsc"),
    **dict.fromkeys(("matic", "polygonpos"), "polygon"),
    **dict.fromkeys(("arb", "arbitrumone"), "arbitrum"),
    **dict.fromkeys(("op", "opt"), "optimism"),
}
_MOST_WARNINGS = 8


class MissingColumnError(InputError):
    """A table looks like a known layout, but lacks a column that the layout needs."""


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
    goes_by_aliases: bool = False
    """A column that has aliases is not looked for under the layout's own name for it."""
    harmless: tuple[str, ...] = ()
    """Columns that look as if they mattered, and are known not to."""
    repeated_column: str | None = None
    """A column of lists, which a spreadsheet spreads over several rows."""
    has_spare_cell: bool = False
    """The exporter may end its rows with a cell that the header does not name."""
    advice: Mapping[str, str] = field(default_factory=dict)
    """What to do when a required column is missing."""

    def select(self, names: Sequence[str], path: Path) -> dict[str, str]:
        """Map the file's name of each column in use to the layout's name for it."""
        wanted = {ours: self._spellings(ours) for ours in (*self.required, *self.optional)}
        selected = _find_columns(wanted, names, path)
        if missing := [name for name in self.required if name not in selected.values()]:
            lacked, needed = (
                ", ".join(wanted[name][0] for name in some) for some in (missing, self.required)
            )
            cause = f"missing column {lacked}: a table of {self.title} needs {needed}"
            advice = [self.advice[name] for name in missing if name in self.advice]
            raise MissingColumnError(". ".join([cause, *advice]), path)
        return selected

    def header(self, names: Sequence[str], path: Path, delimiter: str | None = None) -> TableHeader:
        """Select the columns, with any that name the chain, and find those that are in doubt."""
        selected = self.select(names, path)
        unread = [name for name in names if name not in selected]
        wanted = {ours: it for ours, it in _CHAIN_COLUMNS.items() if ours not in selected.values()}
        selected |= _find_columns(wanted, unread, path)
        has_token = not _TOKEN_COLUMNS.isdisjoint(selected.values())
        harmless = Columns((*self.harmless, *selected))
        doubtful = {
            name: what
            for name in unread
            if not harmless.any(name) and (what := bearing_of(name, has_token_address=has_token))
        }
        return TableHeader(selected, delimiter, doubtful)

    def read(self, cells: pl.DataFrame, header: TableHeader, sink: FileSink) -> None:
        """Convert rows into `sink`. `cells` has the layout's column names, and numbers in `row`."""
        if cells.is_empty():
            return
        sink.has_rows = True
        chunk = RowChunk(cells, sink.file, sink.report, header, sink.chain)
        for name, what in list(header.doubtful.items())[:_MOST_WARNINGS]:
            chunk.remark(
                chunk.everywhere(True),
                f"warning: the column {quoted(name)} may tell {what}, but it is not read, as the "
                f"table is taken for {self.title}. If it matters, map it in a table "
                "[layouts.NAME] of the settings",
            )
        _name_chains(chunk)
        for kind, frame in self.convert(chunk).items():
            if kind is FragmentKind.TRANSACTIONS:
                _warn_of_no_recipients(frame, sink.report)
            sink.report.exporters.setdefault((sink.file, kind.name), self.title)
            if UNPLACED_TIME in frame.columns:
                sink.fragments.unplaced.append((kind, frame))
            else:
                sink.fragments.add(kind, frame.to_arrow())
        sink.fragments.chain_ids = chunk.chain_ids | sink.fragments.chain_ids

    def _spellings(self, ours: str) -> tuple[str, ...]:
        aliases = self.aliases.get(ours, ())
        return aliases if aliases and self.goes_by_aliases else (ours, *aliases)


def _find_columns(
    wanted: Mapping[str, Sequence[str]], names: Sequence[str], path: Path
) -> dict[str, str]:
    """Map the file's names to the wanted ones, each by the first of its spellings that is there."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(normalise_name(name), []).append(name)
    selected = {}
    for ours, candidates in wanted.items():
        found = next(
            (spellings[it] for it in map(normalise_name, candidates) if it in spellings), []
        )
        if len(found) > 1:
            raise InputError(f"the column {quoted(found[0])} appears more than once", path)
        if found:
            selected[found[0]] = ours
    return selected


def _warn_of_no_recipients(transactions: pl.DataFrame, report: ReadReport) -> None:
    paying = transactions.filter(pl.col("value") != bytes(32))
    if len(paying) > 1 and transactions["to_address"].null_count() == len(transactions):
        text = "warning: no row has a recipient, so each payment is read as creating a contract"
        report.remark(text, first_origin(paying), len(paying))


def _name_chains(chunk: RowChunk) -> None:
    for column in filter(chunk.has, _CHAIN_COLUMNS):
        text = chunk.text(column).str.to_lowercase().str.replace(r"[-_ ]?mainnet$", "")
        in_hex = text.str.extract("^0x([0-9a-f]+)$").str.to_integer(base=16, strict=False)
        ids = text.str.strip_suffix(".0").cast(pl.Int64, strict=False).fill_null(in_hex)
        known = text.str.replace_all("[-_ ]", "").replace_strict(_CHAIN_NAMES, default=text)
        chunk.name_chains(ids)
        chunk.name_chains(known.set(ids.is_not_null(), None))
