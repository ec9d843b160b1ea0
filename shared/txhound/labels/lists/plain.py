"""Anybody's list: addresses, perhaps with a kind, a name, a chain and a date."""

from pathlib import Path

from txhound.errors import InputError
from txhound.labels.lists.listing import Entry, Listing
from txhound.labels.lists.table import ADDRESS_COLUMNS, UNNAMED, Table
from txhound.labels.lists.vocabulary import kind_named

_DECIDING = ("verdict", "kind", "label", "class", "flag", "is_fraud", "fraud", "is_scam")
_CATEGORY = ("category", "type", "status")
_NAME = ("name", "name_tag", "nametag", "tag", "entity", "comment", "description", "note", "label")
_CHAIN = ("chain", "network", "blockchain", "chain_id", "chainid")
_DATE = ("date", "added", "date_added", "created_at")
_YES, _NO = {"1", "1.0", "true", "yes"}, {"0", "0.0", "false", "no"}


def read_plain(table: Table, path: Path) -> Listing:
    def present(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name in table.columns]

    if not (address := present(ADDRESS_COLUMNS)):
        raise InputError("the list has no `address` field", path)
    unnamed = [column for column in table.columns if column.startswith(UNNAMED)]
    deciding, category = present(_DECIDING) + unnamed, present(_CATEGORY)
    name, chain, date = present(_NAME) + unnamed, present(_CHAIN), present(_DATE)
    for column in deciding:
        _refuse_flags(table, column, path)
    entries = []
    for row, cells in table.rows:
        kinds = (kind_named([cells[column]]) for column in deciding + category)
        entries.append(
            Entry(
                row,
                cells[address[0]],
                next(filter(None, kinds), None),
                network=_first(cells, chain),
                name=_first(cells, [it for it in name if not kind_named([cells[it]])]),
                category=_first(cells, category),
                listed_on=_first(cells, date),
            )
        )
    return Listing("a plain list", path.stem, entries, is_published=False)


def _first(cells: dict[str, str], columns: list[str]) -> str:
    return next(filter(None, (cells[column] for column in columns)), "")


def _refuse_flags(table: Table, column: str, path: Path) -> None:
    """Or `--as fraud` would accuse the rows marked 0 with the rest."""
    values = {cells[column].lower() for _, cells in table.rows} - {""}
    if values <= _YES | _NO and values & _NO:
        row = next(row for row, cells in table.rows if cells[column].lower() in _NO)
        cause = f"{column} is a yes-or-no flag: write fraud, benign or service in its place"
        raise InputError(cause, path, row)
