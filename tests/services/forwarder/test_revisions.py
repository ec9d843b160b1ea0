"""Which revisions of the alerter's own findings reach a destination, with no Kafka."""

import json
import shutil
import sqlite3
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import structs

from tests.findings import BLOCK, a_flag, a_signal, an_incident
from tests.services.forwarder.receivers import (
    KINDS,
    SlackReceiver,
    SplunkReceiver,
    WebhookReceiver,
    an_alert,
)
from txhound.alerts.finding import RevisionCause
from txhound.alerts.ocsf import to_ocsf
from txhound.alerts.severity import Severity
from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.forwarder.service import ForwarderService, SentFindings
from txhound_services.kafka.messages import Message
from txhound_services.kafka.outages import InterruptedWaitError, OutageRetry
from txhound_services.kafka.topics import Topic

BAITS = [
    a_signal(victim=n, block=BLOCK + n, detector="address-poisoning", severity=Severity.MEDIUM)
    for n in range(9)
]


def a_forwarder(receiver, folder, **changes):
    destinations = {"soc": receiver.settings(**changes)}
    own = Settings(state_dir=folder, destinations=destinations, max_findings=2)
    (service,) = ForwarderService.instances(own)
    context = SimpleNamespace(service=service.name, settings=own, outage_retry=OutageRetry())
    service.begin(context)
    return service.open(context, Topic.ALERTS, 0), context.outage_retry


def forward(forwarder, findings, start=0):
    for offset, finding in list(enumerate(findings))[start:]:
        alert = to_ocsf(replace(finding, revision=offset + 1), detected_at_ms=1, replay=False)
        forwarder.handle(Message.of(offset, [], json.dumps(alert).encode()))
    forwarder.tick()


def revisions(receiver):
    return [int(uid.rpartition(":")[2]) for uid in receiver.uids]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_closure_follows_its_finding_below_the_least_severity(start, tmp_path, kind):
    receiver, drain, bait = start(kind), an_incident(), an_incident(BAITS[0])
    closures = [
        replace(bait, cause=cause, merged_into="heir") for cause in RevisionCause if cause.closes
    ]
    history = [bait, *(finding for closure in closures for finding in (drain, closure))]

    forward(a_forwarder(receiver, tmp_path, least_severity="high")[0], history)

    assert revisions(receiver) == list(range(2, 10))
    for reason in ("reorg", "verdict", "merged", "withdrawn"):
        said = f"Closed ({reason})" if kind is SlackReceiver else f'"closure_reason":"{reason}"'
        assert any(said.encode() in request.body for request in receiver.requests)


@pytest.mark.parametrize(
    ("kind", "changes", "expected"),
    [
        (SlackReceiver, {}, [1, 3, 4, 6, 7]),
        (SplunkReceiver, {"updates": "notable"}, [1, 3, 4, 6, 7]),
        (SlackReceiver, {"updates": "all"}, [1, 2, 3, 4, 5, 6, 7]),
        (SplunkReceiver, {}, [1, 2, 3, 4, 5, 6, 7]),
    ],
)
def test_one_more_bait_is_not_notable_but_one_more_loss_is(
    start, tmp_path, kind, changes, expected
):
    first, second = (structs.replace(BAITS[n], severity=Severity.CRITICAL) for n in (2, 4))
    signals = [*BAITS[:2], first, BAITS[3], second]
    growing = [replace(an_incident(*signals[:n]), model_signals=(a_flag(),)) for n in (2, 3, 4, 5)]
    history = [an_incident(*signals[:1]), an_incident(*signals[:2]), *growing]
    receiver = start(kind)

    forward(
        a_forwarder(receiver, tmp_path, **changes)[0],
        [*history, replace(history[-1], cause=RevisionCause.CLEARED)],
    )

    assert revisions(receiver) == expected


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.booleans(), min_size=1, max_size=6), st.data())
def test_a_stop_at_any_request_loses_no_change_of_a_finding(start, tmp_path_factory, closed, data):
    history = [
        an_incident(cause=RevisionCause.ORPHANED if is_closed else RevisionCause.RAISED)
        for is_closed in closed
    ]
    changes = [n + 1 for n, state in enumerate(closed) if n == 0 or state != closed[n - 1]]
    receiver, folder = start(SlackReceiver), tmp_path_factory.mktemp("state")
    fatal = data.draw(st.sampled_from(changes))
    forwarder, outage_retry = a_forwarder(receiver, folder)
    outage_retry.stopping.set()
    receiver.fault = lambda request: f':{fatal}"'.encode() in request.body and (503, "", None)

    with pytest.raises(InterruptedWaitError):
        forward(forwarder, history)
    receiver.answer_first()
    committed = data.draw(st.integers(0, fatal - 1))
    forward(a_forwarder(receiver, folder)[0], history, start=committed)

    assert set(changes) <= set(revisions(receiver))
    assert revisions(receiver)[-1] >= changes[-1]


def test_a_finding_is_owed_from_the_offset_at_which_it_was_first_sent(tmp_path):
    SentFindings(tmp_path / "sent").add({"a": 5})
    sent = SentFindings(tmp_path / "sent")
    sent.add({"a": 9})

    assert [sent.was_sent_before("a", offset) for offset in (4, 5, 6)] == [False, True, True]


def test_no_delivered_revision_is_sent_again_however_many_findings_came_since(start, tmp_path):
    receiver = start(WebhookReceiver)
    alerts = [an_alert("a"), an_alert("a", revision=2), *map(an_alert, "bcd")]

    for run in (alerts, [*alerts, an_alert("a", revision=3)]):
        forwarder, _ = a_forwarder(receiver, tmp_path)
        for offset, alert in enumerate(run):
            forwarder.handle(Message.of(offset, [], json.dumps(alert).encode()))
        forwarder.tick()

    assert receiver.uids == ["a:1", "a:2", "b:1", "c:1", "d:1", "a:3"]


def test_a_file_from_a_backup_does_not_hide_that_a_finding_was_reopened(start, tmp_path):
    receiver, causes = start(SlackReceiver), ("raised", "reorg", "reopened")
    history = [an_incident(cause=RevisionCause(cause)) for cause in causes]
    forward(a_forwarder(receiver, tmp_path / "live")[0], history[:1])
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    forward(a_forwarder(receiver, tmp_path / "live")[0], history[:2], start=1)

    forward(a_forwarder(receiver, tmp_path / "backup")[0], history, start=2)

    assert revisions(receiver) == [1, 2, 3]


def test_a_file_of_version_1_keeps_its_findings(tmp_path):
    sqlite3.connect(tmp_path / "sent").executescript(
        "CREATE TABLE sent (uid TEXT PRIMARY KEY, first_offset INTEGER NOT NULL, gist BLOB);"
        "INSERT INTO sent VALUES ('confirmed', 3, x'07'), ('unsure', 4, NULL);"
        "PRAGMA user_version = 1;"
    )

    for sent in (SentFindings(tmp_path / "sent"), SentFindings(tmp_path / "sent")):
        assert sent.last_delivered("confirmed") == (1, b"\x07")
        assert sent.last_delivered("unsure") == (0, None)
        assert [sent.was_sent_before("unsure", offset) for offset in (3, 4)] == [False, True]


def test_a_file_of_a_later_version_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "sent").execute("PRAGMA user_version = 3")

    with pytest.raises(InputError, match="format version 3"):
        SentFindings(tmp_path / "sent")


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "sent").write_text("not a database" * 99)

    with pytest.raises(InputError, match="sent: cannot be used"):
        SentFindings(tmp_path / "sent")
