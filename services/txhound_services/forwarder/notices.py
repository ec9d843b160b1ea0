"""What the forwarder says for itself. Each is an OCSF finding, so every receiver can take it."""

import uuid
from collections.abc import Sequence

from txhound.alerts.ocsf import FORMAT_VERSION, envelope, now_ms
from txhound.alerts.severity import Severity
from txhound_services.forwarder.alert import ForwardedAlert

_MAX_IDS_SHOWN = 10


def trial(stream: str, severity: Severity) -> ForwardedAlert:
    title = f"Test alert from the txhound stream {stream}"
    return _notice("forwarder-test", str(uuid.uuid4()), title, "Nothing was detected.", severity)


def heartbeat(stream: str, due_ms: int) -> ForwardedAlert:
    title = f"The forwarder of the txhound stream {stream} is running"
    return _notice("forwarder-heartbeat", f"{stream}:{due_ms}", title, "This is its heartbeat.")


def refusal(stream: str, alerts: Sequence[ForwardedAlert]) -> ForwardedAlert:
    """It quotes nothing of the alerts but their ids, or it might be refused for the same cause."""
    title = f"Alerts from the txhound stream {stream} were refused here: {len(alerts)}"
    uids = [alert.uid for alert in alerts]
    shown = ", ".join(uids[:_MAX_IDS_SHOWN]) + (" and more" if uids[_MAX_IDS_SHOWN:] else "")
    text = f"They are kept in the stream's dead letters: {shown}."
    return _notice("forwarder-refusal", " ".join([stream, *uids]), title, text)


def _notice(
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
            "resources": [],
            "evidences": [],
            "unmapped": {"format_version": FORMAT_VERSION, "revision": 1, "replay": False},
        }
    )
