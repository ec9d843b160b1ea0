"""One destination's HTTP side: a single try at a request. No secret leaves this module."""

import os
import re
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx
from pydantic import SecretStr

from txhound import __version__
from txhound.errors import InputError, without_secrets
from txhound.settings import DestinationSettings, Settings
from txhound.sources import http
from txhound_services.forwarder.alert import ForwardedAlert
from txhound_services.forwarder.destinations import DIALECTS
from txhound_services.forwarder.destinations.dialect import DeliveryResult, Fate, Target

_MAX_REPLY_BYTES = 4_000_000
_LONGEST_RETRY_AFTER_SECONDS = 900
_SHORTEST_KEY = 6


class DestinationClient:
    def __init__(self, name: str, settings: DestinationSettings) -> None:
        """Raises InputError for settings that cannot work."""
        self.name, self.settings = name, settings
        try:
            self._target = _target(settings)
            self._dialect = DIALECTS[settings.kind](self._target)
            trust = _trust(settings.ca_file)
        except InputError as error:
            raise InputError(f"destinations.{name}: {error}") from None
        self.most_alerts = self._dialect.most_alerts
        self._client = httpx.Client(
            timeout=settings.timeout_seconds,
            headers={"User-Agent": f"txhound/{__version__}"},
            verify=trust,
            event_hooks={"response": [self._note_retry_after]},
        )
        self._free_at = self._asked_until = time.monotonic()

    @property
    def retry_after_seconds(self) -> float:
        """What is left of the pause that the receiver last asked for."""
        return max(self._asked_until - time.monotonic(), 0)

    def send(self, alerts: Sequence[ForwardedAlert]) -> DeliveryResult | list[DeliveryResult]:
        """Raises nothing. Gives one outcome for the whole request, or one for each alert."""
        time.sleep(max(self._free_at - time.monotonic(), 0))
        post = self._dialect.post(alerts)
        request = self._client.build_request(
            "POST", post.url, headers=post.headers, content=post.body
        )
        try:
            reply = http.exchange(self._client, request, max_bytes=_MAX_REPLY_BYTES)
        except InputError as error:
            return self._discreet(DeliveryResult(Fate.DEFERRED, str(error)), request)
        finally:
            self._free_at = time.monotonic() + self._dialect.gap_seconds
        answer = self._dialect.read(reply, len(alerts))
        if isinstance(answer, DeliveryResult):
            return self._discreet(answer, request)
        return [self._discreet(outcome, request) for outcome in answer]

    def send_one(self, alert: ForwardedAlert) -> DeliveryResult:
        answer = self.send([alert])
        return answer if isinstance(answer, DeliveryResult) else answer[0]

    def _discreet(self, outcome: DeliveryResult, request: httpx.Request) -> DeliveryResult:
        """An error page may repeat any part of the request."""
        if not outcome.cause:
            return outcome
        url = self._target.url
        parts = re.split(r"[/?&=]", f"{url.raw_path.decode()}/{url.path}")
        secrets = [
            *(part for part in (*parts, url.username) if len(part) >= _SHORTEST_KEY),
            url.query.decode(),
            url.password,
            self._target.secret,
            request.headers.get("Authorization", "").partition(" ")[2],
        ]
        return replace(outcome, cause=without_secrets(outcome.cause, *filter(None, secrets)))

    def _note_retry_after(self, response: httpx.Response) -> None:
        """`Reply` knows no dates, and no pause longer than a person at a command would wait."""
        asked, seconds = response.headers.get("Retry-After", ""), 0.0
        if asked.isdecimal():
            seconds = int(asked[:9])
        else:
            with suppress(ValueError, OverflowError):
                seconds = parsedate_to_datetime(asked).timestamp() - time.time()
        self._asked_until = time.monotonic() + min(seconds, _LONGEST_RETRY_AFTER_SECONDS)


def endpoints_of(settings: Settings, names: Sequence[str] = ()) -> list[DestinationClient]:
    """Those named, or all. Raises InputError if there is none."""
    known = settings.destinations
    if not known:
        raise InputError("no destination is set: see `destinations` in docs/forwarding.md")
    if set(names) - set(known):
        raise InputError(f"no such destination. These are set: {', '.join(known)}")
    return [DestinationClient(name, known[name]) for name in names or known]


def _target(settings: DestinationSettings) -> Target:
    for option in sorted({"secret", "username", "index"} - DIALECTS[settings.kind].takes):
        if getattr(settings, option) is not None:
            raise InputError(f"the kind {settings.kind} takes no {option}")
    secret = _revealed("secret", settings.secret) if settings.secret else None
    if secret and not (secret.isprintable() and (secret.isascii() or settings.username)):
        raise InputError("secret has a character that cannot be sent in a header")
    return Target(_url(_revealed("url", settings.url)), secret, settings.username, settings.index)


def _url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        # The resolver raises UnicodeError, not an HTTP error, for a name such as a..b.
        url.raw_host.decode().encode("idna")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url
    raise InputError("url should be an http:// or https:// address")


def _revealed(option: str, value: SecretStr) -> str:
    text = value.get_secret_value().strip()
    if not text.startswith("env:"):
        return text
    if found := os.environ.get(text.removeprefix("env:"), "").strip():
        return found
    raise InputError(f"{option} names an environment variable that is not set")


def _trust(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    except OSError as error:
        raise InputError(f"ca_file cannot be used: {error.strerror}") from error
