"""Lists the table layouts that txhound reads, and names those that it knows but refuses."""

from collections.abc import Sequence
from pathlib import Path

from txhound.errors import InputError
from txhound.sources.formats import bigquery, cryo, explorer_api, explorer_csv
from txhound.sources.formats.tables import Columns, TableLayout
from txhound.sources.report import quoted

LAYOUTS = (*explorer_csv.LAYOUTS, *explorer_api.LAYOUTS, *cryo.LAYOUTS)
"""The first that matches is taken. BigQuery's come after these, as their names are everyone's."""

_NAMES_SHOWN = 8
_CRYO_SETS = "transactions, logs, traces, erc20_transfers, erc721_transfers and blocks"


def is_header(names: Sequence[str]) -> bool:
    columns = Columns(names)
    layouts = (*LAYOUTS, *bigquery.LAYOUTS)
    return bool(_describe_unsupported(columns) or _first_match(layouts, columns))


def find_layout(names: Sequence[str], path: Path) -> TableLayout | None:
    """Return the matching layout. Raises for a refused one, as it could pass for BigQuery's."""
    columns = Columns(names)
    if layout := _first_match(LAYOUTS, columns):
        return layout
    if what := _describe_unsupported(columns):
        raise InputError(f"the file looks like {what}", path)
    return _first_match(bigquery.LAYOUTS, columns)


def recognise(names: Sequence[str], path: Path) -> TableLayout:
    layout = find_layout(names, path)
    if layout is None:
        shown = ", ".join(map(quoted, names[:_NAMES_SHOWN]))
        raise InputError(
            f"no header of a known table was found (the file begins {shown}). Transactions need "
            "the columns block_number, block_timestamp, from_address, to_address and value",
            path,
        )
    return layout


def _first_match(layouts: Sequence[TableLayout], columns: Columns) -> TableLayout | None:
    return next((layout for layout in layouts if layout.matches(columns)), None)


def _describe_unsupported(columns: Columns) -> str | None:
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
    if columns.all("request", "response"):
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
