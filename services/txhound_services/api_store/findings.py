"""Writes alerts and analysts' actions, and keeps each finding's row in the queue true to both."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
from sqlalchemy import Connection, literal, select

from txhound.alerts.severity import Severity
from txhound.chain.addresses import from_hex
from txhound.chain.networks import Chain
from txhound.errors import printable
from txhound_services.api_store.database import put_rows, upsert
from txhound_services.api_store.tables import actions, alerts, findings, mentions, store
from txhound_services.api_store.triage import Triage, in_order, triage_of
from txhound_services.kafka.actions import Action
from txhound_services.kafka.alerts import AlertFields
from txhound_services.kafka.messages import BadMessageError, decode_json

ADDRESS_OR_HASH = re.compile(r"0x(?:[0-9a-f]{40}|[0-9a-f]{64})")

_ALERTS_PER_WRITE = 500
_MAX_WORDS = 1000
_FIELDS, _ACTION = msgspec.json.Decoder(AlertFields), msgspec.json.Decoder(Action)
_CHAIN, _ANY = msgspec.json.Decoder(Chain), msgspec.json.Decoder()
_SEVERITY_IDS = {severity.value for severity in Severity}


@dataclass(frozen=True)
class StoredAlert:
    """An alert's JSON, with the fields that the store reads."""

    body: bytes
    fields: AlertFields

    @classmethod
    def decode(cls, body: bytes) -> Self:
        """Parse an alert, or raise BadMessageError."""
        fields = decode_json(body, _FIELDS, "it is not an alert")
        if not fields.unmapped.chain or fields.severity_id not in _SEVERITY_IDS:
            raise BadMessageError("it is not an alert: it lacks a chain or a severity")
        decode_json(msgspec.json.encode(fields.unmapped.chain), _CHAIN, "its chain is invalid")
        # The fields above pass over the rest, whose text need not be valid.
        decode_json(body, _ANY, "it is not an alert")
        return cls(body, fields)

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> Self:
        return cls(msgspec.json.encode(document), msgspec.convert(document, AlertFields))

    @property
    def uid(self) -> str:
        return self.fields.finding_info.uid


def as_lines(words: Iterable[str]) -> str:
    """Join words so that a query can look for a whole one."""
    return "".join(f"\n{printable(word)}" for word in words) + "\n"


def from_lines(text: str) -> list[str]:
    return text.split("\n")[1:-1]


def add_alerts(connection: Connection, given: Sequence[StoredAlert]) -> None:
    """Write alerts. One that is not after the finding's stored revision is passed over."""
    for start in range(0, len(given), _ALERTS_PER_WRITE):
        _add_alerts(connection, given[start : start + _ALERTS_PER_WRITE])


def forget_revisions(connection: Connection, chain: Chain) -> None:
    """Let any revision replace those held, since a new alerter counts from 1 again."""
    connection.execute(findings.update().where(findings.c.chain == chain).values(revision=-1))


def add_actions(connection: Connection, given: Sequence[Action], *, is_published: bool) -> None:
    """Write actions. A repeat changes nothing but whether it is published."""
    rows = {
        it.id: {
            "id": it.id,
            "uid": it.finding.uid,
            "is_published": is_published,
            "action": msgspec.json.encode(it),
        }
        for it in given
    }
    put_rows(connection, actions, list(rows.values()))
    for uid in dict.fromkeys(action.finding.uid for action in given):
        own = findings.c.uid == uid
        query = select(findings.c.digest, findings.c.closure_reason).where(own)
        if row := connection.execute(query).first():
            history = histories_of(connection, [uid])[uid]
            triage = triage_of(history, row.digest, is_closed=bool(row.closure_reason))
            connection.execute(findings.update().where(own).values(_triage_columns(triage)))
    if given:
        _count_change(connection)


def histories_of(connection: Connection, uids: Sequence[str]) -> dict[str, list[Action]]:
    """Return each finding's actions in order."""
    stored = connection.scalars(select(actions.c.action).where(actions.c.uid.in_(uids)))
    histories: dict[str, list[Action]] = {uid: [] for uid in uids}
    for action in in_order(map(_ACTION.decode, stored)):
        histories[action.finding.uid].append(action)
    return histories


def unpublished_actions(connection: Connection) -> list[Action]:
    stored = connection.scalars(select(actions.c.action).filter_by(is_published=False))
    return sorted(map(_ACTION.decode, stored), key=lambda action: (action.at_ms, action.number))


def _add_alerts(connection: Connection, given: Sequence[StoredAlert]) -> None:
    uids = list({alert.uid for alert in given})
    held = select(findings.c.uid, findings.c.revision).where(findings.c.uid.in_(uids))
    revisions = dict(connection.execute(held).all())
    latest: dict[str, StoredAlert] = {}
    named: defaultdict[str, dict[bytes, str]] = defaultdict(dict)
    complete = set()
    for alert in given:
        facts = alert.fields.unmapped
        if facts.revision <= revisions.get(alert.uid, -1):
            continue
        revisions[alert.uid], latest[alert.uid] = facts.revision, alert
        # A long campaign's revision has no room for its older suspects, who are suspects still.
        if not facts.omitted:
            named[alert.uid].clear()
            complete.add(alert.uid)
        named[alert.uid] |= _mentions(alert.fields)
    if not latest:
        return
    histories = histories_of(connection, list(latest))
    put_rows(connection, findings, [_row(it.fields, histories[it.uid]) for it in latest.values()])
    put_rows(connection, alerts, [{"uid": it.uid, "alert": it.body} for it in latest.values()])
    connection.execute(mentions.delete().where(mentions.c.uid.in_(complete)))
    rows = [
        {"subject": subject, "uid": uid, "roles": roles}
        for uid, own in named.items()
        for subject, roles in own.items()
    ]
    put_rows(connection, mentions, rows)
    for alert in latest.values():
        survivor = printable(alert.fields.unmapped.merged_into)
        if survivor:
            _copy_mentions(connection, alert.uid, survivor)
    _count_change(connection)


def _copy_mentions(connection: Connection, uid: str, survivor: str) -> None:
    rows = select(mentions.c.subject, literal(survivor), mentions.c.roles).filter_by(uid=uid)
    insert = upsert(connection, mentions).from_select(mentions.c.keys(), rows)
    connection.execute(insert.on_conflict_do_nothing())


def _mentions(alert: AlertFields) -> dict[bytes, str]:
    cited = (it.data.get("transaction_hash") for it in alert.evidences if isinstance(it.data, dict))
    roles: dict[str, Sequence[str]] = {str(hashed): () for hashed in cited}
    roles |= {resource.uid: resource.labels for resource in alert.resources}
    return {
        from_hex(it): as_lines(own) for it, own in roles.items() if ADDRESS_OR_HASH.fullmatch(it)
    }


def _row(alert: AlertFields, history: Sequence[Action]) -> dict[str, Any]:
    info, facts, digest = alert.finding_info, alert.unmapped, alert.digest.hex()
    names = (resource.name for resource in alert.resources if resource.name)
    words = " ".join([info.title, *info.types, *facts.watched_groups, *names, info.desc])
    return {
        "uid": info.uid,
        "chain": facts.chain,
        "revision": facts.revision,
        "digest": digest,
        "closure_reason": printable(facts.closure_reason or "closed") if alert.is_closure else "",
        "severity_id": alert.severity_id,
        "value_usd": facts.value_usd,
        "time_ms": alert.time,
        "detectors": as_lines(info.types),
        "watched_groups": as_lines(facts.watched_groups),
        "title": printable(info.title),
        "words": printable(words[:_MAX_WORDS]).lower(),
        **_triage_columns(triage_of(history, digest, is_closed=alert.is_closure)),
    }


def _triage_columns(triage: Triage) -> dict[str, Any]:
    assignee = printable(triage.assignee)
    return {"status": triage.status.value, "assignee": assignee, "verdict": triage.verdict}


def _count_change(connection: Connection) -> None:
    connection.execute(store.update().values(changes=store.c.changes + 1))
