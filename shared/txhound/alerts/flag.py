"""What a model has to say about a wallet or token that it scored over its threshold."""

from dataclasses import dataclass

from txhound.alerts.severity import Severity

WALLET_DETECTOR = "wallet-model"
CONTRACT_DETECTOR = "contract-model"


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
    """Amounts here, and in the flag's activity, are in the token's base units."""

    related: tuple[RelatedContract, ...]
    """The weightiest first."""
    transfers: tuple[Transfer, ...]
    """Its latest withdrawal, if it has had one, and the largest of its latest and first blocks."""


@dataclass(frozen=True)
class Flag:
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
    token: TokenCase | None = None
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
    def ties(self) -> tuple[str, ...]:
        return (self.suspect, *self.ancestors)

    @property
    def transfers(self) -> tuple[Transfer, ...]:
        """Its evidence."""
        if self.token:
            return self.token.transfers
        return tuple(neighbour.largest_transfer for neighbour in self.neighbours)
