"""Lists the table layouts that txhound reads, and names those that it knows but refuses."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from txhound.errors import InputError
from txhound.setting_tables import LayoutSettings
from txhound.sources.formats import (
    bigquery,
    blockscout,
    cryo,
    dune,
    explorer_api,
    explorer_csv,
    explorer_pages,
    google,
    providers,
)
from txhound.sources.formats.columns import Columns
from txhound.sources.formats.mapped import mapped_layout, proposed_mapping
from txhound.sources.formats.rows import TableHeader
from txhound.sources.formats.tables import MissingColumnError, TableLayout
from txhound.sources.report import quoted

LAYOUTS = (
    *blockscout.LAYOUTS,
    *explorer_csv.LAYOUTS,
    *explorer_pages.LAYOUTS,
    *dune.LAYOUTS,
    *google.LAYOUTS,
    *providers.LAYOUTS,
    *explorer_api.LAYOUTS,
    *cryo.LAYOUTS,
)
"""The first that matches is taken. BigQuery's come after these, as their names are everyone's."""

_NAMES_SHOWN = 8
_CRYO_SETS = "transactions, logs, traces, erc20_transfers, erc721_transfers and blocks"
_DATA_CELL = re.compile(r"\s*(0[xX][0-9a-fA-F]+|[0-9.]+)\s*")


class Layouts:
    """The layouts of one read: the user's own, the most detailed first, and then the built-in."""

    def __init__(self, mappings: Mapping[str, LayoutSettings]) -> None:
        by_detail = sorted(mappings, key=lambda name: (-len(mappings[name].columns), name))
        self._layouts = (*(mapped_layout(name, mappings[name]) for name in by_detail), *LAYOUTS)

    def is_header(self, names: Sequence[str]) -> bool:
        columns = Columns(names)
        layouts = (*self._layouts, *bigquery.LAYOUTS)
        return bool(_describe_unsupported(columns) or _first_match(layouts, columns))

    def find(self, names: Sequence[str], path: Path) -> TableLayout | None:
        """Return the matching layout. Raises for a refused one, which may pass for BigQuery's."""
        columns = Columns(names)
        if layout := _first_match(self._layouts, columns):
            return layout
        if what := _describe_unsupported(columns):
            error = InputError(f"the file looks like {what}", path)
            raise _with_mapping(error, names) if explorer_csv.is_export(columns) else error
        return _first_match(bigquery.LAYOUTS, columns)

    def recognise(
        self, names: Sequence[str], path: Path, delimiter: str | None = None
    ) -> tuple[TableLayout, TableHeader]:
        """Return a table's layout and header, or raise an InputError that proposes a mapping."""
        if layout := self.find(names, path):
            return layout, header_in(layout, names, path, delimiter)
        shown = ", ".join(map(quoted, names[:_NAMES_SHOWN]))
        cause = f"no header of a known table was found (the file begins {shown})"
        error = InputError(cause, path)
        is_data = len(names) < 2 or any(map(_DATA_CELL.fullmatch, names))
        raise error if is_data else _with_mapping(error, names)


def header_in(
    layout: TableLayout, names: Sequence[str], path: Path, delimiter: str | None = None
) -> TableHeader:
    """Return the header as the layout reads it. If a column is missing, propose a mapping."""
    try:
        return layout.header(names, path, delimiter)
    except MissingColumnError as error:
        raise _with_mapping(error, names) from None


def _with_mapping(error: InputError, names: Sequence[str]) -> InputError:
    error.add_note("To read the table as it is, complete this in your settings (--config FILE):")
    for line in proposed_mapping(names):
        error.add_note(line)
    return error


def _first_match(layouts: Sequence[TableLayout], columns: Columns) -> TableLayout | None:
    return next((layout for layout in layouts if layout.matches(columns)), None)


def _describe_unsupported(columns: Columns) -> str | None:
    if columns.all("class_uid", "type_uid") or columns.all("address", "score", "flagged"):
        return (
            "txhound's own alerts or scores, not chain history: pass the files that they came from"
        )
    if explorer_csv.is_export(columns):
        return (
            "a block explorer's table without amounts, or without the contract of each amount's "
            "token. Use the explorer's CSV Export rather than Download Page Data"
        )
    if columns.all("transfer_index", "from_address") and not columns.any("token_address"):
        return (
            "cryo's native_transfers, which cannot tell a transfer from a failed or delegated "
            "call: export transactions and traces instead"
        )
    is_of_state = columns.any("erc20", "erc721") or columns.any_starting("balance_", "from_value")
    if columns.any("n_data_bytes", "value_binary", "value_string", "value_f64") or (
        is_of_state and columns.any("chain_id") and not columns.any("from_address")
    ):
        return f"an export by cryo that txhound does not read. It reads cryo's {_CRYO_SETS}"
    if columns.any("request", "request.method") and columns.any_starting("response"):
        return (
            "a recording of requests to a node, which txhound does not read. It reads the "
            "replies alone: blocks with their receipts"
        )
    if columns.any("victim", "intended_addr") and not columns.any("from_address"):
        return "a list of attacks and their victims, not chain history"
    is_annotated = columns.any("label", "etherscan_tag", "comment", "name", "category")
    if columns.any("address") and is_annotated and not columns.any("block_number", "decimals"):
        return "a list of labelled addresses, not chain history"
    return None
