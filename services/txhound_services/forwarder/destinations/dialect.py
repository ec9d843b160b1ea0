"""What each kind of destination implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

import httpx

from txhound.sources.http import Reply
from txhound_services.forwarder.alert import ForwardedAlert


class Fate(Enum):
    DELIVERED = auto()
    REFUSED = auto()
    """The receiver objects to what was sent, and would object again."""
    DEFERRED = auto()
    """Anything else, a bad credential or URL included. The alert is sent again."""


@dataclass(frozen=True)
class DeliveryResult:
    fate: Fate
    cause: str = ""

    @classmethod
    def of(cls, reply: Reply, *, delivered: bool, refused: bool) -> "DeliveryResult":
        if delivered:
            return cls(Fate.DELIVERED)
        cause = f"HTTP {reply.status} {reply.body.decode(errors='replace')}".strip()
        return cls(Fate.REFUSED if refused else Fate.DEFERRED, cause)


@dataclass(frozen=True)
class Target:
    url: httpx.URL
    secret: str | None
    username: str | None
    index: str | None


@dataclass(frozen=True)
class Post:
    url: httpx.URL
    headers: dict[str, str]
    body: bytes


class DestinationFormat(ABC):
    """Does no I/O. The causes that it gives may hold secrets, which the caller removes."""

    takes: ClassVar[frozenset[str]] = frozenset()
    """Those of `secret`, `username` and `index` that mean something to it."""
    most_alerts: ClassVar[int] = 1
    """In one request."""
    gap_seconds: ClassVar[float] = 0
    """The least time from one request to the next."""

    @abstractmethod
    def __init__(self, target: Target) -> None:
        """Raises InputError, which quotes no secret, if the target lacks something."""

    @abstractmethod
    def post(self, alerts: Sequence[ForwardedAlert]) -> Post: ...

    @abstractmethod
    def read(self, reply: Reply, alerts: int) -> DeliveryResult | list[DeliveryResult]:
        """One outcome for the whole request, or one for each alert."""
