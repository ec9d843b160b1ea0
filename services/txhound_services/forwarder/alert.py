"""The alerts that the forwarder sends: those from the topic, and a few of its own.

Its own (a test, a heartbeat, a refusal, an analyst's action) are OCSF findings too, so every
receiver accepts them.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from txhound.alerts.ocsf import FORMAT_VERSION, envelope, finding_url
from txhound.alerts.severity import Severity
from txhound.chain.clock import now_ms
from txhound.errors import printable, short_error
from txhound_services.kafka.actions import Action
from txhound_services.kafka.alerts import AlertFields
from txhound_services.kafka.messages import BadMessageError

_MAX_IDS_SHOWN = 10

_ADVICE = {
    "forwarder-test": "If this reached the right people, close it.",
    "forwarder-heartbeat": "Nothing, unless these stop coming.",
    "forwarder-refusal": "Read the refused alerts with `txhound dead-letters`.",
    "analyst-action": "",
}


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


def action_alert(action: Action, console: str) -> ForwardedAlert:
    """Return the alert that tells of an action. It has an id of its own, and pages nobody."""
    finding, author = action.finding, printable(action.author)
    title = printable(f"{action.author} {action.in_words()}: {finding.title}")
    alert = _own_alert("analyst-action", action.id, title, printable(action.note)).document
    alert["time"] = alert["metadata"]["processed_time"] = action.at_ms
    alert["finding_info"]["src_url"] = finding_url(console, finding.uid)
    alert["unmapped"] |= {
        "action": action.kind.value,
        "finding_uid": finding.uid,
        "author": author,
        "assignee": printable(action.assignee),
        "verdict": "" if action.verdict is None else str(action.verdict).lower(),
        "chain": finding.chain,
        "replay": finding.replay,
    }
    return ForwardedAlert.of(alert)


def _own_alert(
    kind: str, subject: str, title: str, text: str, severity: Severity = Severity.INFORMATIONAL
) -> ForwardedAlert:
    uid, time_ms = str(uuid.uuid5(uuid.NAMESPACE_URL, f"txhound:{kind}:{subject}")), now_ms()
    return ForwardedAlert.of(
        {
            **envelope(uid, 1, severity, time_ms),
            "is_alert": kind == "forwarder-test",
            "time": time_ms,
            "message": f"{title}. {text}".strip(),
            "finding_info": {"uid": uid, "title": title, "desc": text, "types": [kind]},
            "remediation": {"desc": _ADVICE[kind]},
            "resources": [],
            "evidences": [],
            "unmapped": {"format_version": FORMAT_VERSION, "revision": 1, "replay": False},
        }
    )
