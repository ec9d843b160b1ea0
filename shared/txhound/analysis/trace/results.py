"""What a trace is asked, and what it finds.

`trace --json` prints the fields of `Trace` and its parts by name, so those names must not change.
Amounts named `exact` are decimal strings in the asset's smallest unit. Dollars are None where the
traced token has no price.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from txhound.chain.networks import Chain
from txhound.errors import InputError

MAX_DEPTH = 100


@dataclass(frozen=True)
class TraceRequest:
    """Where a trace starts, what it follows, and its limits."""

    address: str
    backward: bool = False
    token: str | None = None
    """The one token to follow, or None for the coin and every priced token."""
    depth: int = 3
    branches: int = 5
    max_nodes: int = 100
    hub_degree: int = 500
    first_block: int = 0
    last_block: int | None = None
    """These two bound the transfers of the start alone."""
    coin_dollars: float | None = None
    """The coin's price, in place of that of the settings."""

    def __post_init__(self) -> None:
        if not 1 <= self.depth <= MAX_DEPTH:
            raise InputError(f"the depth should be from 1 to {MAX_DEPTH}")
        if min(self.branches, self.max_nodes - 1, self.hub_degree) < 1:
            raise InputError("a trace needs at least one branch, two nodes and one counterparty")
        if self.last_block is not None and self.last_block < self.first_block:
            raise InputError(f"block {self.first_block} is after block {self.last_block}")
        if self.coin_dollars is not None and not 1e-9 <= self.coin_dollars <= 1e12:
            raise InputError("the coin's price should be a number of dollars above zero")


class StopReason(StrEnum):
    """Why the funds were not followed beyond an address."""

    END = "end"
    SERVICE = "service"
    HUB = "hub"
    BUSY = "busy"
    RESERVED = "reserved"
    CYCLE = "cycle"
    REPEAT = "repeat"
    DEPTH = "depth"
    NODE_LIMIT = "node-limit"


@dataclass(frozen=True)
class TracedTransfer:
    """One transfer, and the part of it that is the traced funds."""

    kind: str
    block: int
    position: int
    transaction_index: int | None
    transaction_hash: str | None
    timestamp: int
    from_address: str
    to_address: str
    token: str | None
    token_id: str | None
    signed: bool | None
    amount_exact: str
    amount_text: str
    traced_exact: str
    traced_text: str
    traced_usd: float | None


@dataclass(frozen=True)
class TraceHop:
    """The transfers from one address to another that carry some of the traced funds."""

    transfers: int
    amount_exact: str
    """All that they moved of the coin, or of the requested token, other people's funds included."""
    traced_text: str
    traced_usd: float | None
    share: float
    """Of all that was traced."""
    unsigned: int
    """How many are token transfers that an address other than the sender signed."""
    signer_unknown: int
    payments: tuple[TracedTransfer, ...]
    """The first few transfers, nearest in time first."""


@dataclass(frozen=True)
class TracedSwap:
    """A transaction in which an address changed traced funds into another asset."""

    address: str
    transaction_hash: str | None
    block: int
    timestamp: int
    gave: str
    got: str
    traced_usd: float


@dataclass(frozen=True)
class AlertMention:
    """An alert that names an address, and the role that it gives it."""

    uid: str
    role: str
    severity: str
    detectors: tuple[str, ...]
    closed: bool

    @property
    def is_related_contract(self) -> bool:
        """Return whether the address is only a contract linked to the suspect, and not accused."""
        return self.role == "contract"


@dataclass(frozen=True)
class TracedAddress:
    """An address in a trace, with its scores, the alerts that name it and what lists call it."""

    address: str
    contract: bool = False
    score: float | None = None
    """Its score as a wallet."""
    contract_score: float | None = None
    alerts: tuple[AlertMention, ...] = ()
    name: str = ""
    lists: tuple[str, ...] = ()

    def has_role(self, role: str) -> bool:
        return any(alert.role == role and not alert.closed for alert in self.alerts)


@dataclass
class TraceStep:
    """A node of the trace's tree. The walk fills in its last three fields when it gets there."""

    party: TracedAddress
    hop: TraceHop | None
    stop: StopReason | None = None
    left_out: int = 0
    """How many counterparties the funds reached from here, but are not shown."""
    branches: list["TraceStep"] = field(default_factory=list)


@dataclass(frozen=True)
class PartyTotal:
    """What one victim lost, or what one service received of the traced funds."""

    address: str
    name: str
    lists: tuple[str, ...]
    amount_text: str
    value_usd: float | None
    transfers: tuple[TracedTransfer, ...]


@dataclass(frozen=True)
class Trace:
    """The tree that a trace found, its totals, and the range of blocks that it could see."""

    stream: str
    chain: Chain
    request: TraceRequest
    newest_block: int | None
    pruned_block: int | None
    root: TraceStep
    traced_usd: float | None
    """What left the start, counting funds that came back and left again once."""
    prices: dict[str, float]
    """The dollars for one whole unit of each asset that was valued, by symbol."""
    victims: tuple[PartyTotal, ...]
    """Who paid the start, or the start itself if an alert names it as a victim."""
    services: tuple[PartyTotal, ...]
    """Every named service that the funds reached, those left out of the tree too."""
    swaps: tuple[TracedSwap, ...]
    transfers: tuple[TracedTransfer, ...]
    """All those of the tree's hops, in chain order."""
