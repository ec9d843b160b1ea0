"""The request that each kind of destination expects, and what its reply means.

To add a kind, subclass `DestinationFormat` and list it in `FORMATS`.
"""

import base64
import hmac
import html
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from http import HTTPStatus
from typing import Any, ClassVar, TypeVar

import httpx
import msgspec

from txhound.alerts.severity import Severity
from txhound.errors import InputError, printable
from txhound.sources.http import Reply
from txhound_services.forwarder import remedies
from txhound_services.forwarder.alert import ForwardedAlert
from txhound_services.kafka.actions import ActionKind
from txhound_services.kafka.alerts import SAFE_LINK, AlertFields, AlertResource


class Fate(Enum):
    """Whether an alert was delivered, was refused for good, or must be sent again."""

    DELIVERED = auto()
    REFUSED = auto()
    """The receiver objects to what was sent, and would object again."""
    GONE = auto()
    """The receiver asks to be sent nothing more. The alert waits for a restart."""
    DEFERRED = auto()
    """Any other failure, including a bad credential or URL. The alert is sent again."""


@dataclass(frozen=True)
class DeliveryResult:
    """The status of one alert or of a whole request, with the cause of any failure."""

    fate: Fate
    cause: str = ""
    remedy: str = ""
    """What the operator should do, if waiting will not help."""

    def __str__(self) -> str:
        return ". ".join(filter(None, [self.cause.removesuffix("."), self.remedy]))

    @classmethod
    def of(
        cls, reply: Reply, *, delivered: bool = False, refused: bool = False, remedy: str = ""
    ) -> "DeliveryResult":
        if delivered:
            return cls(Fate.DELIVERED)
        cause = f"HTTP {reply.status} {reply.body.decode(errors='replace')}".strip()
        fate = Fate.GONE if reply.status == HTTPStatus.GONE else Fate.DEFERRED
        remedy = remedy or remedies.for_status(reply.status)
        return cls(Fate.REFUSED if refused else fate, cause, remedy)


@dataclass(frozen=True)
class DestinationTarget:
    """A destination's URL and credentials, with any `env:` references resolved."""

    url: httpx.URL
    secret: str | None = None
    username: str | None = None
    index: str | None = None


@dataclass(frozen=True)
class HttpPost:
    """A POST request that is ready to send."""

    url: httpx.URL
    headers: dict[str, str]
    body: bytes


class DestinationFormat(ABC):
    """Builds requests and reads replies for one kind of destination, without any I/O.

    The causes that it returns may hold secrets, which the caller removes.
    """

    options: ClassVar[frozenset[str]] = frozenset()
    """Which of the settings `secret`, `username` and `index` it accepts."""
    max_alerts: ClassVar[int] = 1
    """The most alerts in one request."""
    min_interval_seconds: ClassVar[float] = 0

    @abstractmethod
    def __init__(self, target: DestinationTarget) -> None:
        """Check the target. If it is incomplete, raise an InputError that quotes no secret."""

    @abstractmethod
    def build_request(self, alerts: Sequence[ForwardedAlert]) -> HttpPost:
        """Return the request that carries these alerts."""

    @abstractmethod
    def read_reply(self, reply: Reply, count: int) -> DeliveryResult | list[DeliveryResult]:
        """Return one result for the whole request, or one for each of its `count` alerts."""

    def build_probe(self) -> HttpPost | None:
        """Return a request that tries the credential and stores nothing, if the kind has one."""
        return None

    def read_probe(self, reply: Reply) -> DeliveryResult:
        """Return the probe's result. If it passed, the cause is a sentence on what that shows."""
        raise NotImplementedError


_REFUSALS = {HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE}
_Shape = TypeVar("_Shape")


def _parsed(reply: Reply, shape: type[_Shape]) -> _Shape | None:
    try:
        return msgspec.json.decode(reply.body, type=shape)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


_WEBHOOK_MIN_KEY_BYTES = 24
_WEBHOOK_REFUSALS = {*_REFUSALS, HTTPStatus.UNPROCESSABLE_ENTITY}


class Webhook(DestinationFormat):
    """Posts each alert unchanged, signed as the Standard Webhooks specification says."""

    options = frozenset({"secret"})

    def __init__(self, target: DestinationTarget) -> None:
        self._url = target.url
        try:
            self._key = base64.b64decode(
                (target.secret or "").removeprefix("whsec_"), validate=True
            )
        except ValueError:
            self._key = b""
        if len(self._key) < _WEBHOOK_MIN_KEY_BYTES:
            raise InputError(
                f"secret should be {_WEBHOOK_MIN_KEY_BYTES} bytes or more in base64: "
                "`openssl rand -base64 32` makes one"
            )

    def build_request(self, alerts: Sequence[ForwardedAlert]) -> HttpPost:
        (alert,) = alerts
        body, seconds = msgspec.json.encode(alert.document), int(time.time())
        headers = {
            "Content-Type": "application/json",
            "webhook-id": alert.uid,
            "webhook-timestamp": str(seconds),
            "webhook-signature": self.signature(alert.uid, seconds, body),
        }
        return HttpPost(self._url, headers, body)

    def signature(self, uid: str, seconds: int, body: bytes) -> str:
        digest = hmac.digest(self._key, f"{uid}.{seconds}.".encode() + body, "sha256")
        return f"v1,{base64.b64encode(digest).decode()}"

    def read_reply(self, reply: Reply, count: int) -> DeliveryResult:
        return DeliveryResult.of(
            reply, delivered=reply.status // 100 == 2, refused=reply.status in _WEBHOOK_REFUSALS
        )


_SPLUNK_EVENT_PATH = "/services/collector/event"
# 24 and 25 warn that a queue is nearly full, but the events were taken.
_SPLUNK_ACCEPTED_CODES = {0, 24, 25}
_SPLUNK_NO_DATA = 5
# A wrong index (7) or a missing channel (10) is also HTTP 400, but no fault of the event.
_SPLUNK_BAD_EVENT_CODES = {6, 12, 13, 15}


class _SplunkReply(msgspec.Struct):
    code: int


class Splunk(DestinationFormat):
    """Posts alerts as JSON events to Splunk's HTTP Event Collector."""

    options = frozenset({"secret", "index"})
    max_alerts = 100

    def __init__(self, target: DestinationTarget) -> None:
        if not target.secret:
            raise InputError("secret should be the HEC token")
        url = target.url
        self._url = url.copy_with(path=_SPLUNK_EVENT_PATH) if url.path == "/" else url
        self._headers = {
            "Authorization": f"Splunk {target.secret}",
            "Content-Type": "application/json",
        }
        self._labels = {"source": "txhound", "sourcetype": "txhound:ocsf"}
        if target.index:
            self._labels["index"] = target.index

    def build_request(self, alerts: Sequence[ForwardedAlert]) -> HttpPost:
        events = [
            {"time": alert.fields.raised_ms / 1000, **self._labels, "event": alert.document}
            for alert in alerts
        ]
        return HttpPost(self._url, self._headers, msgspec.json.Encoder().encode_lines(events))

    def read_reply(self, reply: Reply, count: int) -> DeliveryResult:
        code = _splunk_code(reply)
        return DeliveryResult.of(
            reply,
            delivered=reply.status == HTTPStatus.OK and code in _SPLUNK_ACCEPTED_CODES,
            refused=reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            or (reply.status == HTTPStatus.BAD_REQUEST and code in _SPLUNK_BAD_EVENT_CODES),
            remedy=remedies.BY_SPLUNK_CODE.get(code, ""),
        )

    def build_probe(self) -> HttpPost:
        return HttpPost(self._url, self._headers, b"")

    def read_probe(self, reply: Reply) -> DeliveryResult:
        code = _splunk_code(reply)
        if code == _SPLUNK_NO_DATA or code in _SPLUNK_ACCEPTED_CODES:
            return DeliveryResult(Fate.DELIVERED, "Splunk accepts the token.")
        return DeliveryResult.of(reply, remedy=remedies.BY_SPLUNK_CODE.get(code, ""))


def _splunk_code(reply: Reply) -> int:
    """Return the code in a collector's reply, or -1 if it has none."""
    parsed = _parsed(reply, _SplunkReply)
    return parsed.code if parsed else -1


_DEFAULT_ELASTIC_INDEX = "txhound-alerts"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _BulkError(msgspec.Struct):
    type: str = ""
    reason: str | None = None


class _BulkResult(msgspec.Struct):
    status: int
    error: _BulkError = msgspec.field(default_factory=_BulkError)
    failure_store: str = ""


class _BulkItem(msgspec.Struct):
    create: _BulkResult


class _BulkReply(msgspec.Struct):
    items: list[_BulkItem]


class _PrivilegesReply(msgspec.Struct):
    has_all_requested: bool


class Elasticsearch(DestinationFormat):
    """Posts a document for each revision to the bulk API. Its id makes a repeat harmless."""

    options = frozenset({"secret", "username", "index"})
    max_alerts = 100

    def __init__(self, target: DestinationTarget) -> None:
        path = target.url.path.rstrip("/").removesuffix("/_bulk")
        self._url = target.url.copy_with(path=f"{path}/_bulk")
        self._probe_url = target.url.copy_with(path=f"{path}/_security/user/_has_privileges")
        self._index = target.index or _DEFAULT_ELASTIC_INDEX
        self._headers = {"Content-Type": "application/x-ndjson"}
        if target.username:
            if not target.secret:
                raise InputError("secret should be the password that goes with username")
            login = base64.b64encode(f"{target.username}:{target.secret}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
        elif target.secret:
            self._headers["Authorization"] = f"ApiKey {target.secret}"

    def build_request(self, alerts: Sequence[ForwardedAlert]) -> HttpPost:
        lines: list[dict[str, Any]] = []
        for alert in alerts:
            time = _EPOCH + timedelta(milliseconds=alert.fields.raised_ms)
            # A data stream takes only `create`, and only documents that have a @timestamp.
            lines.append({"create": {"_index": self._index, "_id": alert.uid}})
            lines.append({**alert.document, "@timestamp": time.isoformat(timespec="milliseconds")})
        return HttpPost(self._url, self._headers, msgspec.json.Encoder().encode_lines(lines))

    def read_reply(self, reply: Reply, count: int) -> DeliveryResult | list[DeliveryResult]:
        bulk = _parsed(reply, _BulkReply)
        if reply.status == HTTPStatus.OK and bulk and len(bulk.items) == count:
            return [_bulk_item_result(item.create) for item in bulk.items]
        return DeliveryResult.of(reply, refused=reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE)

    def build_probe(self) -> HttpPost:
        question = {"index": [{"names": [self._index], "privileges": ["create_doc"]}]}
        headers = self._headers | {"Content-Type": "application/json"}
        return HttpPost(self._probe_url, headers, msgspec.json.encode(question))

    def read_probe(self, reply: Reply) -> DeliveryResult:
        if reply.status == HTTPStatus.BAD_REQUEST and b"no handler found for uri" in reply.body:
            return DeliveryResult(Fate.DELIVERED, "The cluster answers, and has no security API.")
        privileges = _parsed(reply, _PrivilegesReply)
        if privileges is None:
            return DeliveryResult.of(reply)
        if privileges.has_all_requested:
            return DeliveryResult(Fate.DELIVERED, f"Elasticsearch lets it write to {self._index}.")
        cause = f"it may not write to {self._index}"
        return DeliveryResult(Fate.DEFERRED, cause, remedies.ELASTIC_PRIVILEGES)


def _bulk_item_result(result: _BulkResult) -> DeliveryResult:
    # A data stream answers 201 for a document that it has only put aside, where no search looks.
    if result.failure_store == "used":
        return DeliveryResult(Fate.REFUSED, "it went to the failure store", remedies.FAILURE_STORE)
    is_repeat = result.error.type == "version_conflict_engine_exception"
    if result.status // 100 == 2 or is_repeat:
        return DeliveryResult(Fate.DELIVERED)
    cause = f"status {result.status} {result.error.type}: {result.error.reason}"
    remedy = remedies.BY_ELASTIC_ERROR.get(result.error.type, "")
    is_refused = result.status in _REFUSALS and not remedy
    return DeliveryResult(Fate.REFUSED if is_refused else Fate.DEFERRED, cause, remedy)


_SLACK_HEADER_CHARACTERS = 150
_SLACK_TEXT_CHARACTERS = 3000
_SLACK_MAX_ADDRESSES = 7
_SLACK_LINK_CHARACTERS = 12
_SAFE_WORD = re.compile(r"[A-Za-z0-9-]{1,66}")


class Slack(DestinationFormat):
    """Posts one message for each alert to a Slack incoming webhook.

    An attacker chooses token names, so an alert's text goes only into plain-text fields. Markup is
    built only from addresses, roles and links that match a strict pattern.
    """

    min_interval_seconds = 1

    def __init__(self, target: DestinationTarget) -> None:
        self._url = target.url

    def build_request(self, alerts: Sequence[ForwardedAlert]) -> HttpPost:
        (alert,) = alerts
        body = msgspec.json.encode(_slack_message(alert.fields))
        return HttpPost(self._url, {"Content-Type": "application/json"}, body)

    def read_reply(self, reply: Reply, count: int) -> DeliveryResult:
        word = reply.body.strip()
        remedy = remedies.BY_SLACK_ERROR.get(word, "")
        return DeliveryResult.of(
            reply,
            delivered=reply.status == HTTPStatus.OK and word == b"ok",
            refused=reply.status in _REFUSALS and not remedy,
            remedy=remedy,
        )


def _slack_message(alert: AlertFields) -> dict[str, Any]:
    finding = alert.finding_info
    headline = alert.headline
    blocks: list[dict[str, Any]] = [
        {"type": "header", "text": _slack_plain_text(headline, _SLACK_HEADER_CHARACTERS)}
    ]
    if finding.desc.strip():
        blocks.append({"type": "section", "text": _slack_plain_text(finding.desc)})
    console = [f"<{url}|Open it in the console>" for url in filter(None, [alert.console_link])]
    if links := "\n".join([*_slack_addresses(alert.resources), *_slack_evidence(alert), *console]):
        text = {"type": "mrkdwn", "text": links, "verbatim": True}
        blocks.append({"type": "section", "text": text})
    if advice := alert.remediation.desc.strip():
        blocks.append({"type": "section", "text": _slack_plain_text(f"What to do: {advice}")})
    footer = " · ".join([*finding.types, alert.metadata.uid])
    blocks.append({"type": "context", "elements": [_slack_plain_text(footer)]})
    return {
        "text": _slack_escaped(headline, _SLACK_TEXT_CHARACTERS),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": blocks,
    }


def _slack_addresses(resources: Sequence[AlertResource]) -> list[str]:
    shown = [resource for resource in resources if _SAFE_WORD.fullmatch(resource.uid)][
        :_SLACK_MAX_ADDRESSES
    ]
    lines = []
    for resource in shown:
        roles = ", ".join(role for role in resource.labels if _SAFE_WORD.fullmatch(role))[:40]
        url = str(resource.data.get("explorer_url")) if isinstance(resource.data, dict) else ""
        address = f"<{url}|{resource.uid}>" if SAFE_LINK.fullmatch(url) else resource.uid
        lines.append(f"{roles or 'address'}: {address}")
    if left_out := len(resources) - len(shown):
        lines.append(f"and {left_out} more")
    return lines


def _slack_evidence(alert: AlertFields) -> list[str]:
    # Each link ends in a transaction's hash or a block's number.
    links = [f"<{url}|{url.rpartition('/')[2][:_SLACK_LINK_CHARACTERS]}>" for url in alert.links]
    return [f"evidence: {', '.join(links)}"] if links else []


def _slack_plain_text(text: str, max_characters: int = _SLACK_TEXT_CHARACTERS) -> dict[str, Any]:
    return {"type": "plain_text", "text": _slack_escaped(text, max_characters), "emoji": False}


def _slack_escaped(text: str, max_characters: int) -> str:
    escaped = html.escape(printable(text), quote=False)
    if len(escaped) <= max_characters:
        return escaped
    return re.sub(r"&\w*\Z", "", escaped[: max_characters - 1]) + "…"


_PAGERDUTY_SEVERITIES = {
    Severity.CRITICAL.value: "critical",
    Severity.HIGH.value: "error",
    Severity.MEDIUM.value: "warning",
}
_PAGERDUTY_SUMMARY_CHARACTERS, _PAGERDUTY_KEY_CHARACTERS = 1024, 255
_PAGERDUTY_DETAIL_CHARACTERS, _PAGERDUTY_MAX_ADDRESSES = 10_000, 20
PAGERDUTY_ACTIONS = frozenset({ActionKind.ACKNOWLEDGE, ActionKind.RESOLVE})
"""The Events API has these two, under the same names, and no notes or assignments."""


class PagerDuty(DestinationFormat):
    """Posts to the Events API v2. A finding is one alert there, which its closure resolves."""

    options = frozenset({"secret"})
    # An integration key may take 120 events a minute.
    min_interval_seconds = 0.5

    def __init__(self, target: DestinationTarget) -> None:
        if not target.secret:
            raise InputError("secret should be the integration key of an Events API v2 integration")
        self._url, self._key = target.url, target.secret

    def build_request(self, alerts: Sequence[ForwardedAlert]) -> HttpPost:
        (alert,) = alerts
        facts = alert.fields.unmapped
        if facts.action or alert.fields.is_closure:
            content = {"event_action": facts.action or "resolve"}
        else:
            content = _trigger(alert.fields)
        key = (facts.finding_uid or alert.finding_uid)[:_PAGERDUTY_KEY_CHARACTERS]
        event = {"routing_key": self._key, "dedup_key": key, **content}
        return HttpPost(self._url, {"Content-Type": "application/json"}, msgspec.json.encode(event))

    def read_reply(self, reply: Reply, count: int) -> DeliveryResult:
        return DeliveryResult.of(
            reply, delivered=reply.status == HTTPStatus.ACCEPTED, refused=reply.status in _REFUSALS
        )


def _trigger(alert: AlertFields) -> dict[str, Any]:
    finding, facts = alert.finding_info, alert.unmapped
    addresses = [
        printable(f"{', '.join(it.labels)}: {it.uid} {it.name}".strip())[:200]
        for it in alert.resources[:_PAGERDUTY_MAX_ADDRESSES]
    ]
    return {
        "event_action": "trigger",
        "client": "txhound",
        **({"client_url": alert.console_link} if alert.console_link else {}),
        "payload": {
            "summary": printable(alert.headline)[:_PAGERDUTY_SUMMARY_CHARACTERS],
            "severity": _PAGERDUTY_SEVERITIES.get(alert.severity_id, "info"),
            "source": facts.chain or "txhound",
            "timestamp": (_EPOCH + timedelta(milliseconds=alert.raised_ms)).isoformat(),
            "group": ", ".join(facts.watched_groups)[:_PAGERDUTY_KEY_CHARACTERS],
            "class": ", ".join(finding.types)[:_PAGERDUTY_KEY_CHARACTERS],
            "custom_details": {
                "what_happened": printable(finding.desc)[:_PAGERDUTY_DETAIL_CHARACTERS],
                "what_to_do": printable(alert.remediation.desc)[:_PAGERDUTY_DETAIL_CHARACTERS],
                "value_usd": facts.value_usd,
                "addresses": addresses,
                "alert": alert.metadata.uid,
            },
        },
        "links": [{"href": url, "text": url} for url in alert.links],
    }


FORMATS: dict[str, type[DestinationFormat]] = {
    "webhook": Webhook,
    "slack": Slack,
    "pagerduty": PagerDuty,
    "splunk": Splunk,
    "elasticsearch": Elasticsearch,
}
