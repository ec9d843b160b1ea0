"""Keeps an alerter that does its work again from contradicting or repeating the alerts topic."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from txhound.alerts.finding import RevisionCause
from txhound.alerts.ocsf import envelope
from txhound.alerts.severity import Severity
from txhound.chain.clock import now_ms
from txhound.state.store import State, pack, unpack
from txhound_services.kafka.messages import Message, Natural

Alert: TypeAlias = dict[str, Any]


class _FindingInfo(Struct):
    uid: str
    types: list[str]


class _Resource(Struct):
    uid: str
    labels: list[str]


class _Transfer(Struct):
    transaction_hash: str | None = None
    from_address: str | None = None
    to_address: str | None = None


class _Evidence(Struct):
    data: _Transfer


class _Unmapped(Struct):
    revision: Natural
    block_number: int
    closure_reason: str = ""
    merged_into: str = ""
    stages: list[str] = []
    watched: list[str] = []
    omitted: int = 0


class _Facts(Struct):
    """What an alert reports. It leaves out clocks and wording, which a new release may change."""

    is_alert: bool
    severity_id: int
    finding_info: _FindingInfo
    resources: list[_Resource]
    evidences: list[_Evidence]
    unmapped: _Unmapped

    def digest(self) -> bytes:
        unmapped = msgspec.structs.replace(self.unmapped, revision=0)
        text = msgspec.json.encode(msgspec.structs.replace(self, unmapped=unmapped))
        return hashlib.blake2b(text, digest_size=8).digest()


class _Published(Struct, frozen=True, array_like=True):
    """The last revision of a finding that is on the topic."""

    revision: int
    digest: bytes
    is_open: bool


class _Ledger(Struct):
    topic_identity: str = ""
    next_offset: int = 0
    """The alerts before this offset are accounted for. It may be too low, but never too high."""
    published: dict[str, _Published] = {}
    """The findings that were read from the topic, until the alerter has come level with them."""
    withheld: dict[str, bytes] = {}
    """The alerter's latest alert on each of those, as JSON."""
    shifts: dict[str, int] = {}
    """What to add to the alerter's own revision numbers, where they are not the topic's."""


class PublishedRevisions:
    """Decides which of the alerter's alerts go to the topic, and under which revision numbers.

    After `read`, the alerter is redoing work until `caught_up` is called. Meanwhile, revisions
    that the topic already has are withheld. Every alert that is returned must be sent.
    """

    def __init__(self) -> None:
        self._ledger = _Ledger()
        self._is_redoing = False

    def unread_offset(self, topic_identity: str, end_offset: int) -> int:
        """Return the offset of the first alert that the restored state may not know of."""
        ledger = self._ledger
        if ledger.topic_identity != topic_identity or ledger.next_offset > end_offset:
            ledger.topic_identity, ledger.next_offset = topic_identity, 0
        return ledger.next_offset

    def read(self, messages: Iterable[Message]) -> None:
        """Note what the topic holds from `unread_offset` on."""
        self._is_redoing, published = True, self._ledger.published
        for message in messages:
            # The graph service and the forwarder report the messages that are not alerts.
            with suppress(ValueError, msgspec.DecodeError, RecursionError):
                facts = msgspec.json.decode(message.body, type=_Facts)
                uid, revision = facts.finding_info.uid, facts.unmapped.revision
                if uid not in published or published[uid].revision <= revision:
                    published[uid] = _Published(revision, facts.digest(), facts.is_alert)
            self._ledger.next_offset = message.offset + 1

    def to_send(self, alert: Alert) -> list[Alert]:
        """Return the alert with its number on the topic, or nothing if it is not news there."""
        ledger, uid = self._ledger, alert["finding_info"]["uid"]
        revision = alert["unmapped"]["revision"] + ledger.shifts.get(uid, 0)
        last = ledger.published.get(uid)
        if last is None or (revision > last.revision and uid not in ledger.withheld):
            ledger.published.pop(uid, None)
            return [self._numbered(alert, revision)]
        if self._is_redoing and (revision != last.revision or _digest(alert) != last.digest):
            ledger.withheld[uid] = msgspec.json.encode(alert)
            return []
        return self._reconcile(alert)

    def caught_up(self) -> list[Alert]:
        """Return one new revision of each finding that is now not as consumers last saw it."""
        self._is_redoing = False
        withheld = map(msgspec.json.decode, list(self._ledger.withheld.values()))
        return [revised for alert in withheld for revised in self._reconcile(alert)]

    def checkpoint(self) -> State:
        return {"revisions": pack(self._ledger)}

    def restore(self, state: State) -> None:
        self._ledger = unpack(state["revisions"], _Ledger)

    def _reconcile(self, alert: Alert) -> list[Alert]:
        """Make this alert the topic's last revision if it says the same, and else the next one."""
        ledger, uid = self._ledger, alert["finding_info"]["uid"]
        last = ledger.published.pop(uid)
        ledger.withheld.pop(uid, None)
        ledger.shifts.pop(uid, None)
        is_news = _digest(alert) != last.digest
        revision = last.revision + is_news
        if shift := revision - alert["unmapped"]["revision"]:
            ledger.shifts[uid] = shift
        if not is_news:
            return []
        if alert["is_alert"]:
            cause = RevisionCause.RAISED if last.is_open else RevisionCause.REOPENED
        else:
            cause = RevisionCause(alert["unmapped"]["closure_reason"])
        head = envelope(uid, revision, Severity(alert["severity_id"]), now_ms(), cause)
        return [self._numbered(alert | head, revision)]

    def _numbered(self, alert: Alert, revision: int) -> Alert:
        self._ledger.next_offset += 1
        return alert | {
            "metadata": alert["metadata"] | {"uid": f"{alert['finding_info']['uid']}:{revision}"},
            "unmapped": alert["unmapped"] | {"revision": revision},
        }


def _digest(alert: Alert) -> bytes:
    return msgspec.convert(alert, _Facts).digest()
