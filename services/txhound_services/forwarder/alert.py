"""An alert as the forwarder sees it: any OCSF finding, of which it needs only a few fields."""

import hashlib
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from txhound.alerts.severity import Severity
from txhound.errors import short_error
from txhound_services.kafka.messages import BadMessageError

_CLOSE = 3
_YEAR_9999_MS = 253_370_764_800_000

# An id goes into an HTTP header.
_Id = Annotated[str, Meta(pattern=r"\A[!-~]{1,256}\Z")]
_Milliseconds = Annotated[int, Meta(ge=0, lt=_YEAR_9999_MS)]


class _Metadata(Struct, frozen=True):
    uid: _Id
    processed_time: _Milliseconds | None = None


class _FindingInfo(Struct, frozen=True):
    uid: _Id
    title: str = ""
    desc: str = ""
    types: tuple[str, ...] = ()


class _Unmapped(Struct, frozen=True):
    replay: bool = False
    closure_reason: str = ""
    stages: tuple[str, ...] = ()


class Resource(Struct, frozen=True):
    uid: str = ""
    labels: tuple[str, ...] = ()
    data: Any = None


class _Url(Struct, frozen=True):
    url_string: str = ""


class _Evidence(Struct, frozen=True):
    url: _Url | None = None


class Fields(Struct, frozen=True):
    activity_id: int
    severity_id: int
    time: _Milliseconds
    metadata: _Metadata
    finding_info: _FindingInfo
    resources: tuple[Resource, ...] = ()
    evidences: tuple[_Evidence, ...] = ()
    unmapped: _Unmapped = _Unmapped()

    @property
    def is_closure(self) -> bool:
        return self.activity_id == _CLOSE

    @property
    def raised_ms(self) -> int:
        """When this revision was made. `time` is a block's, and a closure may come days later."""
        return self.metadata.processed_time or self.time

    @property
    def gist(self) -> bytes:
        """A revision is notable if this differs from that of the last one sent."""
        # The first evidence is of the gravest lead, and the latest among equals: a new victim.
        gravest = self.evidences[:1] if self.severity_id >= Severity.HIGH else ()
        detectors = sorted(self.finding_info.types)
        parts = self.is_closure, self.severity_id, detectors, self.unmapped.stages, gravest
        return hashlib.blake2b(msgspec.json.encode(parts), digest_size=16).digest()


@dataclass(frozen=True)
class ForwardedAlert:
    document: dict[str, Any]
    """The whole alert, which is what gets sent."""
    fields: Fields

    @classmethod
    def of(cls, document: dict[str, Any]) -> Self:
        return cls(document, msgspec.convert(document, Fields))

    @classmethod
    def decode(cls, body: bytes) -> Self:
        try:
            return cls.of(msgspec.json.decode(body, type=dict[str, Any]))
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise BadMessageError(f"it is not an alert: {short_error(error)}") from error

    @property
    def uid(self) -> str:
        return self.fields.metadata.uid

    @property
    def finding_uid(self) -> str:
        return self.fields.finding_info.uid
