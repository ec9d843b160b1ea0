"""The API among the other services."""

import json

import pytest

from tests.chains import a_phishing_chain
from tests.findings import a_signal, an_incident
from tests.services.api.serving import Api, alert_of, hexed
from tests.services.forwarder.conftest import start  # noqa: F401
from tests.services.forwarder.receivers import PagerDutyReceiver, WebhookReceiver
from tests.services.forwarder.test_service import publish
from tests.services.kafka.stack import PIPELINE, Stack
from txhound.alerts.severity import Severity
from txhound.chain.networks import ETHEREUM
from txhound_services.kafka.labels import published_labels
from txhound_services.kafka.outages import OutageError
from txhound_services.kafka.raw import Revert
from txhound_services.kafka.topics import Topic

pytestmark = pytest.mark.slow
DRAIN = an_incident()


def serving(stack, tokens=None, **settings):
    return Api(stack.settings.model_copy(update=settings), tokens, uses_kafka=True)


def wait_for_findings(stack, api, count):
    stack.wait(lambda: api.answers() and len(api.uids(status="all")) == count, "the findings")


def test_a_false_verdict_reaches_the_alerter_and_a_reorg_undoes_activity(tmp_path, memory_kafka):
    chain = a_phishing_chain()
    with Stack(tmp_path, memory_kafka) as stack, serving(stack) as api:
        stack.start(*PIPELINE)
        stack.send(chain.records(), replay=False)
        wait_for_findings(stack, api, 1)
        stack.wait(lambda: api.address("thief")["examined_block"] == chain.block, "the alerter")
        stack.wait(lambda: api.address("thief")["score"], "the score")
        thief = api.address("thief")
        assert (thief["is_accused"], thief["first_block"]) == (True, 1001)

        path = f"findings/{thief['findings'][0]['uid']}"
        api.get(f"{path}/actions", {"kind": "resolve", "verdict": False, "note": "our own"})
        stack.wait(lambda: api.get(path)["closure_reason"] == "verdict", "the closure")
        (label,) = published_labels(stack.broker)
        assert (label.address, label.kind, label.author) == (hexed("thief"), "benign", "first")
        assert api.get(path)["status"] == "resolved"

        stack.publisher.send(Topic.RAW, 0, Revert(chain=ETHEREUM, block=1005), b"")
        stack.publisher.flush()
        stack.wait(lambda: api.address("mule")["risk"] == "unknown", "the reorg")
        assert api.address("thief")["as_of_block"] == 1005


def test_replicas_share_one_store_and_pass_over_junk(tmp_path, kafka, postgres):
    findings = [an_incident(a_signal(suspect)) for suspect in range(40)]
    with (
        Stack(tmp_path, kafka, api_database=postgres.new_database()) as stack,
        serving(stack) as api,
        serving(stack, api.tokens) as replica,
    ):
        for topic in (Topic.RAW, Topic.SCORES, Topic.ALERTS, Topic.LABELS, Topic.ACTIONS):
            stack.publisher.send(topic, 0, None, b"junk", key="junk")
        stack.send(a_phishing_chain().records(), rows=5)
        publish(stack, map(alert_of, findings))
        wait_for_findings(stack, replica, len(findings))
        stack.wait(lambda: api.address("victim 29")["first_block"], "the blocks")

        api.act(findings[0], "comment", note="one")
        replica.act(findings[0], "comment", "second", note="two")

        assert [it["note"] for it in api.finding(findings[0])["history"]] == ["one", "two"]
        assert len({message.body for message in stack.messages(Topic.ACTIONS)}) == 3


def test_an_action_waits_in_the_store_while_kafka_is_down(tmp_path, memory_kafka, monkeypatch):
    def refuse(*_):
        raise OutageError("Kafka is down")

    monkeypatch.setattr("txhound_services.api.feed._PUBLISH_WAIT_SECONDS", 0.1)
    with Stack(tmp_path, memory_kafka) as stack:
        with serving(stack) as api:
            publish(stack, [alert_of(DRAIN)])
            wait_for_findings(stack, api, 1)
            api.feed.publish = refuse
            assert not api.act(DRAIN, "resolve", verdict=True).json()["is_published"]
            stack.wait(lambda: "down" in (api.get("status")["trouble"] or ""), "the trouble")

        with serving(stack, api.tokens) as restarted:
            stack.wait(lambda: restarted.finding(DRAIN)["is_published"], "the action")

        assert [len(stack.messages(it)) for it in (Topic.ACTIONS, Topic.LABELS)] == [1, 1]


def test_a_store_that_is_still_being_built_gives_no_answer(tmp_path, memory_kafka):
    with Stack(tmp_path, memory_kafka) as stack:
        api = serving(stack)
        api.feed.start = lambda: None
        with api:
            for path in (f"addresses/ethereum/{hexed(1)}", "findings", f"findings/{DRAIN.uid}"):
                assert api.call(path).status_code == 503


def test_actions_reach_the_destinations_that_got_the_finding(tmp_path, memory_kafka, start):  # noqa: F811
    hook, deaf, pager = start(WebhookReceiver), start(WebhookReceiver), start(PagerDutyReceiver)
    slight = an_incident(a_signal("other", severity=Severity.LOW))
    destinations = {
        "hook": hook.settings(),
        "deaf": deaf.settings(actions=False),
        "pager": pager.settings(),
    }
    with Stack(tmp_path, memory_kafka, destinations=destinations) as stack, serving(stack) as api:
        stack.start("forwarder")
        publish(stack, map(alert_of, [slight, DRAIN]))
        wait_for_findings(stack, api, 2)
        stack.wait(lambda: pager.incidents and hook.documents and deaf.documents, "the alert")
        api.act(slight, "acknowledge")
        api.act(DRAIN, "acknowledge")
        api.act(DRAIN, "comment", "second", note="calling the owner")
        api.act(DRAIN, "resolve", verdict=True)
        stack.wait(lambda: len(hook.documents) == 4 and not pager.incidents, "the actions")

    said = [it["unmapped"] for it in hook.documents[1:]]
    assert [(it["finding_uid"], it["author"], it["action"], it["verdict"]) for it in said] == [
        (DRAIN.uid, "first", "acknowledge", ""),
        (DRAIN.uid, "second", "comment", ""),
        (DRAIN.uid, "first", "resolve", "true"),
    ]
    events = [json.loads(request.body)["event_action"] for request in pager.requests]
    assert (events, len(deaf.documents)) == (["trigger", "acknowledge", "resolve"], 1)
