"""`txhound serve forwarder`: decides which alerts each destination gets, and sends them."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from prometheus_client import Gauge

from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.forwarder.alert import ForwardedAlert
from txhound_services.forwarder.delivery import (
    DestinationClient,
    RetryingSender,
    destination_clients,
)
from txhound_services.kafka import metrics
from txhound_services.kafka.messages import Message
from txhound_services.kafka.service import Handler, Service, ServiceContext
from txhound_services.kafka.topics import CHAIN_OF, Topic

# Whoever owns this partition sends the heartbeat, so several forwarders send only one.
_HEARTBEAT_PARTITION = 0

FORMAT_VERSION = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS sent (uid TEXT PRIMARY KEY, first_offset INTEGER NOT NULL, gist BLOB);
PRAGMA user_version = {FORMAT_VERSION};
"""
# Replacing a row gives it the highest rowid, which so orders findings by their latest alert.
_ADD = """
INSERT OR REPLACE INTO sent (uid, first_offset)
VALUES (:uid, min(:offset, coalesce((SELECT first_offset FROM sent WHERE uid = :uid), :offset)))
"""
_TRIM = "DELETE FROM sent WHERE rowid <= (SELECT max(rowid) FROM sent) - ?"


class ForwarderService(Service):
    """Serves one destination. Each has its own consumer group, so none waits for another."""

    reads = (Topic.ALERTS,)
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
        return _AlertForwarder(context, partition, self._client, self._sender)

    def lag_series(self, topic: Topic, partition: int) -> tuple[Gauge, tuple[str, int]]:
        return metrics.FORWARD_LAG, (self._client.name, partition)


class _AlertForwarder(Handler):
    """Forwards one partition's alerts. `tick` delivers any that wait, before every commit."""

    def __init__(
        self,
        context: ServiceContext,
        partition: int,
        client: DestinationClient,
        sender: RetryingSender,
    ) -> None:
        self._context, self._partition = context, partition
        self._client, self._sender = client, sender
        settings = context.settings
        folder = settings.state_dir / settings.stream / CHAIN_OF[partition]
        self._sent = SentFindings(folder / f"{context.service}.sqlite", settings.max_findings)
        self._unsent: list[tuple[Message, ForwardedAlert]] = []
        self._first_offsets: dict[str, int] = {}
        self._digests: dict[str, bytes] = {}
        self._delivered, self._skipped, self._refused = (
            metrics.FORWARDED.labels(client.name, outcome)
            for outcome in ("delivered", "skipped", "refused")
        )

    def handle(self, message: Message) -> None:
        alert = ForwardedAlert.decode(message.body)
        is_due = self._is_wanted(alert) or self._was_sent_before(alert, message.offset)
        if not (is_due and self._is_notable(alert)):
            self._skipped.inc()
            return
        self._unsent.append((message, alert))
        self._first_offsets.setdefault(alert.finding_uid, message.offset)
        if not self._client.settings.wants_every_update:
            self._digests[alert.finding_uid] = alert.fields.digest
        if len(self._unsent) >= self._client.max_alerts:
            self._flush()

    def tick(self) -> None:
        self._flush()
        if self._partition == _HEARTBEAT_PARTITION:
            self._sender.send_heartbeat()

    def trouble(self) -> str | None:
        return self._sender.trouble

    def _is_wanted(self, alert: ForwardedAlert) -> bool:
        wanted, fields = self._client.settings, alert.fields
        return (
            fields.severity_id >= wanted.least_severity
            and (wanted.replays or not fields.unmapped.replay)
            and (wanted.since is None or fields.raised_ms >= wanted.since.timestamp() * 1000)
        )

    def _was_sent_before(self, alert: ForwardedAlert, offset: int) -> bool:
        uid = alert.finding_uid
        return uid in self._first_offsets or self._sent.was_sent_before(uid, offset)

    def _is_notable(self, alert: ForwardedAlert) -> bool:
        if self._client.settings.wants_every_update:
            return True
        uid, digest = alert.finding_uid, alert.fields.digest
        if uid in self._digests:
            return self._digests[uid] != digest
        return not self._sent.was_delivered(uid, digest)

    def _flush(self) -> None:
        if not self._unsent:
            return
        # Record them first, so that no crash leaves a finding delivered but forgotten.
        self._sent.add(self._first_offsets)
        refusals = self._sender.deliver([alert for _, alert in self._unsent])
        for position, cause in refusals.items():
            message, alert = self._unsent[position]
            reason = f"{self._client.name} refuses it: {cause}"
            self._context.reject(Topic.ALERTS, self._partition, message, reason)
            self._digests.pop(alert.finding_uid, None)
        self._sent.confirm(self._digests)
        self._refused.inc(len(refusals))
        self._delivered.inc(len(self._unsent) - len(refusals))
        self._unsent, self._first_offsets, self._digests = [], {}, {}


class SentFindings:
    """The findings of one partition that a destination was sent, whose revisions must follow.

    This is not a snapshot, because losing it must not page anybody a second time.
    """

    def __init__(self, path: Path, max_findings: int) -> None:
        self._path, self._max_findings = path, max_findings
        with self._as_input_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path)
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"has format version {version}: upgrade txhound", path)
            self._database.executescript(_SCHEMA)

    def was_sent_before(self, uid: str, offset: int) -> bool:
        """Return whether it was first sent at or before `offset`, so a crash repeats each skip."""
        query = "SELECT 1 FROM sent WHERE uid = ? AND first_offset <= ?"
        with self._as_input_errors():
            return bool(self._database.execute(query, (uid, offset)).fetchall())

    def was_delivered(self, uid: str, digest: bytes) -> bool:
        """Return whether the last revision sent is known to have arrived, and had this digest."""
        query = "SELECT 1 FROM sent WHERE uid = ? AND gist = ?"
        with self._as_input_errors():
            return bool(self._database.execute(query, (uid, digest)).fetchall())

    def add(self, offsets: Mapping[str, int]) -> None:
        """Record findings on disk before they are sent, and clear their digests."""
        rows = [{"uid": uid, "offset": offset} for uid, offset in offsets.items()]
        with self._as_input_errors(), self._database:
            self._database.executemany(_ADD, rows)
            self._database.execute(_TRIM, (self._max_findings,))

    def confirm(self, digests: Mapping[str, bytes]) -> None:
        """Record the digests of revisions that have been delivered."""
        rows = [(digest, uid) for uid, digest in digests.items()]
        with self._as_input_errors(), self._database:
            self._database.executemany("UPDATE sent SET gist = ? WHERE uid = ?", rows)

    @contextmanager
    def _as_input_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_BUSY"):
                raise
            raise InputError(f"cannot be used: {error}", self._path) from error
