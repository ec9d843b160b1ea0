"""Gets alerts to one destination, however long that takes."""

import time
from collections.abc import Sequence
from functools import partial

import structlog

from txhound_services.forwarder import notices
from txhound_services.forwarder.alert import ForwardedAlert
from txhound_services.forwarder.destinations.dialect import DeliveryResult, Fate
from txhound_services.forwarder.endpoint import DestinationClient
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.outages import OutageError, OutageRetry

_LONGEST_PAUSE_SECONDS = 30

log = structlog.get_logger()


class Courier:
    def __init__(self, endpoint: DestinationClient, stream: str, outage_retry: OutageRetry) -> None:
        self._endpoint, self._stream, self._outage_retry = endpoint, stream, outage_retry
        self._beat_due_ms: int | None = None
        self._next_beat_try = 0.0
        self.trouble: str | None = None
        """Why the latest request failed, if it did."""
        metrics.FORWARD_PAUSED.labels(endpoint.name).set_function(lambda: self.trouble is not None)
        self._failures = metrics.FORWARD_FAILURES.labels(endpoint.name)

    def deliver(self, alerts: Sequence[ForwardedAlert]) -> dict[int, str]:
        """Returns once each is delivered or refused for good, with the refusals by position."""
        refusals: dict[int, str] = {}
        size, positions = self._endpoint.most_alerts, list(range(len(alerts)))
        requests = [positions[start : start + size] for start in range(0, len(alerts), size)]
        while requests:
            attempt = partial(self._try_first, alerts, requests, refusals)
            self._outage_retry.retry(attempt, longest_pause_seconds=_LONGEST_PAUSE_SECONDS)
            self.trouble = None
        return refusals

    def beat(self) -> None:
        """Call often. Sends a heartbeat if one is due, and never holds up alerts to try again."""
        period_ms = round(self._endpoint.settings.heartbeat_minutes * 60_000)
        if not period_ms or self._endpoint.retry_after_seconds:
            return
        due_ms = int(time.time() * 1000) // period_ms * period_ms
        if due_ms == self._beat_due_ms or time.monotonic() < self._next_beat_try:
            return
        outcome = self._endpoint.send_one(notices.heartbeat(self._stream, due_ms))
        if outcome.fate is Fate.DELIVERED:
            self._beat_due_ms, self.trouble = due_ms, None
        else:
            self._next_beat_try = time.monotonic() + min(_LONGEST_PAUSE_SECONDS, period_ms / 1000)
            self._note_failure(outcome)
            log.warning("no heartbeat was delivered", cause=self.trouble)

    def _try_first(
        self, alerts: Sequence[ForwardedAlert], requests: list[list[int]], refusals: dict[int, str]
    ) -> None:
        """Sends the first of `requests`, and leaves in its place what is not yet settled."""
        if self.trouble and self._endpoint.retry_after_seconds:
            raise self._outage()
        batch = requests[0]
        answer = self._endpoint.send([alerts[i] for i in batch])
        if isinstance(answer, DeliveryResult):
            if answer.fate is Fate.REFUSED and len(batch) > 1:
                # Too large, or spoilt by one alert. Halving finds out which.
                requests[:1] = batch[: len(batch) // 2], batch[len(batch) // 2 :]
                return
            answer = [answer] * len(batch)
        unsettled = {
            i: outcome
            for i, outcome in zip(batch, answer, strict=True)
            if outcome.fate is not Fate.DELIVERED
        }
        refused = [i for i, outcome in unsettled.items() if outcome.fate is Fate.REFUSED]
        if refused and self._takes_notice_of([alerts[i] for i in refused]):
            refusals |= {i: unsettled.pop(i).cause for i in refused}
        if unsettled:
            requests[0] = list(unsettled)
            self._note_failure(unsettled[requests[0][0]])
            raise self._outage()
        del requests[0]

    def _takes_notice_of(self, refused: Sequence[ForwardedAlert]) -> bool:
        """Some receivers answer a bad signature or a closed index as they would a bad alert.

        One that takes this harmless notice objects to the alerts, and not to everything.
        """
        notice = notices.refusal(self._stream, refused)
        return self._endpoint.send_one(notice).fate is Fate.DELIVERED

    def _note_failure(self, outcome: DeliveryResult) -> None:
        self._failures.inc()
        self.trouble = f"cannot deliver to {self._endpoint.name}: {outcome.cause}"

    def _outage(self) -> OutageError:
        outage = OutageError(str(self.trouble))
        outage.retry_after_seconds = self._endpoint.retry_after_seconds
        return outage
