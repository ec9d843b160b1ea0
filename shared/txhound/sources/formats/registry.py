"""The table layouts that txhound reads, recognised by their columns."""

from collections.abc import Sequence
from pathlib import Path

from txhound.errors import InputError
from txhound.sources.formats import bigquery, explorer_api, unsupported
from txhound.sources.formats.layout import Columns, Layout
from txhound.sources.report import quoted

LAYOUTS: tuple[Layout, ...] = (*explorer_api.LAYOUTS, *bigquery.LAYOUTS)
"""The first that matches is taken."""

_NAMES_SHOWN = 8


def is_header(names: Sequence[str]) -> bool:
    columns = Columns(names)
    return bool(unsupported.describe(columns)) or any(each.matches(columns) for each in LAYOUTS)


def find_layout(names: Sequence[str], path: Path) -> Layout | None:
    """Raises for a format that is known but not read, as it could pass for one that is."""
    columns = Columns(names)
    if what := unsupported.describe(columns):
        raise InputError(f"the file looks like {what}", path)
    return next((layout for layout in LAYOUTS if layout.matches(columns)), None)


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
