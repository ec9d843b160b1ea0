"""What a rule has to say about something that it saw.

What a model has to say about a wallet or token that it scored over its threshold.
"""

from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct

from txhound.alerts.severity import Severity

WALLET_DETECTOR = "wallet-model"
TOKEN_DETECTOR = "contract-model"


@dataclass(frozen=True)
class CitedFlow:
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
    largest_transfer: CitedFlow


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
class RelatedToken:
    """A token that shares holders with a suspect token. That is no charge against it."""

    address: str
    weight: float
    """The share of the model's attention that it got."""
    shared_wallets: int
    same_creator: bool


@dataclass(frozen=True)
class TokenEvidence:
    """Amounts here, and in the flag's activity, are in the token's base units."""

    related: tuple[RelatedToken, ...]
    """The weightiest first."""
    transfers: tuple[CitedFlow, ...]
    """Its latest withdrawal, if it has had one, and the largest of its latest and first blocks."""


@dataclass(frozen=True)
class ModelSignal:
    """Snapshots hold these as JSON, so a new field needs a default."""

    detector: str
    suspect: str
    severity: Severity
    score: float
    model_scores: tuple[tuple[str, float], ...]
    reasons: tuple[str, ...]
    """Sentences, the weightiest first."""
    caveat: str | None
    """Why the flag deserves less trust than usual."""
    activity: Activity
    neighbours: tuple[Neighbour, ...]
    block_number: int
    block_timestamp: int
    bundle_version: str
    token: TokenEvidence | None = None
    """In place of `neighbours`, when the suspect is a token contract."""
    ancestors: tuple[str, ...] = ()
    """Who funded or created the suspect, and who that one."""

    @property
    def subject(self) -> str:
        return self.suspect

    @property
    def suspects(self) -> tuple[str, ...]:
        return (self.suspect,)

    @property
    def correlation_keys(self) -> tuple[str, ...]:
        return (self.suspect, *self.ancestors)

    @property
    def transfers(self) -> tuple[CitedFlow, ...]:
        """Its evidence."""
        if self.token:
            return self.token.transfers
        return tuple(neighbour.largest_transfer for neighbour in self.neighbours)


class Role(StrEnum):
    SUSPECT = "suspect"
    VICTIM = "victim"
    CONTRACT = "contract"
    FUNDER = "funder"
    SERVICE = "service"
    IMPERSONATED = "impersonated"


class AttackPhase(StrEnum):
    """In the order in which an attack goes through them."""

    FUNDING = "funding"
    PREPARATION = "preparation"
    EXPLOITATION = "exploitation"
    LAUNDERING = "laundering"


@dataclass(frozen=True)
class Evidence:
    """A transfer, or an event told as one: an approval goes from the owner to the spender."""

    name: str
    asset: str
    """The coin's symbol, or the address of the token or contract."""
    transfer: CitedFlow


class RuleSignal(Struct, frozen=True, rename={"phase": "stage", "correlation_keys": "ties"}):
    """Snapshots and messages hold these as JSON, so a new field needs a default."""

    detector: str
    kind: str
    """Which of its rule's patterns, such as `bait`."""
    phase: AttackPhase | None
    """None for what is no step of an attack, and so adds to no other signal's severity."""
    severity: Severity
    """By itself. An Informational signal is evidence only: alone, it raises no alert."""
    headline: str
    """The title of a finding in which this is the gravest, less the chain."""
    reason: str
    parties: tuple[tuple[str, Role], ...]
    evidence: tuple[Evidence, ...]
    block_number: int
    block_timestamp: int
    correlation_keys: tuple[str, ...]
    """Whatever shares one of these is in the same finding. The first makes a new finding's id."""
    listed: str | None = None
    """The suspect on whose fraud label it rests. It falls with that label."""
    withdraws: Evidence | None = None
    """It takes back the earlier signal of its detector that cited this first."""

    @property
    def subject(self) -> str:
        return self.correlation_keys[0]

    @property
    def suspects(self) -> tuple[str, ...]:
        return tuple(address for address, role in self.parties if role is Role.SUSPECT)
