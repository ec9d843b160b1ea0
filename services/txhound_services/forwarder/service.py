"""`txhound serve forwarder`: a consumer group for each destination, so none waits for another."""

from collections.abc import Sequence

from prometheus_client import Gauge

from txhound.settings import Settings
from txhound_services.forwarder.alert import ForwardedAlert
from txhound_services.forwarder.courier import Courier
from txhound_services.forwarder.endpoint import DestinationClient, endpoints_of
from txhound_services.forwarder.sent_findings import SentFindings
from txhound_services.kafka.messages import Message
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.service import Handler, Service, ServiceContext
from txhound_services.kafka.topics import CHAIN_OF, Topic

# Whoever owns this partition sends the heartbeat, so several forwarders send only one.
_BEATING_PARTITION = 0


class ForwarderService(Service):
    reads = (Topic.ALERTS,)
    usual_port = 9476
    may_miss_expired = True

    def __init__(self, settings: Settings, endpoint: DestinationClient) -> None:
        self.name = f"forwarder.{endpoint.name}"
        self._endpoint = endpoint

    @classmethod
    def instances(cls, settings: Settings) -> Sequence[Service]:
        return [cls(settings, endpoint) for endpoint in endpoints_of(settings)]

    def begin(self, context: ServiceContext) -> None:
        self._courier = Courier(self._endpoint, context.settings.stream, context.outage_retry)

    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler:
        return _Forwarding(context, partition, self._endpoint, self._courier)

    def lag_series(self, topic: Topic, partition: int) -> tuple[Gauge, tuple[str, int]]:
        return metrics.FORWARD_LAG, (self._endpoint.name, partition)


class _Forwarding(Handler):
    """What it holds back is delivered by `tick`, which comes before every commit."""

    def __init__(
        self, context: ServiceContext, partition: int, endpoint: DestinationClient, courier: Courier
    ) -> None:
        self._context, self._partition = context, partition
        self._endpoint, self._courier = endpoint, courier
        settings = context.settings
        folder = settings.state_dir / settings.stream / CHAIN_OF[partition]
        self._sent = SentFindings(folder / f"{context.service}.sqlite", settings.max_findings)
        self._unsent: list[tuple[Message, ForwardedAlert]] = []
        self._first_offsets: dict[str, int] = {}
        self._gists: dict[str, bytes] = {}
        self._delivered, self._skipped, self._refused = (
            metrics.FORWARDED.labels(endpoint.name, outcome)
            for outcome in ("delivered", "skipped", "refused")
        )

    def handle(self, message: Message) -> None:
        alert = ForwardedAlert.decode(message.body)
        is_due = self._is_wanted(alert) or self._is_owed(alert, message.offset)
        if not (is_due and self._is_news(alert)):
            self._skipped.inc()
            return
        self._unsent.append((message, alert))
        self._first_offsets.setdefault(alert.finding_uid, message.offset)
        if not self._endpoint.settings.wants_every_update:
            self._gists[alert.finding_uid] = alert.fields.gist
        if len(self._unsent) >= self._endpoint.most_alerts:
            self._flush()

    def tick(self) -> None:
        self._flush()
        if self._partition == _BEATING_PARTITION:
            self._courier.beat()

    def trouble(self) -> str | None:
        return self._courier.trouble

    def _is_wanted(self, alert: ForwardedAlert) -> bool:
        wishes, fields = self._endpoint.settings, alert.fields
        return (
            fields.severity_id >= wishes.least_severity
            and (wishes.replays or not fields.unmapped.replay)
            and (wishes.since is None or fields.raised_ms >= wishes.since.timestamp() * 1000)
        )

    def _is_owed(self, alert: ForwardedAlert, offset: int) -> bool:
        uid = alert.finding_uid
        return uid in self._first_offsets or self._sent.was_sent_before(uid, offset)

    def _is_news(self, alert: ForwardedAlert) -> bool:
        if self._endpoint.settings.wants_every_update:
            return True
        uid, gist = alert.finding_uid, alert.fields.gist
        if uid in self._gists:
            return self._gists[uid] != gist
        return not self._sent.was_told(uid, gist)

    def _flush(self) -> None:
        if not self._unsent:
            return
        # First, so that no crash leaves a finding delivered and forgotten.
        self._sent.add(self._first_offsets)
        refusals = self._courier.deliver([alert for _, alert in self._unsent])
        for position, cause in refusals.items():
            message, alert = self._unsent[position]
            reason = f"{self._endpoint.name} refuses it: {cause}"
            self._context.reject(Topic.ALERTS, self._partition, message, reason)
            self._gists.pop(alert.finding_uid, None)
        self._sent.confirm(self._gists)
        self._refused.inc(len(refusals))
        self._delivered.inc(len(self._unsent) - len(refusals))
        self._unsent, self._first_offsets, self._gists = [], {}, {}
