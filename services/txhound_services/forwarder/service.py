"""`txhound serve forwarder`: decides which alerts each destination gets, and sends them."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from prometheus_client import Gauge

from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.forwarder.alert import ForwardedAlert, action_alert
from txhound_services.forwarder.delivery import (
    DestinationClient,
    RetryingSender,
    destination_clients,
)
from txhound_services.forwarder.formats import PAGERDUTY_ACTIONS
from txhound_services.kafka import metrics
from txhound_services.kafka.actions import read_action
from txhound_services.kafka.messages import Message
from txhound_services.kafka.service import Handler, Service, ServiceContext
from txhound_services.kafka.topics import Topic, chain_partitions

# Whoever owns this partition sends the heartbeat, so several forwarders send only one.
_HEARTBEAT_PARTITION = Topic.ALERTS, 0

FORMAT_VERSION = 2
# Each brings a file from the version that is its index to the next.
_MIGRATIONS = (
    "CREATE TABLE IF NOT EXISTS sent "
    "(uid TEXT PRIMARY KEY, first_offset INTEGER NOT NULL, gist BLOB)",
    "ALTER TABLE sent ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;"
    "UPDATE sent SET revision = 1 WHERE gist IS NOT NULL",
)
_ADD = """
INSERT INTO sent (uid, first_offset) VALUES (?, ?)
ON CONFLICT (uid) DO UPDATE SET first_offset = min(first_offset, excluded.first_offset), gist = NULL
"""
_CONFIRM = "UPDATE sent SET revision = max(revision, ?), gist = ? WHERE uid = ?"


class ForwarderService(Service):
    """Serves one destination. Each has its own consumer group, so none waits for another."""

    reads = (Topic.ALERTS, Topic.ACTIONS)
    usual_port = 9476
    may_miss_expired = True

    def __init__(self, settings: Settings, client: DestinationClient) -> None:
        self.name = f"forwarder.{client.name}"
        self._client = client

    @classmethod
    def instances(cls, settings: Settings) -> Sequence[Service]:
        return [cls(settings, client) for client in destination_clients(settings)]

    def begin(self, context: ServiceContext) -> None:
        self._sender = RetryingSender(self._client, context.settings.stream, context.outage_retry)

    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler:
        forwarder = _AlertForwarder if topic is Topic.ALERTS else _ActionForwarder
        return forwarder(context, partition, self._client, self._sender)

    def lag_series(self, topic: Topic, partition: int) -> tuple[Gauge, tuple[str, object]]:
        place = partition if topic is Topic.ALERTS else topic
        return metrics.FORWARD_LAG, (self._client.name, place)


class _AlertForwarder(Handler):
    """Forwards one partition's alerts. `tick` delivers any that wait, before every commit."""

    topic = Topic.ALERTS

    def __init__(
        self,
        context: ServiceContext,
        partition: int,
        client: DestinationClient,
        sender: RetryingSender,
    ) -> None:
        self._context, self._partition = context, partition
        self._client, self._sender = client, sender
        self._sent = SentFindings(context.settings.state_dir / context.settings.stream / self._file)
        self._unsent: list[tuple[Message, ForwardedAlert]] = []
        self._first_offsets: dict[str, int] = {}
        self._latest: dict[str, SentRevision] = {}
        self._delivered, self._skipped, self._refused = (
            metrics.FORWARDED.labels(client.name, outcome)
            for outcome in ("delivered", "skipped", "refused")
        )

    def handle(self, message: Message) -> None:
        alert, is_due = self._read(message)
        if not (is_due and self._is_news(alert)):
            self._skipped.inc()
            return
        self._unsent.append((message, alert))
        self._first_offsets.setdefault(alert.finding_uid, message.offset)
        self._latest[alert.finding_uid] = SentRevision.of(alert)
        if len(self._unsent) >= self._client.max_alerts:
            self._flush()

    def tick(self) -> None:
        self._flush()
        if (self.topic, self._partition) == _HEARTBEAT_PARTITION:
            self._sender.send_heartbeat()

    def trouble(self) -> str | None:
        return self._sender.trouble

    @property
    def _file(self) -> Path:
        return Path(chain_partitions()[self._partition], f"{self._context.service}.sqlite")

    def _read(self, message: Message) -> tuple[ForwardedAlert, bool]:
        """Return the message's alert, and whether it is for this destination."""
        alert = ForwardedAlert.decode(message.body)
        fields, facts = alert.fields, alert.fields.unmapped
        is_wanted = self._client.settings.wants(
            severity_id=fields.severity_id,
            dollars=facts.value_usd,
            groups=facts.watched_groups,
            detectors=fields.finding_info.types,
            chain=facts.chain,
            is_replay=facts.replay,
            at_ms=fields.raised_ms,
        )
        return alert, is_wanted or self._was_sent_before(alert, message.offset)

    def _was_sent_before(self, alert: ForwardedAlert, offset: int) -> bool:
        uid = alert.finding_uid
        return uid in self._first_offsets or self._sent.was_sent_before(uid, offset)

    def _is_news(self, alert: ForwardedAlert) -> bool:
        uid, this = alert.finding_uid, SentRevision.of(alert)
        last = self._latest.get(uid) or self._sent.last_delivered(uid)
        if 0 < this.revision <= last.revision:
            return False
        # A file from a backup has old digests, which must not hide a closure or a reopening.
        return (
            self._client.settings.wants_every_update
            or not alert.fields.is_update
            or this.digest != last.digest
        )

    def _flush(self) -> None:
        if not self._unsent:
            return
        # Record them first, so that no crash leaves a finding delivered but forgotten.
        self._sent.add(self._first_offsets)
        refusals = self._sender.deliver([alert for _, alert in self._unsent])
        for position, cause in refusals.items():
            message, _ = self._unsent[position]
            reason = f"{self._client.name} refuses it: {cause}"
            self._context.reject(self.topic, self._partition, message, reason)
        delivered = (alert for n, (_, alert) in enumerate(self._unsent) if n not in refusals)
        self._sent.confirm({alert.finding_uid: SentRevision.of(alert) for alert in delivered})
        self._refused.inc(len(refusals))
        self._delivered.inc(len(self._unsent) - len(refusals))
        self._unsent, self._first_offsets, self._latest = [], {}, {}


class _ActionForwarder(_AlertForwarder):
    """Forwards analysts' actions on the findings that pass the destination's filters."""

    topic = Topic.ACTIONS

    @property
    def _file(self) -> Path:
        return Path(f"{self._context.service}.actions.sqlite")

    def _read(self, message: Message) -> tuple[ForwardedAlert, bool]:
        action, wanted = read_action(message), self._client.settings
        finding = action.finding
        is_wanted = wanted.actions and wanted.wants(
            severity_id=finding.severity_id,
            dollars=finding.value_usd,
            groups=finding.watched_groups,
            detectors=finding.detectors,
            chain=finding.chain,
            is_replay=finding.replay,
            at_ms=action.at_ms,
        )
        can_be_sent = wanted.kind != "pagerduty" or action.kind in PAGERDUTY_ACTIONS
        alert = action_alert(action, self._context.settings.console_address)
        return alert, is_wanted and can_be_sent


class SentRevision(NamedTuple):
    """A revision's number, which is 0 if it has none, and the digest of what makes it notable."""

    revision: int = 0
    digest: bytes | None = None

    @classmethod
    def of(cls, alert: ForwardedAlert) -> "SentRevision":
        return cls(alert.fields.unmapped.revision, alert.fields.digest)


class SentFindings:
    """The findings of one partition that a destination was sent, whose revisions must follow.

    This is not a snapshot, because losing it must not page anybody a second time.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._as_input_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path)
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"has format version {version}: upgrade txhound", path)
            for reached, migration in enumerate(_MIGRATIONS[version:], start=version + 1):
                self._database.executescript(
                    f"BEGIN; {migration}; PRAGMA user_version = {reached}; COMMIT"
                )

    def was_sent_before(self, uid: str, offset: int) -> bool:
        """Return whether it was first sent at or before `offset`, so a crash repeats each skip."""
        query = "SELECT 1 FROM sent WHERE uid = ? AND first_offset <= ?"
        with self._as_input_errors():
            return bool(self._database.execute(query, (uid, offset)).fetchall())

    def last_delivered(self, uid: str) -> SentRevision:
        """Return the last confirmed revision. It has no digest if a later one may have arrived."""
        query = "SELECT revision, gist FROM sent WHERE uid = ?"
        with self._as_input_errors():
            rows = self._database.execute(query, (uid,)).fetchall()
        return SentRevision(*rows[0]) if rows else SentRevision()

    def add(self, offsets: Mapping[str, int]) -> None:
        """Record findings on disk before they are sent, and clear their digests."""
        with self._as_input_errors(), self._database:
            self._database.executemany(_ADD, offsets.items())

    def confirm(self, revisions: Mapping[str, SentRevision]) -> None:
        """Record the revisions that have been delivered."""
        rows = [(*revision, uid) for uid, revision in revisions.items()]
        with self._as_input_errors(), self._database:
            self._database.executemany(_CONFIRM, rows)

    @contextmanager
    def _as_input_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_BUSY"):
                raise
            raise InputError(f"cannot be used: {error}", self._path) from error
