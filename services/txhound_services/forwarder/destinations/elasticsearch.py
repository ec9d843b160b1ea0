"""Elasticsearch's bulk API: a document for each revision, whose id makes a repeat harmless."""

import base64
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any

import msgspec

from txhound.errors import InputError
from txhound.sources.http import Reply
from txhound_services.forwarder.alert import ForwardedAlert
from txhound_services.forwarder.destinations.dialect import (
    DeliveryResult,
    DestinationFormat,
    Fate,
    Post,
    Target,
)

_USUAL_INDEX = "txhound-alerts"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _Error(msgspec.Struct):
    type: str = ""
    reason: str | None = None


class _Result(msgspec.Struct):
    status: int
    error: _Error = msgspec.field(default_factory=_Error)


class _Item(msgspec.Struct):
    create: _Result


class _Answer(msgspec.Struct):
    items: list[_Item]


class Elasticsearch(DestinationFormat):
    takes = frozenset({"secret", "username", "index"})
    most_alerts = 100

    def __init__(self, target: Target) -> None:
        path = target.url.path.rstrip("/").removesuffix("/_bulk")
        self._url = target.url.copy_with(path=f"{path}/_bulk")
        self._index = target.index or _USUAL_INDEX
        self._headers = {"Content-Type": "application/x-ndjson"}
        if target.username:
            if not target.secret:
                raise InputError("secret should be the password that goes with username")
            login = base64.b64encode(f"{target.username}:{target.secret}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
        elif target.secret:
            self._headers["Authorization"] = f"ApiKey {target.secret}"

    def post(self, alerts: Sequence[ForwardedAlert]) -> Post:
        lines: list[dict[str, Any]] = []
        for alert in alerts:
            time = _EPOCH + timedelta(milliseconds=alert.fields.raised_ms)
            # A data stream takes only `create`, and only documents that have a @timestamp.
            lines.append({"create": {"_index": self._index, "_id": alert.uid}})
            lines.append({**alert.document, "@timestamp": time.isoformat(timespec="milliseconds")})
        return Post(self._url, self._headers, msgspec.json.Encoder().encode_lines(lines))

    def read(self, reply: Reply, alerts: int) -> DeliveryResult | list[DeliveryResult]:
        try:
            items = msgspec.json.decode(reply.body, type=_Answer).items
        except (ValueError, msgspec.DecodeError, RecursionError):
            items = []
        if reply.status == HTTPStatus.OK and len(items) == alerts:
            return [_outcome(item.create) for item in items]
        too_large = reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        return DeliveryResult.of(reply, delivered=False, refused=too_large)


def _outcome(result: _Result) -> DeliveryResult:
    is_repeat = result.error.type == "version_conflict_engine_exception"
    if result.status // 100 == 2 or is_repeat:
        return DeliveryResult(Fate.DELIVERED)
    fate = Fate.REFUSED if result.status == HTTPStatus.BAD_REQUEST else Fate.DEFERRED
    return DeliveryResult(
        fate, f"status {result.status} {result.error.type}: {result.error.reason}"
    )
