"""What txhound has to say about a suspect, before it is worded as OCSF or drawn in a report."""

import uuid
from dataclasses import dataclass
from enum import IntEnum, StrEnum

from txhound.chain.networks import NETWORKS, Chain

# Consumers store finding ids, so this must never change.
_FINDING_NAMESPACE = uuid.UUID("6f0f5c0e-3f0b-4c57-9a55-7d1f0d6b8a21")


def finding_uid(chain: Chain, detector: str, subject: str) -> str:
    return str(uuid.uuid5(_FINDING_NAMESPACE, f"{NETWORKS[chain].chain_id}:{detector}:{subject}"))


class Severity(IntEnum):
    """The values are OCSF's `severity_id`."""

    INFORMATIONAL = 1
    LOW = 2
    MEDIUM = 3
    HIGH = 4
    CRITICAL = 5


class Turn(StrEnum):
    """Why a revision was sent."""

    RAISED = "raised"
    """The finding is new, or has got worse."""
    REOPENED = "reopened"
    RESTATED = "restated"
    """A reorg removed the blocks of the last update, and the finding stands on earlier ones."""
    ORPHANED = "orphaned"
    """A reorg removed the blocks that raised the finding, so it is closed."""


@dataclass(frozen=True)
class Transfer:
    """A payment in the native coin, or a transfer of a suspect token. Some have no hashes."""

    transaction_hash: str | None
    block_number: int
    block_timestamp: int
    from_address: str
    to_address: str
    value_wei: int


@dataclass(frozen=True)
class Neighbour:
    """One of a suspect's largest counterparties. Totals are approximate, in whole coins."""

    address: str
    paid_to_suspect: float
    paid_by_suspect: float
    largest_transfer: Transfer


@dataclass(frozen=True)
class Activity:
    """A suspect's payments so far, dust left out. Totals are approximate, in whole coins."""

    payments_in: int
    payments_out: int
    received: float
    sent: float
    distinct_senders: int
    distinct_recipients: int
    first_timestamp: int


@dataclass(frozen=True)
class RelatedContract:
    """A token that shares holders with a suspect token. That is no charge against it."""

    address: str
    weight: float
    """The share of the model's attention that it got."""
    shared_wallets: int
    same_creator: bool


@dataclass(frozen=True)
class TokenCase:
    """Amounts here, and in the finding's activity, are in the token's base units."""

    related: tuple[RelatedContract, ...]
    """The weightiest first."""
    transfers: tuple[Transfer, ...]
    """Its latest withdrawal, if it has had one, and the largest of its latest and first blocks."""


@dataclass(frozen=True)
class Finding:
    """One revision of a finding. Each revision is complete, and replaces those before it.

    Snapshots hold these as JSON, so a new field needs a default.
    """

    uid: str
    revision: int
    """1 when the finding is raised, and one more each time that anything is said of it."""
    detector: str
    chain: Chain
    suspect: str
    severity: Severity
    score: float
    model_scores: tuple[tuple[str, float], ...]
    reasons: tuple[str, ...]
    """Sentences, the weightiest first."""
    caveat: str | None
    """Why the finding deserves less trust than usual."""
    activity: Activity
    neighbours: tuple[Neighbour, ...]
    block_number: int
    block_timestamp: int
    bundle_version: str
    turn: Turn = Turn.RAISED
    token: TokenCase | None = None
    """In place of `neighbours`, when the suspect is a token contract."""

    @property
    def transfers(self) -> tuple[Transfer, ...]:
        """Its evidence."""
        if self.token:
            return self.token.transfers
        return tuple(neighbour.largest_transfer for neighbour in self.neighbours)
