"""The actions topic: what analysts did to findings. Each has its own key, so none is compacted."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.json import Decoder

from txhound.alerts.severity import Severity
from txhound.chain.networks import Chain
from txhound_services.kafka.alerts import AlertId, Milliseconds
from txhound_services.kafka.messages import (
    BadMessageError,
    Message,
    MessageHeader,
    decode_json,
    read_header,
)


class ActionKind(StrEnum):
    """What an analyst can do to a finding."""

    ACKNOWLEDGE = "acknowledge"
    ASSIGN = "assign"
    COMMENT = "comment"
    RESOLVE = "resolve"
    REOPEN = "reopen"


class ActionHeader(MessageHeader, frozen=True, tag="action"):
    """The header of an action, which the body holds as JSON."""


class ActedOn(Struct, frozen=True, kw_only=True):
    """A finding as the analyst saw it. Destinations filter an action by this."""

    uid: AlertId
    chain: Chain
    title: str
    digest: str
    """A hash of the alert's notable fields. A resolved finding is new again once it changes."""
    severity_id: Severity
    value_usd: float
    detectors: tuple[str, ...]
    watched_groups: tuple[str, ...]
    replay: bool


class Action(Struct, frozen=True, kw_only=True):
    """One thing that an analyst did. It is stored as JSON, so a new field needs a default."""

    id: AlertId
    finding: ActedOn
    number: Annotated[int, Meta(ge=1, lt=2**31)]
    """Its place in the finding's history."""
    at_ms: Milliseconds
    author: str
    kind: ActionKind
    note: str = ""
    assignee: str = ""
    """Empty in an assignment takes the finding from whoever had it."""
    verdict: bool | None = None
    """In a resolution, whether the finding was true."""
    addresses: tuple[str, ...] = ()
    """Those that a resolution gave a verdict, or whose verdict a reopening withdrew."""

    def in_words(self) -> str:
        """Return what the author did, such as "resolved it as true"."""
        return {
            ActionKind.ACKNOWLEDGE: "acknowledged it",
            ActionKind.ASSIGN: f"assigned it to {self.assignee or 'nobody'}",
            ActionKind.COMMENT: "commented",
            ActionKind.RESOLVE: f"resolved it as {'true' if self.verdict else 'false'}",
            ActionKind.REOPEN: "reopened it",
        }[self.kind]


_HEADER, _ACTION = Decoder(ActionHeader), Decoder(Action)


def read_action(message: Message) -> Action:
    """Decode a message of the topic, or raise BadMessageError."""
    chain = read_header(message, _HEADER).chain
    action = decode_json(message.body, _ACTION, "its action is invalid")
    if action.finding.chain != chain:
        raise BadMessageError("its header names another chain")
    return action
