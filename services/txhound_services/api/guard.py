"""Middleware that refuses cross-site, unknown, too frequent and too large requests."""

import math
import time
from http import HTTPStatus

import structlog
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from txhound.errors import InputError
from txhound_services.api.tokens import Caller, Tokens
from txhound_services.kafka import metrics

MAX_BODY_BYTES = 1_000_000
PUBLIC_PATHS = {"/", "/console.js", "/console.css", "/openapi.json"}
"""The paths that need no token. They hold no data, and the page must load to ask for one."""

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]

log = structlog.get_logger()


class RateLimit:
    """Lets each caller make so many calls a second, and save up one second's worth."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._allowances: dict[Caller, tuple[float, float]] = {}

    def charge(self, caller: Caller) -> None:
        """Count a call, or raise 429."""
        now, most = time.monotonic(), max(self._per_second, 1)
        left, then = self._allowances.get(caller, (most, now))
        left = min(left + (now - then) * self._per_second, most)
        if left < 1:
            wait = {"Retry-After": str(math.ceil((1 - left) / self._per_second))}
            cause = f"this token has passed the limit of {self._per_second:g} calls a second"
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, cause, wait)
        self._allowances[caller] = left - 1, now

    def add_debt(self, caller: Caller, calls: int) -> None:
        """Count the further items of a batch that was let in. Later calls wait them out."""
        left, then = self._allowances[caller]
        self._allowances[caller] = left - calls, then


class Guard:
    """ASGI middleware. A request that passes has its `Caller` in `state`."""

    def __init__(self, app: ASGIApp, tokens: Tokens, rate_limit: RateLimit) -> None:
        self._app, self._tokens, self._rate_limit = app, tokens, rate_limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, received = time.perf_counter(), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                metrics.API_CALLS.labels(message["status"]).inc()
                metrics.API_SECONDS.observe(time.perf_counter() - began)
            await send(message)

        try:
            if scope["path"] not in PUBLIC_PATHS:
                scope.setdefault("state", {})["caller"] = self._admit(Headers(scope=scope))
        except HTTPException as refusal:
            reply = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await reply(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive_within_limit, send_with_headers)

    def _admit(self, headers: Headers) -> Caller:
        if _is_cross_site(headers):
            raise HTTPException(HTTPStatus.FORBIDDEN, "requests from other sites are refused")
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        try:
            caller = self._tokens.caller_with(secret.strip().encode("latin-1"))
        except (InputError, OSError) as error:
            log.error("the tokens cannot be read", cause=str(error))
            cause = "the file of tokens cannot be read: see the log"
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, cause) from error
        if caller is None or scheme.lower() != "bearer":
            cause = "send a valid token as `Authorization: Bearer TOKEN`: see `txhound tokens add`"
            raise HTTPException(HTTPStatus.UNAUTHORIZED, cause, {"WWW-Authenticate": "Bearer"})
        self._rate_limit.charge(caller)
        _check_size(int(headers.get("content-length", 0)))
        return caller


def _check_size(body_bytes: int) -> None:
    if body_bytes > MAX_BODY_BYTES:
        cause = f"the body is over the limit of {MAX_BODY_BYTES:,} bytes"
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)


def _is_cross_site(headers: Headers) -> bool:
    """Go by what a browser says of a request. Other clients send neither header."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
