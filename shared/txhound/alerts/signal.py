"""Signals: what a rule or a model observed, with its evidence.

Snapshots and messages hold all of these as JSON, by field name. A new field needs a default.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import Struct

from txhound.alerts.severity import Severity

WALLET_DETECTOR = "wallet-model"
TOKEN_DETECTOR = "contract-model"
CODE_DETECTOR = "attack-contract"
GAP_DETECTOR = "coverage-gap"
LIST_DETECTOR = "list-refresh"


@dataclass(frozen=True)
class CitedFlow:
    """A flow that a signal cites. `value_wei` is in base units. Some sources give no hash."""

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
    token: str | None = None
    """The token of that transfer, if it was not of the coin."""
    token_coins: float = 0
    """What those tokens were worth."""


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
    """A token that shares holders with a suspect token. It is not itself accused."""

    address: str
    weight: float
    """The share of the model's attention that it got."""
    shared_wallets: int
    same_creator: bool


@dataclass(frozen=True)
class TokenEvidence:
    """What a signal shows of a suspect token. Amounts, here and in its activity, are base units."""

    related: tuple[RelatedToken, ...]
    """Those with the most attention come first."""
    transfers: tuple[CitedFlow, ...]
    """Its latest withdrawal, if it has had one, and the largest of its latest and first blocks."""
    dollars_lost: float = 0
    """How far the money in its main pool has fallen, or 0 if that is not known."""


@dataclass(frozen=True)
class ModelSignal:
    """A wallet or token that a model scored over its threshold, with the reasons."""

    detector: str
    suspect: str
    severity: Severity
    score: float
    model_scores: tuple[tuple[str, float], ...]
    reasons: tuple[str, ...]
    """What a wallet did, or what raised a token's score, in sentences."""
    caveat: str | None
    """Why the signal deserves less trust than usual."""
    activity: Activity
    neighbours: tuple[Neighbour, ...]
    block_number: int
    block_timestamp: int
    bundle_version: str
    token: TokenEvidence | None = None
    """In place of `neighbours`, when the suspect is a token contract."""
    ancestors: tuple[str, ...] = ()
    """Who funded or created the suspect, then who funded or created that address."""
    coin_dollars: float = 0
    """The price of the chain's coin at its block, or 0 if that is not known."""

    @property
    def value_usd(self) -> float:
        """The worth of what a wallet has received, or of what has left a token's pool."""
        return self.token.dollars_lost if self.token else self.activity.received * self.coin_dollars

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
        """The flows that it cites as evidence."""
        if self.token:
            return self.token.transfers
        return tuple(neighbour.largest_transfer for neighbour in self.neighbours)


class Role(StrEnum):
    """The part that an address plays in a signal."""

    SUSPECT = "suspect"
    VICTIM = "victim"
    CONTRACT = "contract"
    FUNDER = "funder"
    SERVICE = "service"
    IMPERSONATED = "impersonated"


class AttackPhase(StrEnum):
    """The steps of an attack, in order. Alerts give them as `unmapped.stages`."""

    FUNDING = "funding"
    PREPARATION = "preparation"
    EXPLOITATION = "exploitation"
    LAUNDERING = "laundering"


@dataclass(frozen=True)
class Evidence:
    """A cited flow, or an event in the form of one: an approval goes from owner to spender."""

    name: str
    asset: str
    """The coin's symbol, or the address of the token or contract."""
    transfer: CitedFlow
    amount_text: str = field(default="", compare=False)
    """The amount as people read it. It is empty in evidence that an earlier txhound stored."""
    value_usd: float = field(default=0, compare=False)


@dataclass(frozen=True)
class VictimLoss:
    """What one victim lost."""

    victim: str
    amount_text: str
    value_usd: float


class RuleSignal(Struct, frozen=True, rename={"phase": "stage", "correlation_keys": "ties"}):
    """A pattern that a rule found in one block."""

    detector: str
    kind: str
    """Which of its rule's patterns it is, such as `bait`."""
    phase: AttackPhase | None
    """None if it is no step of an attack. It then raises no other signal's severity."""
    severity: Severity
    """Its severity when alone. An Informational signal only adds evidence to other signals."""
    headline: str
    """The finding's title, without the chain, if this is its most severe signal."""
    reason: str
    parties: tuple[tuple[str, Role], ...]
    evidence: tuple[Evidence, ...]
    block_number: int
    block_timestamp: int
    correlation_keys: tuple[str, ...]
    """Signals that share one of these are one incident. The first makes a new finding's id."""
    listed: str | None = None
    """The suspect on whose fraud label it rests. If that label is withdrawn, so is the signal."""
    withdraws: Evidence | None = None
    """If set, this withdraws the same detector's earlier signal whose first evidence it is."""
    clears: str | None = None
    """An address that has proved a service. The detector's earlier signals then name it as one."""
    value_usd: float = 0
    """The sum at stake, or 0 if that is not known."""
    losses: tuple[VictimLoss, ...] = ()
    links: tuple[str, ...] = ()
    """More keys that join it to other signals. An address among them is the suspect's contract."""
    also_types: tuple[str, ...] = ()
    """Other names for its detector, which consumers may filter by."""
    score: float | None = None
    """The score of the model that raised it, if one did."""
    code: bytes | None = None
    """Creation code that the scorer has yet to judge. The signal is only a candidate until then."""
    has_final_severity: bool = False
    """Whether its rule has allowed for watched addresses, so that they raise it no further."""
    action: str = ""
    """What to do next, where that is not the detector's usual advice."""

    @property
    def subject(self) -> str:
        return self.correlation_keys[0]

    @property
    def transfers(self) -> tuple[CitedFlow, ...]:
        """The flows that it cites as evidence."""
        return tuple(cited.transfer for cited in self.evidence)

    @property
    def suspects(self) -> tuple[str, ...]:
        return tuple(address for address, role in self.parties if role is Role.SUSPECT)
