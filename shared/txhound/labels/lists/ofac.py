"""The lists that others draw from OFAC's: `address,name`, or addresses alone.

Any list can be laid out so, and so the file's name must say what it is.
"""

import re
from pathlib import Path

from txhound.errors import InputError
from txhound.labels.kinds import LabelKind
from txhound.labels.lists.listing import Entry, Listing
from txhound.labels.lists.table import ListTable

TITLE = "OFAC's sanctions list"
SOURCE = "ofac"
CATEGORY = "sanction"

_NAMED = re.compile(r"(^|/)(ofac[^/]*|ofac-ethereum-addresses[^/]*/data\.csv)$")
_BY_ASSET = re.compile(r"sanctioned_addresses_([a-z]+)")
_SDN_CSV_ROW = re.compile(r'\d+,"[^\n]*,\s*"?-0- ?"?,')


def read_ofac(table: ListTable, path: Path) -> Listing | None:
    if set(table.columns) not in ({"address"}, {"address", "name"}):
        return None
    asset = _BY_ASSET.match(path.name.lower())
    if not asset and not _NAMED.search(path.absolute().as_posix().lower()):
        return None
    entries = [
        Entry(row, cells["address"], LabelKind.FRAUD, name=cells.get("name", ""), category=CATEGORY)
        for row, cells in table.rows
    ]
    return Listing(TITLE, f"{SOURCE}-{asset[1]}" if asset else SOURCE, entries)


def refuse_sdn_csv(text: str, path: Path) -> None:
    if _SDN_CSV_ROW.match(text[:2000]):
        raise InputError(
            "this is OFAC's SDN.CSV, which cuts long remarks short and loses addresses with them: "
            "import SDN.XML or SDN_ADVANCED.XML",
            path,
        )
