"""Shows one finding, and applies an analyst's action to it."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, select

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.addresses import from_hex, to_hex
from txhound.chain.clock import now_ms
from txhound.chain.networks import Chain
from txhound.errors import InputError, printable
from txhound.labels.changes import verdict_label, withdrawn_label
from txhound.labels.label import VERDICT, Claim, Label, LabelKind, Withdrawal
from txhound_services.api.documents import ActionRequest, FindingDetail, HistoryEntry
from txhound_services.api.freshness import chain_as_of, check_built
from txhound_services.api.queue import SUMMARY_COLUMNS, summary_fields
from txhound_services.api_store.activity import add_labels, labels_of
from txhound_services.api_store.findings import (
    StoredAlert,
    add_actions,
    from_lines,
    histories_of,
)
from txhound_services.api_store.tables import actions, alerts, findings, mentions, store
from txhound_services.api_store.triage import OPEN, Status, Triage, triage_of
from txhound_services.kafka.actions import ActedOn, Action, ActionKind

MAX_COMMENTS = 1000
MAX_VERDICTS = 10_000
"""The most suspects that one resolution labels, as they must fit in one Kafka message."""


class NotFoundError(InputError):
    """The store has no such thing."""


class ConflictError(InputError):
    """The finding is not as the author believed, so nothing was done."""


@dataclass(frozen=True)
class _Case:
    """All that the store has on one finding."""

    row: Row[*tuple[Any, ...]]
    history: list[Action]
    triage: Triage
    labels: Mapping[bytes, list[Label]]
    open_to_verdict: list[str]

    @property
    def version(self) -> str:
        """Names the last action but a comment, and what is notable in the latest alert."""
        changes = sum(action.kind is not ActionKind.COMMENT for action in self.history)
        return f"{changes}.{self.row.digest[:8]}"

    def last_change(self) -> str:
        changes = [action for action in self.history if action.kind is not ActionKind.COMMENT]
        return f"{changes[-1].author} {changes[-1].in_words()}" if changes else "it is new"


def finding_detail(connection: Connection, uid: str, stale_seconds: float) -> FindingDetail:
    """Return a finding with its history, or raise NotFoundError."""
    case = _case(connection, uid)
    waiting = select(actions.c.id).filter_by(uid=uid, is_published=False)
    return FindingDetail(
        **summary_fields(case.row),
        version=case.version,
        open_to_verdict=case.open_to_verdict,
        history=[
            HistoryEntry(
                id=action.id,
                time=action.at_ms,
                author=action.author,
                kind=action.kind,
                text=action.in_words(),
                note=action.note,
                assignee=action.assignee,
                verdict=action.verdict,
                addresses=action.addresses,
            )
            for action in case.history
        ],
        is_published=connection.scalar(waiting) is None,
        alert=msgspec.json.decode(case.row.alert),
        as_of=chain_as_of(connection, case.row.chain, stale_seconds),
    )


def act(connection: Connection, uid: str, request: ActionRequest, author: str) -> None:
    """Store an action and the labels that it gives. Use it in a transaction that writes.

    Raises ConflictError if it would overwrite what its author has not seen.
    """
    case, kind = _case(connection, uid), request.kind
    _check_request(request)
    assignee = author if request.assignee is None else printable(request.assignee.strip())
    _check_state(case, request, author, assignee)
    labels: list[Label] = []
    if kind is ActionKind.RESOLVE:
        labels = _verdicts(case, request, author)
    elif kind is ActionKind.REOPEN:
        labels = _withdrawals(connection, case, request, author)
    fields = StoredAlert.decode(case.row.alert).fields
    action = Action(
        id=str(uuid.uuid4()),
        finding=ActedOn(
            uid=uid,
            chain=case.row.chain,
            title=case.row.title,
            digest=case.row.digest,
            severity_id=Severity(case.row.severity_id),
            value_usd=case.row.value_usd,
            detectors=fields.finding_info.types,
            watched_groups=fields.unmapped.watched_groups,
            replay=fields.unmapped.replay,
        ),
        number=case.history[-1].number + 1 if case.history else 1,
        at_ms=now_ms(),
        author=author,
        kind=kind,
        note=request.note,
        assignee=assignee if kind is ActionKind.ASSIGN else "",
        verdict=request.verdict,
        addresses=tuple(label.address for label in labels),
    )
    add_labels(connection, labels)
    add_actions(connection, [action], is_published=False)


def verdicts_of(connection: Connection, action: Action) -> list[Label]:
    """Return the present verdicts on an action's addresses, to be published with it."""
    held = labels_of(connection, map(from_hex, action.addresses))
    key = VERDICT, action.finding.chain
    return [label for own in held.values() for label in own if (label.source, label.chain) == key]


def _case(connection: Connection, uid: str) -> _Case:
    joined = findings.join(alerts, alerts.c.uid == findings.c.uid)
    query = select(*SUMMARY_COLUMNS, alerts.c.alert).select_from(joined)
    check_built(connection.execute(select(store.c.is_built)).one())
    if not (row := connection.execute(query.where(findings.c.uid == printable(uid))).first()):
        raise NotFoundError("there is no such finding here")
    history = histories_of(connection, [uid])[uid]
    named = connection.execute(select(mentions.c.subject, mentions.c.roles).filter_by(uid=uid))
    suspects = sorted(address for address, roles in named if Role.SUSPECT in from_lines(roles))
    labels = labels_of(connection, suspects)
    triage = triage_of(history, row.digest, is_closed=bool(row.closure_reason))
    unlisted = (it for it in suspects if not _is_listed(labels[it], row.chain, triage.resolution))
    return _Case(row, history, triage, labels, open_to_verdict=list(map(to_hex, unlisted)))


def _is_listed(labels: Sequence[Label], chain: Chain, resolution: Action | None) -> bool:
    """Return whether an address has a label, other than from this finding's own resolution."""
    return any(
        label.holds_on(chain) and label.holds_at(now_ms()) and not label.withdrawal
        for label in labels
        if not (resolution and _is_given_by(label, resolution))
    )


def _is_given_by(label: Label, resolution: Action) -> bool:
    said = label.source, label.author, label.note, label.kind is LabelKind.FRAUD
    is_alike = said == (VERDICT, resolution.author, resolution.note, resolution.verdict)
    return is_alike and label.address in resolution.addresses


def _check_request(request: ActionRequest) -> None:
    is_resolution = request.kind is ActionKind.RESOLVE
    if is_resolution != (request.verdict is not None):
        raise InputError("a verdict, true or false, goes with resolve and with nothing else")
    if request.addresses is not None and not is_resolution:
        raise InputError("addresses go only with resolve")
    if request.assignee is not None and request.kind is not ActionKind.ASSIGN:
        raise InputError("an assignee goes only with assign")
    if request.kind is ActionKind.COMMENT and not request.note.strip():
        raise InputError("a comment needs a note")


def _check_state(case: _Case, request: ActionRequest, author: str, assignee: str) -> None:
    kind, status, holder = request.kind, case.triage.status, case.triage.assignee
    if kind is ActionKind.COMMENT:
        if sum(action.kind is kind for action in case.history) >= MAX_COMMENTS:
            raise InputError(f"this finding has reached the limit of {MAX_COMMENTS:,} comments")
        return
    if request.version is not None:
        seen, now = request.version.partition("."), case.version.partition(".")
        if seen[0] != now[0]:
            raise ConflictError(f"nothing was done, as {case.last_change()} in the meantime")
        if seen != now and kind is ActionKind.RESOLVE:
            raise ConflictError("nothing was done, as the finding has grown since you read it")
    if kind is ActionKind.REOPEN:
        if status is not Status.RESOLVED:
            raise ConflictError("only a resolved finding can be reopened")
    elif status is Status.CLOSED:
        raise ConflictError(f"the stream has closed this finding ({case.row.closure_reason})")
    elif status not in OPEN or (kind is ActionKind.ACKNOWLEDGE and status is not Status.NEW):
        raise ConflictError(f"it is already {status}: {case.last_change()}")
    if (
        kind is ActionKind.ASSIGN
        and request.version is None
        and holder not in ("", author, assignee)
    ):
        raise ConflictError(f"{holder} has it. To take it over, send its version, or --take-over")


def _verdicts(case: _Case, request: ActionRequest, author: str) -> list[Label]:
    chosen = case.open_to_verdict
    if request.addresses is not None:
        chosen = sorted({address.lower() for address in request.addresses})
    if others := sorted(set(chosen).difference(case.open_to_verdict)):
        raise ConflictError(f"{others[0]} is no suspect of this finding, or already has a label")
    if len(chosen) > MAX_VERDICTS:
        raise InputError(f"a resolution may label {MAX_VERDICTS:,} suspects: choose addresses")
    claims = (
        Claim(
            address=address,
            chain=case.row.chain,
            source=VERDICT,
            kind=LabelKind.FRAUD if request.verdict else LabelKind.BENIGN,
            author=author,
            note=request.note,
        )
        for address in chosen
    )
    return [verdict_label(claim, case.labels[from_hex(claim.address)]) for claim in claims]


def _withdrawals(
    connection: Connection, case: _Case, request: ActionRequest, author: str
) -> list[Label]:
    """Withdraw the resolution's verdicts, but for any that someone has replaced since."""
    assert case.triage.resolution is not None
    resolution = case.triage.resolution
    withdrawal = Withdrawal(by_analyst=True, author=author, note=request.note)
    return [
        withdrawn_label(label, withdrawal)
        for label in verdicts_of(connection, resolution)
        if not label.withdrawal and _is_given_by(label, resolution)
    ]
