"""Splunk's HTTP Event Collector: alerts as JSON events, several to a request."""

from collections.abc import Sequence
from http import HTTPStatus

import msgspec

from txhound.errors import InputError
from txhound.sources.http import Reply
from txhound_services.forwarder.alert import ForwardedAlert
from txhound_services.forwarder.destinations.dialect import (
    DeliveryResult,
    DestinationFormat,
    Post,
    Target,
)

_EVENT_PATH = "/services/collector/event"
_SUCCESS = 0
# A wrong index (7) or a missing channel (10) is also HTTP 400, but no fault of the event.
_BAD_EVENT_CODES = {6, 12, 13, 15}


class _Answer(msgspec.Struct):
    code: int


class Splunk(DestinationFormat):
    takes = frozenset({"secret", "index"})
    most_alerts = 100

    def __init__(self, target: Target) -> None:
        if not target.secret:
            raise InputError("secret should be the HEC token")
        url = target.url
        self._url = url.copy_with(path=_EVENT_PATH) if url.path == "/" else url
        self._headers = {
            "Authorization": f"Splunk {target.secret}",
            "Content-Type": "application/json",
        }
        self._labels = {"source": "txhound", "sourcetype": "txhound:ocsf"}
        if target.index:
            self._labels["index"] = target.index

    def post(self, alerts: Sequence[ForwardedAlert]) -> Post:
        events = [
            {"time": alert.fields.raised_ms / 1000, **self._labels, "event": alert.document}
            for alert in alerts
        ]
        return Post(self._url, self._headers, msgspec.json.Encoder().encode_lines(events))

    def read(self, reply: Reply, alerts: int) -> DeliveryResult:
        try:
            code = msgspec.json.decode(reply.body, type=_Answer).code
        except (ValueError, msgspec.DecodeError, RecursionError):
            code = None
        return DeliveryResult.of(
            reply,
            delivered=reply.status == HTTPStatus.OK and code == _SUCCESS,
            refused=reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            or (reply.status == HTTPStatus.BAD_REQUEST and code in _BAD_EVENT_CODES),
        )
