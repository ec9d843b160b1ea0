"""ScamSniffer's address.json, all.json and combined.json."""

import re
from pathlib import Path

from txhound.errors import InputError
from txhound.labels.kinds import LabelKind
from txhound.labels.lists.listing import Entry, Listing
from txhound.labels.lists.table import ListTable, from_items

_TITLE = "ScamSniffer's blacklist"
_CATEGORY = "phishing"
_NAMED = re.compile(r"/(scam[-_]?sniffer[^/]*|blacklist/address\.json)$")
_DOMAIN = re.compile(r"\w\.\w")


def read_scamsniffer(table: ListTable, path: Path) -> Listing | None:
    """A bare array of addresses could be anybody's, so the file's name must say whose it is."""
    if table.columns != ["address"] or not _NAMED.search(path.absolute().as_posix().lower()):
        return None
    return Listing(_TITLE, "scamsniffer", _entries(table))


def read_scamsniffer_object(document: dict[str, object], path: Path) -> Listing | None:
    if "domains" in document:
        if not isinstance(addresses := document.get("address", []), list) or not addresses:
            raise InputError("the list holds only domains, and no addresses", path)
        return Listing(_TITLE, "scamsniffer-all", _entries(from_items(addresses, path)))
    by_domain = {key: value for key, value in document.items() if isinstance(value, list)}
    if len(by_domain) < len(document) or not any(map(_DOMAIN.search, by_domain)):
        return None
    entries = [
        Entry(row, address.strip(), LabelKind.FRAUD, name=domain, category=_CATEGORY)
        for row, (domain, addresses) in enumerate(by_domain.items(), 1)
        for address in (item if isinstance(item, str) else "" for item in addresses)
    ]
    return Listing(_TITLE, "scamsniffer-combined", entries)


def _entries(table: ListTable) -> list[Entry]:
    return [
        Entry(row, cells.get("address", ""), LabelKind.FRAUD, category=_CATEGORY)
        for row, cells in table.rows
    ]
