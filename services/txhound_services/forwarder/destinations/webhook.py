"""A webhook: the alert as it is, signed as the Standard Webhooks specification says."""

import base64
import hmac
import time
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

_MIN_KEY_BYTES = 24
_REFUSALS = {
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
}


class Webhook(DestinationFormat):
    takes = frozenset({"secret"})

    def __init__(self, target: Target) -> None:
        self._url = target.url
        try:
            self._key = base64.b64decode(
                (target.secret or "").removeprefix("whsec_"), validate=True
            )
        except ValueError:
            self._key = b""
        if len(self._key) < _MIN_KEY_BYTES:
            raise InputError(
                f"secret should be {_MIN_KEY_BYTES} bytes or more in base64: "
                "`openssl rand -base64 32` makes one"
            )

    def post(self, alerts: Sequence[ForwardedAlert]) -> Post:
        (alert,) = alerts
        body, seconds = msgspec.json.encode(alert.document), int(time.time())
        headers = {
            "Content-Type": "application/json",
            "webhook-id": alert.uid,
            "webhook-timestamp": str(seconds),
            "webhook-signature": self.signature(alert.uid, seconds, body),
        }
        return Post(self._url, headers, body)

    def signature(self, uid: str, seconds: int, body: bytes) -> str:
        digest = hmac.digest(self._key, f"{uid}.{seconds}.".encode() + body, "sha256")
        return f"v1,{base64.b64encode(digest).decode()}"

    def read(self, reply: Reply, alerts: int) -> DeliveryResult:
        return DeliveryResult.of(
            reply, delivered=reply.status // 100 == 2, refused=reply.status in _REFUSALS
        )
