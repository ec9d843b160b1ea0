"""MyEtherWallet's darklist and lightlist. They share a layout, and only their names differ."""

from pathlib import Path

from txhound.chain.networks import Chain
from txhound.labels.kinds import LabelKind
from txhound.labels.lists.listing import Entry, Listing
from txhound.labels.lists.table import ListTable

_KINDS = {"darklist": LabelKind.FRAUD, "lightlist": LabelKind.BENIGN}


def read_myetherwallet(table: ListTable, path: Path) -> Listing | None:
    named = [name for name in _KINDS if name in path.name.lower()]
    which = named[0] if len(named) == 1 else "list"
    is_named = which in _KINDS and table.has("address", "comment")
    if not is_named and set(table.columns) != {"address", "comment", "date"}:
        return None
    kind = _KINDS.get(which)
    entries = [
        Entry(row, it["address"], kind, name=it["comment"], listed_on=it.get("date", ""))
        for row, it in table.rows
    ]
    source = f"mew-{which}" if is_named else path.stem
    return Listing(f"MyEtherWallet's {which}", source, entries, Chain.ETHEREUM)
