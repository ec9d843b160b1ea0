"""The alerts that the forwarder sends: those from the topic, and a few of its own.

Its own (a test, a heartbeat, a refusal) are OCSF findings too, so every receiver accepts them.
"""

import hashlib
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from txhound.alerts.ocsf import FORMAT_VERSION, envelope
from txhound.alerts.severity import Severity
from txhound.chain.clock import now_ms
from txhound.errors import short_error
from txhound_services.kafka.messages import BadMessageError, Natural

_UPDATE, _CLOSE = 2, 3
SAFE_LINK = re.compile(r"https://[A-Za-z0-9./-]{1,150}")
_SEVERITIES = {severity.value: severity.name.title() for severity in Severity}
_MAX_IDS_SHOWN, _MAX_LINKS = 10, 5
_YEAR_9999_MS = 253_370_764_800_000

_ADVICE = {
    "forwarder-test": "If this reached the right people, close it.",
    "forwarder-heartbeat": "Nothing, unless these stop coming.",
    "forwarder-refusal": "Read the refused alerts with `txhound dead-letters`.",
}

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
    revision: Natural = 0
    replay: bool = False
    closure_reason: str = ""
    stages: tuple[str, ...] = ()
    chain: str = ""
    value_usd: float = 0
    watched_groups: tuple[str, ...] = ()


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


class AlertFields(Struct, frozen=True):
    """The few fields of an OCSF finding that the forwarder reads."""

    activity_id: int
    severity_id: int
    time: _Milliseconds
    metadata: _Metadata
    finding_info: _FindingInfo
    resources: tuple[AlertResource, ...] = ()
    evidences: tuple[_EvidenceLink, ...] = ()
    remediation: _Remediation = _Remediation()
    unmapped: _Unmapped = _Unmapped()

    @property
    def headline(self) -> str:
        """Return the title, after the severity or the closure."""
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
        top_evidence = self.evidences[:1] if self.severity_id >= Severity.HIGH else ()
        detectors = sorted(self.finding_info.types)
        parts = self.is_closure, self.severity_id, detectors, self.unmapped.stages, top_evidence
        return hashlib.blake2b(msgspec.json.encode(parts), digest_size=16).digest()


@dataclass(frozen=True)
class ForwardedAlert:
    """An OCSF finding, with the fields that the forwarder reads already validated."""

    document: dict[str, Any]
    """The whole alert, which is sent unchanged."""
    fields: AlertFields

    @classmethod
    def of(cls, document: dict[str, Any]) -> Self:
        return cls(document, msgspec.convert(document, AlertFields))

    @classmethod
    def decode(cls, body: bytes) -> Self:
        """Parse a message of the alerts topic, or raise BadMessageError."""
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


def trial_alert(stream: str, severity: Severity) -> ForwardedAlert:
    """Return the alert that `txhound send-test` sends."""
    title = f"Test alert from the txhound stream {stream}"
    return _own_alert("forwarder-test", str(uuid.uuid4()), title, "Nothing was detected.", severity)


def heartbeat_alert(stream: str, due_ms: int) -> ForwardedAlert:
    """Return an alert that says the forwarder is running. Its id is the same for one period."""
    title = f"The forwarder of the txhound stream {stream} is running"
    return _own_alert("forwarder-heartbeat", f"{stream}:{due_ms}", title, "This is its heartbeat.")


def refusal_alert(stream: str, alerts: Sequence[ForwardedAlert]) -> ForwardedAlert:
    """Return an alert that lists refused alerts, by id only, so that it is not refused too."""
    title = f"Alerts from the txhound stream {stream} were refused here: {len(alerts)}"
    uids = [alert.uid for alert in alerts]
    shown = ", ".join(uids[:_MAX_IDS_SHOWN]) + (" and more" if uids[_MAX_IDS_SHOWN:] else "")
    text = f"They are kept in the stream's dead letters: {shown}."
    return _own_alert("forwarder-refusal", " ".join([stream, *uids]), title, text)


def _own_alert(
    kind: str, subject: str, title: str, text: str, severity: Severity = Severity.INFORMATIONAL
) -> ForwardedAlert:
    uid, time_ms = str(uuid.uuid5(uuid.NAMESPACE_URL, f"txhound:{kind}:{subject}")), now_ms()
    return ForwardedAlert.of(
        {
            **envelope(uid, 1, severity, time_ms),
            "is_alert": kind == "forwarder-test",
            "time": time_ms,
            "message": f"{title}. {text}",
            "finding_info": {"uid": uid, "title": title, "desc": text, "types": [kind]},
            "remediation": {"desc": _ADVICE[kind]},
            "resources": [],
            "evidences": [],
            "unmapped": {"format_version": FORMAT_VERSION, "revision": 1, "replay": False},
        }
    )
