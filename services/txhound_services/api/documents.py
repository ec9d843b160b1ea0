"""The API's requests and replies. Their names are public: see docs/api.md.

Times are Unix milliseconds, and addresses and hashes are lower-case hex.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from txhound.labels.label import MAX_TEXT, LabelKind
from txhound_services.api_store.triage import Status
from txhound_services.kafka.actions import ActionKind

MAX_BATCH = 1000
MAX_NAME = 100
ADDRESS_PATTERN = r"^0[xX][0-9a-fA-F]{40}$"
HASH_PATTERN = r"^0[xX][0-9a-fA-F]{64}$"

_Address = Annotated[str, Field(pattern=ADDRESS_PATTERN)]
_Name = Annotated[str, Field(max_length=MAX_NAME)]


class Risk(StrEnum):
    """`unknown` means that nothing is known, which is not the same as clean."""

    UNKNOWN = "unknown"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class AddressBatch(_Request):
    addresses: list[_Address] = Field(max_length=MAX_BATCH)


class TransactionBatch(_Request):
    hashes: list[Annotated[str, Field(pattern=HASH_PATTERN)]] = Field(max_length=MAX_BATCH)


class Payment(_Request):
    sender: _Address
    receiver: _Address


class PaymentBatch(_Request):
    payments: list[Payment] = Field(max_length=MAX_BATCH)


class ActionRequest(_Request):
    """One thing to do to a finding."""

    kind: ActionKind
    note: str = Field("", max_length=MAX_TEXT)
    assignee: _Name | None = None
    """For `assign`. The default is the author, and an empty name means nobody."""
    verdict: StrictBool | None = None
    """For `resolve`: whether the finding was true."""
    addresses: list[_Address] | None = Field(None, max_length=MAX_BATCH)
    """For `resolve`: which of its `open_to_verdict` get the verdict. The default is all."""
    version: _Name | None = None
    """The finding's `version` as the author saw it. If it has changed, the reply is 409."""
    author: _Name | None = None
    """Only TXHOUND_API_TOKEN may name one. Any other token's actions are its own."""


class _Reply:
    __pydantic_config__ = ConfigDict(use_attribute_docstrings=True)


@dataclass(frozen=True)
class Problem(_Reply):
    """Why a call was refused."""

    detail: str


@dataclass(frozen=True)
class AsOf(_Reply):
    """How far the store has followed a chain."""

    chain: str
    as_of_block: int | None
    """The last block that the answer includes, or null if there is none yet."""
    as_of_time: int | None
    examined_block: int | None
    """The last block on which the detectors are known to be done."""
    age_seconds: int | None
    """The age of the older of those two blocks."""
    is_stale: bool
    seen_since_block: int | None
    """The first block that the store has. It knows of no activity before it."""


@dataclass(frozen=True)
class FindingSummary(_Reply):
    """A finding's row in the queue."""

    uid: str
    chain: str
    title: str
    severity: str
    severity_id: int
    value_usd: float
    time: int
    detectors: list[str]
    watched_groups: list[str]
    status: Status
    assignee: str
    verdict: bool | None
    """Whether an analyst last resolved it as true."""
    closure_reason: str
    """Why the stream closed it, or empty."""


@dataclass(frozen=True)
class NamingFinding(FindingSummary):
    """A finding that names the screened address or cites the transaction."""

    roles: list[str]


@dataclass(frozen=True)
class HistoryEntry(_Reply):
    """One action on a finding."""

    id: str
    time: int
    author: str
    kind: ActionKind
    text: str
    note: str
    assignee: str
    verdict: bool | None
    addresses: tuple[str, ...]


@dataclass(frozen=True)
class FindingDetail(FindingSummary):
    """A finding with its latest alert and its history."""

    version: str
    open_to_verdict: list[str]
    """The suspects that a resolution labels. A listed one stays as its list has it."""
    history: list[HistoryEntry]
    is_published: bool
    """False while an action is in the store alone, as Kafka has not yet taken it."""
    alert: dict[str, Any]
    as_of: AsOf


@dataclass(frozen=True)
class QueuePage(_Reply):
    total: int
    findings: list[FindingSummary]
    as_of: list[AsOf]


@dataclass(frozen=True)
class LabelEntry(_Reply):
    """What one list, analyst or setting says of an address."""

    source: str
    kind: LabelKind
    name: str
    category: str
    is_sanction: bool
    author: str
    note: str


@dataclass(frozen=True)
class Exposure(_Reply):
    """The remembered payments between the screened address and one on a fraud or sanctions list."""

    address: str
    name: str
    lists: list[str]
    is_sanctioned: bool
    direction: Literal["sent", "received"]
    payments: int
    value_usd: float
    last_block: int


@dataclass(frozen=True)
class AddressScreening(AsOf):
    address: str
    risk: Risk
    reasons: list[str]
    name: str
    is_accused: bool
    """Whether it is a suspect in a finding that is open, or was resolved as true."""
    is_listed: bool
    """Whether a fraud list, a sanction or a fraud verdict stands on it."""
    labels: list[LabelEntry]
    exposure: list[Exposure]
    findings: list[NamingFinding]
    """The open findings that name it, those that accuse it first."""
    score: float | None
    """The wallet model's latest. It is null until the wallet has done enough to be scored."""
    token_score: float | None
    first_block: int | None
    first_time: int | None


@dataclass(frozen=True)
class TransactionScreening(AsOf):
    hash: str
    risk: Risk
    reasons: list[str]
    findings: list[NamingFinding]
    """Those that cite it, resolved and closed ones too."""


@dataclass(frozen=True)
class Lookalike(_Reply):
    """An earlier payee of the sender, which the receiver resembles."""

    address: str
    shared_digits: int
    first_paid_block: int


@dataclass(frozen=True)
class PaymentScreening(AsOf):
    sender: str
    risk: Risk
    reasons: list[str]
    was_paid_before: bool
    lookalike_of: list[Lookalike]
    receiver: AddressScreening


@dataclass(frozen=True)
class DetectorRecord(_Reply):
    """What analysts made of one detector's findings."""

    detector: str
    findings: int
    open: int
    true: int
    false: int
    precision: float | None
    """True verdicts as a share of all verdicts, or null if there is none."""


@dataclass(frozen=True)
class Overview(_Reply):
    detectors: list[DetectorRecord]
    watched_groups: list[str]
    chains: list[str]


@dataclass(frozen=True)
class ServerStatus(_Reply):
    """Who is calling, and whether anything has changed."""

    stream: str
    source: Literal["kafka", "follow", "files", "simulated"]
    caller: str
    rights: str
    changes: int
    """It grows with each change to the queue."""
    trouble: str | None
    as_of: list[AsOf]
