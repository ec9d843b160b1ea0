"""Reads the lists of Forta, ScamSniffer and MyEtherWallet."""

import re
from collections.abc import Iterator
from pathlib import Path

from txhound.chain.networks import ETHEREUM
from txhound.errors import InputError
from txhound.labels.label import LabelKind
from txhound.labels.lists.entries import AddressList, ListEntry
from txhound.labels.lists.table import ListTable, from_items

_CREATOR_LABEL = "contract_creator_etherscan_label"
_FORTA_LAYOUTS = {
    "phishing": ("address", "etherscan_tag", "etherscan_labels"),
    "malicious": ("banned_address", "wallet_tag", "data_source"),
    "contracts": ("contract_address", "contract_tag", "contract_creator_tag"),
}
_SCAMSNIFFER_TITLE = "ScamSniffer's blacklist"
_PHISHING = "phishing"
_SCAMSNIFFER_PATH = re.compile(r"/(scam[-_]?sniffer[^/]*|blacklist/address\.json)$")
_DOMAIN = re.compile(r"\w\.\w")
_MYETHERWALLET_KINDS = {"darklist": LabelKind.FRAUD, "lightlist": LabelKind.BENIGN}


def read_forta(table: ListTable, path: Path) -> AddressList | None:
    for layout, columns in _FORTA_LAYOUTS.items():
        if table.has(*columns):
            # Only the folder names the chain: labels/10 is Optimism, in the same layout.
            folder = path.absolute().parent
            network = folder.name if folder.parent.name == "labels" else ""
            network = network if network.isdecimal() else ""
            entries = (
                _forta_contracts(table, network)
                if layout == "contracts"
                else _forta_addresses(table, network, *columns)
            )
            title = f"Forta's {layout} list"
            return AddressList(title, f"forta-{layout}", list(entries), ETHEREUM)
    return None


def _forta_addresses(
    table: ListTable, network: str, address: str, tag: str, label: str
) -> Iterator[ListEntry]:
    for row, cells in table.rows:
        yield ListEntry(row, cells[address], LabelKind.FRAUD, network, cells[tag], cells[label])


def _forta_contracts(table: ListTable, network: str) -> Iterator[ListEntry]:
    for row, cells in table.rows:
        label, creator_tag = cells.get(_CREATOR_LABEL, ""), cells["contract_creator_tag"]
        name = cells["contract_tag"] or creator_tag
        yield ListEntry(row, cells["contract_address"], LabelKind.FRAUD, network, name, label)
        # A creator with no label of its own may be a factory that anybody can use.
        if label and (creator := cells.get("contract_creator")):
            yield ListEntry(row, creator, LabelKind.FRAUD, network, creator_tag, label)


def read_scamsniffer(table: ListTable, path: Path) -> AddressList | None:
    """Read address.json. A bare array could be anybody's, so the file's name must say whose."""
    if table.columns != ["address"] or not _SCAMSNIFFER_PATH.search(
        path.absolute().as_posix().lower()
    ):
        return None
    return AddressList(_SCAMSNIFFER_TITLE, "scamsniffer", _phishing_entries(table))


def read_scamsniffer_object(document: dict[str, object], path: Path) -> AddressList | None:
    """Read all.json or combined.json."""
    if "domains" in document:
        if not isinstance(addresses := document.get("address", []), list) or not addresses:
            raise InputError("the list holds only domains, and no addresses", path)
        return AddressList(
            _SCAMSNIFFER_TITLE, "scamsniffer-all", _phishing_entries(from_items(addresses, path))
        )
    by_domain = {key: value for key, value in document.items() if isinstance(value, list)}
    if len(by_domain) < len(document) or not any(map(_DOMAIN.search, by_domain)):
        return None
    entries = [
        ListEntry(row, address.strip(), LabelKind.FRAUD, name=domain, category=_PHISHING)
        for row, (domain, addresses) in enumerate(by_domain.items(), 1)
        for address in (item if isinstance(item, str) else "" for item in addresses)
    ]
    return AddressList(_SCAMSNIFFER_TITLE, "scamsniffer-combined", entries)


def _phishing_entries(table: ListTable) -> list[ListEntry]:
    return [
        ListEntry(row, cells.get("address", ""), LabelKind.FRAUD, category=_PHISHING)
        for row, cells in table.rows
    ]


def read_myetherwallet(table: ListTable, path: Path) -> AddressList | None:
    """Read the darklist or the lightlist, which only the file's name tells apart."""
    named = [name for name in _MYETHERWALLET_KINDS if name in path.name.lower()]
    which = named[0] if len(named) == 1 else "list"
    is_named = which in _MYETHERWALLET_KINDS and table.has("address", "comment")
    if not is_named and set(table.columns) != {"address", "comment", "date"}:
        return None
    kind = _MYETHERWALLET_KINDS.get(which)
    entries = [
        ListEntry(row, it["address"], kind, name=it["comment"], listed_on=it.get("date", ""))
        for row, it in table.rows
    ]
    source = f"mew-{which}" if is_named else path.stem
    return AddressList(f"MyEtherWallet's {which}", source, entries, ETHEREUM)
