"""What a list says, before its addresses are checked and the user's options are applied."""

from dataclasses import dataclass

from txhound.chain.networks import Chain
from txhound.labels.kinds import LabelKind


@dataclass(frozen=True, slots=True)
class Entry:
    row: int | None
    address: str
    kind: LabelKind | None = None
    network: str = ""
    """The chain that the row names, in the list's own word."""
    name: str = ""
    category: str = ""
    listed_on: str = ""


@dataclass(frozen=True)
class Listing:
    title: str
    source: str
    entries: list[Entry]
    chain: Chain | None = None
    """For rows that name none. None stands for every chain."""
    is_published: bool = True
    """A publisher's typing errors are passed over with a note, as the user cannot mend them."""
