"""The fields of an alert that its readers use: the forwarder, and the API's store."""

import hashlib
import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from txhound.alerts.severity import Severity
from txhound_services.kafka.messages import Natural

SAFE_LINK = re.compile(r"https://[A-Za-z0-9./-]{1,150}")
_CONSOLE_LINK = re.compile(r"https?://[A-Za-z0-9.:/_\[\]-]{1,101}#/findings/[A-Za-z0-9%-]{1,100}")
_UPDATE, _CLOSE = 2, 3
_SEVERITIES = {severity.value: severity.name.title() for severity in Severity}
_MAX_LINKS = 5
_YEAR_9999_MS = 253_370_764_800_000

# An id goes into an HTTP header.
AlertId = Annotated[str, Meta(pattern=r"\A[!-~]{1,256}\Z")]
Milliseconds = Annotated[int, Meta(ge=0, lt=_YEAR_9999_MS)]


class _Metadata(Struct, frozen=True):
    uid: AlertId
    processed_time: Milliseconds | None = None


class _FindingInfo(Struct, frozen=True):
    uid: AlertId
    title: str = ""
    desc: str = ""
    types: tuple[str, ...] = ()
    src_url: str = ""


class _Unmapped(Struct, frozen=True):
    revision: Natural = 0
    replay: bool = False
    closure_reason: str = ""
    stages: tuple[str, ...] = ()
    chain: str = ""
    value_usd: float = 0
    watched_groups: tuple[str, ...] = ()
    omitted: int = 0
    merged_into: str = ""
    action: str = ""
    """In the forwarder's own alert about an analyst's action, its kind."""
    finding_uid: str = ""
    """The finding that such an action was on."""


class _Remediation(Struct, frozen=True):
    desc: str = ""


class AlertResource(Struct, frozen=True):
    """An address that an alert names, with its roles in `labels`."""

    uid: str = ""
    name: str = ""
    labels: tuple[str, ...] = ()
    data: Any = None


class _Url(Struct, frozen=True):
    url_string: str = ""


class _EvidenceLink(Struct, frozen=True):
    url: _Url | None = None
    data: Any = None


class AlertFields(Struct, frozen=True):
    """The few fields of an OCSF finding that txhound reads back."""

    activity_id: int
    severity_id: int
    time: Milliseconds
    metadata: _Metadata
    finding_info: _FindingInfo
    resources: tuple[AlertResource, ...] = ()
    evidences: tuple[_EvidenceLink, ...] = ()
    remediation: _Remediation = _Remediation()
    unmapped: _Unmapped = _Unmapped()

    @property
    def headline(self) -> str:
        """Return the title, after the severity or the closure."""
        if self.unmapped.action:
            return self.finding_info.title
        status = _SEVERITIES.get(self.severity_id, f"Severity {self.severity_id}")
        if self.is_closure:
            reason = self.unmapped.closure_reason
            status = f"Closed ({reason})" if reason else "Closed"
        elif self.is_update:
            status = f"Updated, {status}"
        return f"{'[Replay] ' * self.unmapped.replay}{status}: {self.finding_info.title}"

    @property
    def links(self) -> list[str]:
        """Return the first few links to evidence, leaving out any that could hold markup."""
        urls = dict.fromkeys(item.url.url_string for item in self.evidences if item.url)
        return [url for url in urls if SAFE_LINK.fullmatch(url)][:_MAX_LINKS]

    @property
    def console_link(self) -> str | None:
        """Return the link to the finding in the console, unless it could hold markup."""
        url = self.finding_info.src_url
        return url if _CONSOLE_LINK.fullmatch(url) else None

    @property
    def is_closure(self) -> bool:
        return self.activity_id == _CLOSE

    @property
    def is_update(self) -> bool:
        return self.activity_id == _UPDATE

    @property
    def raised_ms(self) -> int:
        """Return when this revision was made, which may be days after its block's `time`."""
        return self.metadata.processed_time or self.time

    @property
    def digest(self) -> bytes:
        """Return a hash of the fields whose change makes a revision notable. It is stored."""
        # The first evidence is of the latest most severe signal, so a new victim changes it.
        is_severe = self.severity_id >= Severity.HIGH
        top_evidence = [{"url": item.url} for item in self.evidences[:1] if is_severe]
        detectors = sorted(self.finding_info.types)
        parts = self.is_closure, self.severity_id, detectors, self.unmapped.stages, top_evidence
        return hashlib.blake2b(msgspec.json.encode(parts), digest_size=16).digest()
