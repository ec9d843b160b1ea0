"""The table layouts that txhound reads, recognised by their columns."""

from collections.abc import Sequence
from pathlib import Path

from txhound.errors import InputError
from txhound.sources.formats import (
    bigquery,
    cryo,
    explorer_api,
    explorer_csv,
    explorer_page,
    unsupported,
    xblock,
)
from txhound.sources.formats.layout import Columns, Layout
from txhound.sources.report import quoted

LAYOUTS: tuple[Layout, ...] = (
    *xblock.LAYOUTS,
    *explorer_csv.LAYOUTS,
    *explorer_page.LAYOUTS,
    *explorer_api.LAYOUTS,
    *cryo.LAYOUTS,
)
"""The first that matches is taken. BigQuery's come after these, as their names are everyone's."""

_NAMES_SHOWN = 8


def is_header(names: Sequence[str]) -> bool:
    columns = Columns(names)
    layouts = (*LAYOUTS, *bigquery.LAYOUTS)
    return bool(unsupported.describe(columns) or _first_match(layouts, columns))


def find_layout(names: Sequence[str], path: Path) -> Layout | None:
    """Raises for a format that is known but not read, as it could pass for one that is."""
    columns = Columns(names)
    if layout := _first_match(LAYOUTS, columns):
        return layout
    if what := unsupported.describe(columns):
        raise InputError(f"the file looks like {what}", path)
    return _first_match(bigquery.LAYOUTS, columns)


def recognise(names: Sequence[str], path: Path) -> Layout:
    layout = find_layout(names, path)
    if layout is None:
        shown = ", ".join(map(quoted, names[:_NAMES_SHOWN]))
        raise InputError(
            f"no header of a known table was found (the file begins {shown}). Transactions need "
            "the columns block_number, block_timestamp, from_address, to_address and value",
            path,
        )
    return layout


def _first_match(layouts: Sequence[Layout], columns: Columns) -> Layout | None:
    return next((layout for layout in layouts if layout.matches(columns)), None)
