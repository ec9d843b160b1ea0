"""A Slack incoming webhook: one message for each alert.

Token names reach an alert's text, so that goes only into plain-text fields. Markup is built from
nothing but addresses, roles and links that match a strict pattern.
"""

import html
import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import msgspec

from txhound.alerts.severity import Severity
from txhound.errors import printable
from txhound.sources.http import Reply
from txhound_services.forwarder.alert import Fields, ForwardedAlert, Resource
from txhound_services.forwarder.destinations.dialect import (
    DeliveryResult,
    DestinationFormat,
    Post,
    Target,
)

_HEADER_CHARACTERS = 150
_TEXT_CHARACTERS = 3000
_MAX_RESOURCES = 8
_MAX_EVIDENCES = 5
_UPDATE = 2
_LINK = re.compile(r"https://[A-Za-z0-9./-]{1,150}")
_WORD = re.compile(r"[A-Za-z0-9-]{1,66}")
_SEVERITIES = {severity.value: severity.name.title() for severity in Severity}
_REFUSALS = {HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE}


class Slack(DestinationFormat):
    gap_seconds = 1

    def __init__(self, target: Target) -> None:
        self._url = target.url

    def post(self, alerts: Sequence[ForwardedAlert]) -> Post:
        (alert,) = alerts
        body = msgspec.json.encode(_message(alert.fields))
        return Post(self._url, {"Content-Type": "application/json"}, body)

    def read(self, reply: Reply, alerts: int) -> DeliveryResult:
        delivered = reply.status == HTTPStatus.OK and reply.body.strip() == b"ok"
        return DeliveryResult.of(reply, delivered=delivered, refused=reply.status in _REFUSALS)


def _message(alert: Fields) -> dict[str, Any]:
    finding = alert.finding_info
    headline = f"{_standing(alert)}: {finding.title}"
    blocks: list[dict[str, Any]] = [
        {"type": "header", "text": _plain(headline, _HEADER_CHARACTERS)}
    ]
    if finding.desc.strip():
        blocks.append({"type": "section", "text": _plain(finding.desc)})
    if links := "\n".join([*_parties(alert.resources), *_evidence(alert)]):
        text = {"type": "mrkdwn", "text": links, "verbatim": True}
        blocks.append({"type": "section", "text": text})
    footer = " · ".join([*finding.types, alert.metadata.uid])
    blocks.append({"type": "context", "elements": [_plain(footer)]})
    return {
        "text": _escaped(headline, _TEXT_CHARACTERS),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": blocks,
    }


def _standing(alert: Fields) -> str:
    standing = _SEVERITIES.get(alert.severity_id, f"Severity {alert.severity_id}")
    if alert.is_closure:
        reason = alert.unmapped.closure_reason
        standing = f"Closed ({reason})" if reason else "Closed"
    elif alert.activity_id == _UPDATE:
        standing = f"Updated, {standing}"
    return f"[Replay] {standing}" if alert.unmapped.replay else standing


def _parties(resources: Sequence[Resource]) -> list[str]:
    shown = [party for party in resources if _WORD.fullmatch(party.uid)][:_MAX_RESOURCES]
    lines = []
    for party in shown:
        roles = ", ".join(role for role in party.labels if _WORD.fullmatch(role))[:40]
        url = str(party.data.get("explorer_url")) if isinstance(party.data, dict) else ""
        address = f"<{url}|{party.uid}>" if _LINK.fullmatch(url) else party.uid
        lines.append(f"{roles or 'address'}: {address}")
    if left_out := len(resources) - len(shown):
        lines.append(f"and {left_out} more")
    return lines


def _evidence(alert: Fields) -> list[str]:
    urls = dict.fromkeys(item.url.url_string for item in alert.evidences if item.url)
    shown = [url for url in urls if _LINK.fullmatch(url)][:_MAX_EVIDENCES]
    links = [f"<{url}|{number}>" for number, url in enumerate(shown, 1)]
    return [f"evidence: {', '.join(links)}"] if links else []


def _plain(text: str, most_characters: int = _TEXT_CHARACTERS) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text, most_characters), "emoji": False}


def _escaped(text: str, most_characters: int) -> str:
    escaped = html.escape(printable(text), quote=False)
    if len(escaped) <= most_characters:
        return escaped
    return re.sub(r"&\w*\Z", "", escaped[: most_characters - 1]) + "…"
