"""What a trace asks for, and what it finds. `trace --json` prints these fields as they are."""

from dataclasses import dataclass, field
from enum import StrEnum

from txhound.chain.networks import Chain


@dataclass(frozen=True)
class TraceRequest:
    address: str
    backward: bool
    token: str | None
    """None follows the native coin."""
    depth: int
    branches: int
    max_nodes: int
    hub_degree: int


class Stop(StrEnum):
    """Why the trail was not followed through an address."""

    END = "end"
    HUB = "hub"
    RESERVED = "reserved"
    CYCLE = "cycle"
    REPEAT = "repeat"
    DEPTH = "depth"
    NODE_LIMIT = "node-limit"


@dataclass(frozen=True)
class Payment:
    kind: str
    block: int
    position: int
    transaction_index: int | None
    transaction_hash: str | None
    timestamp: int
    amount_exact: str
    token_id: str | None
    signed: bool | None


@dataclass(frozen=True)
class Hop:
    """The transfers from one address to another that fit the trail's order in time."""

    transfers: int
    amount_exact: str
    unsigned: int
    """Token transfers that another address signed."""
    signer_unknown: int
    payments: tuple[Payment, ...]
    """The first few, nearest in time first."""


@dataclass(frozen=True)
class NamedIn:
    uid: str
    role: str
    severity: str
    detectors: tuple[str, ...]
    closed: bool

    @property
    def is_bystander(self) -> bool:
        """A contract that is only linked to the suspect."""
        return self.role == "contract"


@dataclass(frozen=True)
class Party:
    address: str
    contract: bool
    score: float | None
    """As a wallet."""
    contract_score: float | None
    alerts: tuple[NamedIn, ...]


@dataclass
class TraceStep:
    """A node of the tree. The walk fills in its last three fields when it gets there."""

    party: Party
    hop: Hop | None
    stop: Stop | None = None
    left_out: int = 0
    """Counterparties that the funds could have reached from here, and that are not shown."""
    branches: list["TraceStep"] = field(default_factory=list)


@dataclass(frozen=True)
class Trail:
    stream: str
    chain: Chain
    request: TraceRequest
    newest_block: int | None
    pruned_block: int | None
    root: TraceStep
