"""Tests what an alerter that does its work again adds to the alerts topic."""

import json
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from tests.findings import BLOCK, a_signal, an_incident
from txhound.alerts.finding import RevisionCause
from txhound.alerts.ocsf import coverage_gap_alert, to_ocsf
from txhound.chain.networks import BSC
from txhound_services.alerter.revisions import PublishedRevisions
from txhound_services.kafka.messages import Message

CLOSED = 0


def revisions_of(*states):
    """Return the alerts of a finding that has each of these victims in turn, or is closed."""
    findings = (
        an_incident(a_signal(victim=state, block=BLOCK + state))
        if state
        else an_incident(cause=RevisionCause.ORPHANED)
        for state in states
    )
    return [
        to_ocsf(replace(finding, uid="f", revision=n), detected_at_ms=1, replay=False)
        for n, finding in enumerate(findings, start=1)
    ]


def started(topic, state=None, identity="topic"):
    revisions = PublishedRevisions()
    if state:
        revisions.restore(state)
    start = revisions.unread_offset(identity, len(topic))
    revisions.read([Message(n, None, json.dumps(a).encode()) for n, a in enumerate(topic)][start:])
    return revisions


def redo(topic, alerts):
    revisions = started(topic)
    sent = [it for alert in alerts for it in revisions.to_send(alert)]
    return sent + revisions.caught_up()


STATES = st.lists(st.integers(0, 3), max_size=4).map(lambda states: [1, *states])


@given(STATES, STATES, st.data())
def test_consumers_end_up_current_and_no_id_is_used_twice_across_a_crash(first, second, data):
    topic, (*redone, later) = revisions_of(*first), revisions_of(*second, 9)
    saved_at = data.draw(st.integers(0, len(redone)))
    revisions = started(topic)
    for alert in redone[:saved_at]:
        topic += revisions.to_send(alert)
    state = revisions.checkpoint()

    for _ in range(2):
        for alert in redone[saved_at:]:
            topic += revisions.to_send(alert)
        topic += revisions.caught_up()
        assert topic[-1]["resources"] == redone[-1]["resources"]
        assert topic[-1]["is_alert"] == redone[-1]["is_alert"]
        survivor, revisions = revisions, started(topic, state)
    topic += survivor.to_send(later)

    assert topic[-1]["resources"] == later["resources"]
    assert [a["metadata"]["uid"] for a in topic] == [f"f:{n + 1}" for n in range(len(topic))]


def test_the_same_work_sends_only_what_the_topic_lacks():
    alerts = revisions_of(1, CLOSED, 1, 2, 3)

    assert redo(alerts[:3], alerts) == alerts[3:]


def test_another_way_to_the_same_facts_in_other_words_sends_nothing():
    reworded = [alert | {"message": "other words"} for alert in revisions_of(1, 2, 1, 3)]

    assert redo(revisions_of(1, 3), reworded) == []


def test_a_new_revision_updates_reopens_or_closes_what_consumers_have():
    cases = [((1, 2), (3,)), ((1, CLOSED), (1,)), ((1, 2), (1, CLOSED))]

    sent = [alert for old, new in cases for alert in redo(revisions_of(*old), revisions_of(*new))]

    assert [alert["activity_name"] for alert in sent] == ["Update", "Create", "Close"]
    assert [alert["unmapped"]["revision"] for alert in sent] == [3, 3, 3]


def test_a_finding_that_the_rebuild_never_raised_goes_on_above_the_topics_revision():
    topic = revisions_of(1, 2)
    restarted = started(topic, started(topic).checkpoint())
    assert restarted.caught_up() == []

    (alert,) = restarted.to_send(*revisions_of(3))

    assert alert["metadata"]["uid"] == "f:3"


def test_a_gap_is_not_reported_again_and_junk_on_the_topic_is_passed_over():
    gap, again = (
        coverage_gap_alert(BSC, 1, 2, "lost", detected_at_ms=ms, replay=False) for ms in (1, 2)
    )

    assert redo([gap, "junk", {"class_uid": 2004}], [again]) == []


def test_an_offset_in_a_topic_that_was_made_anew_is_not_trusted():
    revisions = started(revisions_of(1, 2))

    assert [revisions.unread_offset(topic, 5) for topic in ("topic", "another")] == [2, 0]
