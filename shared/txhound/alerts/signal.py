"""What a rule has to say about something that it saw."""

from dataclasses import dataclass
from enum import StrEnum

from txhound.alerts.flag import Transfer
from txhound.alerts.severity import Severity


class Role(StrEnum):
    SUSPECT = "suspect"
    VICTIM = "victim"
    CONTRACT = "contract"
    FUNDER = "funder"
    SERVICE = "service"
    IMPERSONATED = "impersonated"


class Stage(StrEnum):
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
    transfer: Transfer


@dataclass(frozen=True)
class Signal:
    """Snapshots and messages hold these as JSON, so a new field needs a default."""

    detector: str
    kind: str
    """Which of its rule's patterns, such as `bait`."""
    stage: Stage | None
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
    ties: tuple[str, ...]
    """Whatever shares one of these is in the same finding. The first makes a new finding's id."""
    listed: str | None = None
    """The suspect on whose fraud label it rests. It falls with that label."""
    withdraws: Evidence | None = None
    """It takes back the earlier signal of its detector that cited this first."""

    @property
    def subject(self) -> str:
        return self.ties[0]

    @property
    def suspects(self) -> tuple[str, ...]:
        return tuple(address for address, role in self.parties if role is Role.SUSPECT)
