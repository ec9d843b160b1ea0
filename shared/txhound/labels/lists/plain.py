"""Anybody's list: addresses, perhaps with a kind, a name, a chain and a date."""

from pathlib import Path

from txhound.errors import InputError
from txhound.labels.label import LabelKind
from txhound.labels.lists.entries import AddressList, ListEntry, kind_named
from txhound.labels.lists.table import ADDRESS_COLUMNS, UNNAMED, ListTable

_DECIDING = ("verdict", "kind", "label", "class", "flag", "is_fraud", "fraud", "is_scam")
_CATEGORY = ("category", "type", "status")
_NAME = ("name", "name_tag", "nametag", "tag", "entity", "comment", "description", "note", "label")
_CHAIN = ("chain", "network", "blockchain", "chain_id", "chainid")
_DATE = ("date", "added", "date_added", "created_at")
_YES, _NO = {"1", "1.0", "true", "yes"}, {"0", "0.0", "false", "no"}


def read_plain(table: ListTable, path: Path) -> AddressList:
    def present(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name in table.columns]

    if not (address := present(ADDRESS_COLUMNS)):
        raise InputError("the list has no `address` field", path)
    unnamed = [column for column in table.columns if column.startswith(UNNAMED)]
    deciding, category = present(_DECIDING) + unnamed, present(_CATEGORY)
    name, chain, date = present(_NAME) + unnamed, present(_CHAIN), present(_DATE)
    for column in deciding:
        _refuse_unclear_classes(table, column, path)

    def says_kind(cells: dict[str, str], column: str) -> bool:
        return column in deciding and kind_named([cells[column]]) is not None

    entries = []
    for row, cells in table.rows:
        kinds = (kind_named([cells[column]]) for column in deciding + category)
        entries.append(
            ListEntry(
                row,
                cells[address[0]],
                next(filter(None, kinds), None),
                network=_first(cells, chain),
                name=_first(cells, [it for it in name if not says_kind(cells, it)]),
                category=_first(cells, category),
                listed_on=_first(cells, date),
            )
        )
    return AddressList("a plain list", path.stem, entries, is_published=False)


def _first(cells: dict[str, str], columns: list[str]) -> str:
    return next(filter(None, (cells[column] for column in columns)), "")


def _refuse_unclear_classes(table: ListTable, column: str, path: Path) -> None:
    """Or `--as fraud` would accuse the rows marked 0, or `bening`, with the rest."""
    first_rows = {cells[column]: row for row, cells in reversed(table.rows)}
    values = first_rows.keys() - {""}
    noes = [first_rows[value] for value in values if value.lower() in _NO]
    if noes and all(value.lower() in _YES | _NO for value in values):
        cause = f"{column} is a yes-or-no flag: write fraud, benign or service in its place"
        raise InputError(cause, path, min(noes))
    kinds = {value: kind_named([value]) for value in values}
    if LabelKind.BENIGN in kinds.values() and (unknown := [it for it in values if not kinds[it]]):
        value = min(unknown, key=first_rows.__getitem__)
        cause = f"{value[:40]!r}, in {column}, is not fraud, benign or service"
        raise InputError(cause, path, first_rows[value])
