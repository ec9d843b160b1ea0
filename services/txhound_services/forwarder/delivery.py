"""Delivers alerts to one destination and retries for as long as it takes."""

import re
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx
import structlog

from txhound import __version__
from txhound.errors import InputError, without_secrets
from txhound.setting_tables import DestinationSettings
from txhound.settings import Settings, resolve_secret
from txhound.sources import http
from txhound_services.forwarder import remedies
from txhound_services.forwarder.alert import ForwardedAlert, heartbeat_alert, refusal_alert
from txhound_services.forwarder.formats import (
    FORMATS,
    DeliveryResult,
    DestinationTarget,
    Fate,
    HttpPost,
)
from txhound_services.kafka import metrics
from txhound_services.kafka.outages import OutageError, OutageRetry

_MAX_REPLY_BYTES = 4_000_000
_MAX_RETRY_AFTER_SECONDS = 900
_MIN_KEY_LENGTH = 6
_MAX_PAUSE_SECONDS = 30

_Answer = DeliveryResult | list[DeliveryResult]

log = structlog.get_logger()


class DestinationClient(ABC):
    """Makes single attempts to reach one destination. No result or error shows a secret."""

    max_alerts = 1

    def __init__(self, name: str, settings: DestinationSettings) -> None:
        self.name, self.settings = name, settings

    @property
    def retry_after_seconds(self) -> float:
        """Return what is left of the pause that the receiver last asked for."""
        return 0

    @abstractmethod
    def send(self, alerts: Sequence[ForwardedAlert]) -> DeliveryResult | list[DeliveryResult]:
        """Send one request, and return its result or one for each alert. Never raises."""

    def send_one(self, alert: ForwardedAlert) -> DeliveryResult:
        return _first(self.send([alert]))


def _first(answer: _Answer) -> DeliveryResult:
    return answer if isinstance(answer, DeliveryResult) else answer[0]


class AppriseClient(DestinationClient):
    """Reaches e-mail, Telegram, Teams and the many other services that Apprise knows."""

    def __init__(self, name: str, settings: DestinationSettings) -> None:
        from txhound_services.forwarder.notifications import Notifier

        super().__init__(name, settings)
        for option in ("secret", "username", "index", "ca_file"):
            if getattr(settings, option) is not None:
                raise InputError(f"the kind apprise takes no {option}: its URL says everything")
        self._notifier = Notifier(resolve_secret("url", settings.url), settings.timeout_seconds)

    def send(self, alerts: Sequence[ForwardedAlert]) -> DeliveryResult:
        (alert,) = alerts
        return self._notifier.notify(alert.fields)


class HttpClient(DestinationClient):
    """Posts requests in one of the `FORMATS`."""

    def __init__(self, name: str, settings: DestinationSettings) -> None:
        super().__init__(name, settings)
        self._target = _target(settings)
        self._format = FORMATS[settings.kind](self._target)
        self.url, self.tls = self._target.url, _tls_context(settings.ca_file)
        self.max_alerts = self._format.max_alerts
        self._client = httpx.Client(
            timeout=settings.timeout_seconds,
            headers={"User-Agent": f"txhound/{__version__}"},
            verify=self.tls,
            event_hooks={"response": [self._note_retry_after]},
        )
        self._next_request_at = self._retry_after = time.monotonic()

    @property
    def retry_after_seconds(self) -> float:
        return max(self._retry_after - time.monotonic(), 0)

    def send(self, alerts: Sequence[ForwardedAlert]) -> DeliveryResult | list[DeliveryResult]:
        time.sleep(max(self._next_request_at - time.monotonic(), 0))
        read = partial(self._format.read_reply, count=len(alerts))
        return self._post(self._format.build_request(alerts), read)

    def probe(self) -> DeliveryResult | None:
        """Try the credential without sending an alert. Return None if the kind has no way to."""
        post = self._format.build_probe()
        return _first(self._post(post, self._format.read_probe)) if post else None

    def _post(self, post: HttpPost, read: Callable[[http.Reply], _Answer]) -> _Answer:
        request = self._client.build_request(
            "POST", post.url, headers=post.headers, content=post.body
        )
        try:
            reply = http.exchange(self._client, request, max_bytes=_MAX_REPLY_BYTES)
        except InputError as error:
            remedy = remedies.for_connection_error(str(error))
            return self._redacted(DeliveryResult(Fate.DEFERRED, str(error), remedy), request)
        finally:
            self._next_request_at = time.monotonic() + self._format.min_interval_seconds
        answer = read(reply)
        if isinstance(answer, DeliveryResult):
            return self._redacted(answer, request)
        return [self._redacted(result, request) for result in answer]

    def _redacted(self, result: DeliveryResult, request: httpx.Request) -> DeliveryResult:
        """Remove secrets from the cause, as an error page may repeat any part of the request."""
        if result.fate is Fate.DELIVERED:
            return result
        url = self._target.url
        parts = re.split(r"[/?&=]", f"{url.raw_path.decode()}/{url.path}")
        secrets = [
            *(part for part in (*parts, url.username) if len(part) >= _MIN_KEY_LENGTH),
            url.query.decode(),
            url.password,
            self._target.secret,
            request.headers.get("Authorization", "").partition(" ")[2],
        ]
        return replace(result, cause=without_secrets(result.cause, *filter(None, secrets)))

    def _note_retry_after(self, response: httpx.Response) -> None:
        """Read Retry-After. Unlike `http.exchange`, accept a pause of many minutes."""
        seconds = max(0, http.pause_in(response.headers.get("Retry-After", "")))
        self._retry_after = time.monotonic() + min(seconds, _MAX_RETRY_AFTER_SECONDS)


def destination_clients(settings: Settings, names: Sequence[str] = ()) -> list[DestinationClient]:
    """Return clients for the named destinations, or for all. Raises InputError if there is none."""
    known = settings.destinations
    if not known:
        raise InputError("no destination is set: see `destinations` in docs/forwarding.md")
    if set(names) - set(known):
        raise InputError(f"no such destination. These are set: {', '.join(known)}")
    return [destination_client(name, known[name], settings.rules) for name in names or known]


def destination_client(
    name: str, settings: DestinationSettings, own_rules: Iterable[str] = ()
) -> DestinationClient:
    """Check one destination's settings, and raise InputError if they cannot work."""
    try:
        if settings.kind == "pagerduty" and settings.heartbeat_minutes:
            raise InputError("a heartbeat would page someone: leave out heartbeat_minutes")
        if settings.detectors:
            _check_detectors(settings.detectors, own_rules)
        return (AppriseClient if settings.kind == "apprise" else HttpClient)(name, settings)
    except InputError as error:
        raise InputError(f"destinations.{name}: {error}") from None


def _check_detectors(wanted: frozenset[str], own_rules: Iterable[str]) -> None:
    """Refuse a misspelt detector, whose alerts would otherwise never be sent."""
    from txhound.rules.own.plugins import installed_plugins
    from txhound.rules.registry import DETECTORS, OTHER_NAMES

    known = dict.fromkeys([*DETECTORS, *OTHER_NAMES, *own_rules, *installed_plugins()])
    if unknown := sorted(wanted - known.keys()):
        raise InputError(f"detectors: {unknown[0]!r} is none of {', '.join(known)}")


def _target(settings: DestinationSettings) -> DestinationTarget:
    for option in sorted({"secret", "username", "index"} - FORMATS[settings.kind].options):
        if getattr(settings, option) is not None:
            raise InputError(f"the kind {settings.kind} takes no {option}")
    secret = resolve_secret("secret", settings.secret) if settings.secret else None
    if secret and not (secret.isprintable() and (secret.isascii() or settings.username)):
        raise InputError("secret has a character that cannot be sent in a header")
    url = _parse_url(resolve_secret("url", settings.url))
    return DestinationTarget(url, secret=secret, username=settings.username, index=settings.index)


def _parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        # The resolver raises UnicodeError, not an HTTP error, for a name such as a..b.
        url.raw_host.decode().encode("idna")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url
    raise InputError("url should be an http:// or https:// address")


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    except OSError as error:
        raise InputError(f"ca_file cannot be used: {error.strerror}") from error


class RetryingSender:
    """Sends alerts and heartbeats to one destination, and waits out its outages.

    After HTTP 410 it sends nothing more, and `deliver` blocks until the process is told to stop.
    """

    def __init__(self, client: DestinationClient, stream: str, outage_retry: OutageRetry) -> None:
        self._client, self._stream, self._outage_retry = client, stream, outage_retry
        self._last_heartbeat_ms: int | None = None
        self._next_heartbeat_try = 0.0
        self._is_gone = False
        self._logged_remedy = ""
        self.trouble: str | None = None
        """Why the latest request failed, or None if it succeeded."""
        metrics.FORWARD_PAUSED.labels(client.name).set_function(lambda: self.trouble is not None)
        self._failures = metrics.FORWARD_FAILURES.labels(client.name)

    def deliver(self, alerts: Sequence[ForwardedAlert]) -> dict[int, str]:
        """Block until each alert is delivered or refused. Return the refusals by position."""
        refusals: dict[int, str] = {}
        size, positions = self._client.max_alerts, list(range(len(alerts)))
        requests = [positions[start : start + size] for start in range(0, len(alerts), size)]
        while requests:
            attempt = partial(self._send_first, alerts, requests, refusals)
            self._outage_retry.retry(attempt, longest_pause_seconds=_MAX_PAUSE_SECONDS)
            self._note_success()
        return refusals

    def send_heartbeat(self) -> None:
        """Send a heartbeat if one is due. A failed one is tried again by a later call."""
        period_ms = round(self._client.settings.heartbeat_minutes * 60_000)
        if not period_ms or self._is_gone or self._client.retry_after_seconds:
            return
        due_ms = int(time.time() * 1000) // period_ms * period_ms
        if due_ms == self._last_heartbeat_ms or time.monotonic() < self._next_heartbeat_try:
            return
        result = self._client.send_one(heartbeat_alert(self._stream, due_ms))
        if result.fate is Fate.DELIVERED:
            self._last_heartbeat_ms = due_ms
            self._note_success()
        else:
            self._next_heartbeat_try = time.monotonic() + min(_MAX_PAUSE_SECONDS, period_ms / 1000)
            self._note_failure(result)
            log.warning("no heartbeat was delivered", cause=self.trouble)

    def _send_first(
        self, alerts: Sequence[ForwardedAlert], requests: list[list[int]], refusals: dict[int, str]
    ) -> None:
        """Send the first of `requests`, and put in its place whatever must be sent again."""
        if self._is_gone or (self.trouble and self._client.retry_after_seconds):
            raise self._outage()
        batch = requests[0]
        answer = self._client.send([alerts[i] for i in batch])
        if isinstance(answer, DeliveryResult):
            if answer.fate is Fate.REFUSED and len(batch) > 1:
                # The request is too large, or one alert in it is bad. Halving finds out which.
                requests[:1] = batch[: len(batch) // 2], batch[len(batch) // 2 :]
                return
            answer = [answer] * len(batch)
        undelivered = {
            i: result
            for i, result in zip(batch, answer, strict=True)
            if result.fate is not Fate.DELIVERED
        }
        refused = [i for i, result in undelivered.items() if result.fate is Fate.REFUSED]
        if refused:
            notice = self._send_refusal_alert([alerts[i] for i in refused])
            if notice.fate is Fate.DELIVERED:
                refusals |= {i: str(undelivered.pop(i)) for i in refused}
            else:
                undelivered |= dict.fromkeys(refused, notice)
        if undelivered:
            requests[0] = list(undelivered)
            self._note_failure(undelivered[requests[0][0]])
            raise self._outage()
        del requests[0]

    def _send_refusal_alert(self, refused: Sequence[ForwardedAlert]) -> DeliveryResult:
        """Send a harmless alert about a refusal, and return its result.

        Some receivers answer a bad signature or key as they would a bad alert. One that
        accepts this alert objects only to the refused ones.
        """
        result = self._client.send_one(refusal_alert(self._stream, refused))
        if result.fate is Fate.REFUSED:
            return replace(result, remedy=result.remedy or remedies.REFUSES_EVERYTHING)
        return result

    def _note_success(self) -> None:
        self.trouble, self._logged_remedy = None, ""

    def _note_failure(self, result: DeliveryResult) -> None:
        self._failures.inc()
        self.trouble = f"cannot deliver to {self._client.name}: {result}"
        self._is_gone = result.fate is Fate.GONE
        if result.remedy and result.remedy != self._logged_remedy:
            self._logged_remedy = result.remedy
            log.error("a destination needs mending", cause=self.trouble)

    def _outage(self) -> OutageError:
        outage = OutageError(str(self.trouble))
        outage.retry_after_seconds = self._client.retry_after_seconds
        return outage
