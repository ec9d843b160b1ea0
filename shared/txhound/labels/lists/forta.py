"""The three layouts of Forta's labelled-datasets."""

from collections.abc import Iterator
from pathlib import Path

from txhound.chain.networks import Chain
from txhound.labels.kinds import LabelKind
from txhound.labels.lists.listing import Entry, Listing
from txhound.labels.lists.table import ListTable

_CREATOR_LABEL = "contract_creator_etherscan_label"
_LAYOUTS = {
    "phishing": ("address", "etherscan_tag", "etherscan_labels"),
    "malicious": ("banned_address", "wallet_tag", "data_source"),
    "contracts": ("contract_address", "contract_tag", "contract_creator_tag"),
}


def read_forta(table: ListTable, path: Path) -> Listing | None:
    for layout, columns in _LAYOUTS.items():
        if table.has(*columns):
            # Only the folder names the chain: labels/10 is Optimism, in the same layout.
            folder = path.absolute().parent
            network = folder.name if folder.parent.name == "labels" else ""
            network = network if network.isdecimal() else ""
            entries = (
                _contracts(table, network)
                if layout == "contracts"
                else _addresses(table, network, *columns)
            )
            title = f"Forta's {layout} list"
            return Listing(title, f"forta-{layout}", list(entries), Chain.ETHEREUM)
    return None


def _addresses(
    table: ListTable, network: str, address: str, tag: str, label: str
) -> Iterator[Entry]:
    for row, cells in table.rows:
        yield Entry(row, cells[address], LabelKind.FRAUD, network, cells[tag], cells[label])


def _contracts(table: ListTable, network: str) -> Iterator[Entry]:
    for row, cells in table.rows:
        label, creator_tag = cells.get(_CREATOR_LABEL, ""), cells["contract_creator_tag"]
        name = cells["contract_tag"] or creator_tag
        yield Entry(row, cells["contract_address"], LabelKind.FRAUD, network, name, label)
        # A creator with no label of its own may be a factory that anybody can use.
        if label and (creator := cells.get("contract_creator")):
            yield Entry(row, creator, LabelKind.FRAUD, network, creator_tag, label)
