"""The forwarder as a process, between real Kafka and stand-in receivers."""

import itertools
import json
import threading

from tests.services.forwarder.receivers import (
    POISON,
    SECRET,
    URL_TOKEN,
    Answer,
    ElasticReceiver,
    SlackReceiver,
    SplunkReceiver,
    WebhookReceiver,
    an_alert,
)
from tests.services.kafka.stack import Stack
from txhound.alerts.severity import Severity
from txhound_services.kafka.messages import read_dead_letter
from txhound_services.kafka.topics import Topic, group_of


def publish(stack, alerts, partition=0):
    for alert in alerts:
        body = alert if isinstance(alert, bytes) else json.dumps(alert).encode()
        stack.publisher.send(Topic.ALERTS, partition, None, body, key="any")
    stack.publisher.flush()


def committed(stack, destination, partition=0):
    group = group_of(stack.settings.stream, f"forwarder.{destination}")
    return stack.broker.committed(group, Topic.ALERTS, partition) or 0


def drain(stack, *destinations):
    ends = stack.broker.end_offsets([(Topic.ALERTS, partition) for partition in range(3)])
    for name in destinations:
        stack.wait(
            lambda name=name: all(committed(stack, name, p) == end for (_, p), end in ends.items()),
            f"{name} to commit",
        )


def test_a_forwarder_killed_mid_delivery_loses_nothing_and_still_owes_closures(
    tmp_path, kafka, start
):
    pager, index = start(WebhookReceiver), start(ElasticReceiver)
    killed, hanging = threading.Event(), set()

    def hang_on(receiver, uid):
        def fault(request):
            if killed.is_set() or f'"{uid}"'.encode() not in request.body:
                return None
            hanging.add(receiver.kind)
            killed.wait(60)
            return Answer(0)

        receiver.fault = fault

    hang_on(pager, "20:1")
    hang_on(index, "30:1")
    destinations = {
        "pager": pager.settings(least_severity="high", timeout_seconds=45),
        "index": index.settings(least_severity="low", replays=True, timeout_seconds=45),
    }
    early = [an_alert("waning"), an_alert("slight", Severity.LOW), an_alert("old", replay=True)]
    flood = [an_alert("rising", Severity.LOW), an_alert("rising", revision=2)]
    flood += [an_alert(n) for n in range(40)]
    late = [
        an_alert("waning", Severity.MEDIUM, 2),
        an_alert("waning", Severity.LOW, 3, closed="verdict"),
        an_alert("slight", Severity.LOW, 2, closed="reorg"),
    ]
    with Stack(tmp_path, kafka, destinations=destinations) as stack:
        publish(stack, early)
        stack.start("forwarder")
        drain(stack, "pager", "index")
        publish(stack, flood)
        stack.wait(lambda: len(hanging) == 2, "both requests to hang")
        stack.kill("forwarder")
        killed.set()
        assert committed(stack, "pager") <= len(early) + 2 + 20
        assert committed(stack, "index") <= len(early) + 2 + 30

        publish(stack, late)
        stack.start("forwarder")
        drain(stack, "pager", "index")
        assert stack.stop("forwarder") == 0

    numbered = [f"{n}:1" for n in range(40)]
    first_times = list(dict.fromkeys(pager.uids))
    assert first_times == ["waning:1", "rising:2", *numbered, "waning:2", "waning:3"]
    assert pager.uids.count("waning:1") == 1
    assert index.uids == [alert["metadata"]["uid"] for alert in early + flood + late]


def test_failing_throttling_and_dead_receivers_lose_nothing_and_hold_up_no_other(
    tmp_path, kafka, start
):
    pager, splunk, chat = start(WebhookReceiver), start(SplunkReceiver), start(SlackReceiver)
    moods = itertools.cycle([None, Answer(500), None, None, Answer(0), None, None])
    throttling = itertools.chain([Answer(429, "", "1")], moods)
    pager.fault = lambda request: next(throttling)
    splunk.fault = lambda request: Answer(403, f"no {request.headers['Authorization']}")
    chat.fault = lambda request: Answer(404, f"no_service {request.path}")
    destinations = {
        "pager": pager.settings(heartbeat_minutes=600, since="2020-01-01T00:00:00Z"),
        "splunk": splunk.settings(),
        "chat": chat.settings(),
    }
    poisoned, stale = an_alert("bad", desc=POISON), an_alert("stale")
    stale["metadata"]["processed_time"] = 1
    wanted = {f"{n}:1" for n in range(30)}
    options = {"destinations": destinations, "stall_seconds": 2, "log_level": "debug"}
    with Stack(tmp_path, kafka, **options) as stack:
        publish(stack, [*map(an_alert, range(10)), poisoned, b"junk", stale])
        publish(stack, map(an_alert, range(10, 30)), partition=2)
        stack.start("forwarder")

        drain(stack, "pager")
        assert sorted(pager.uids) == sorted(wanted)
        assert pager.requests[1].at - pager.requests[0].at >= 1
        stack.wait(lambda: splunk.requests and chat.requests, "the others to try")
        stack.wait(lambda: stack.get("forwarder", "/health")[1].count("HTTP 40") == 2, "trouble")
        status, health = stack.get("forwarder", "/health")
        assert status == 503
        assert "cannot deliver to splunk: HTTP 403" in health
        assert [committed(stack, name, p) for name in ("splunk", "chat") for p in (0, 2)] == [0] * 4

        splunk.answer_first()
        drain(stack, "splunk")
        metrics = stack.get("forwarder", "/metrics")[1]
        assert stack.stop("forwarder") == 0
        assert committed(stack, "chat") == 0
        letters = [(read_dead_letter(m), m.body) for m in stack.messages(Topic.DEAD_LETTERS)]

    assert set(splunk.uids) == wanted | {"stale:1"}
    assert sorted((letter.service, body) for letter, body in letters) == [
        (f"forwarder.{name}", body)
        for name in ("pager", "splunk")
        for body in (b"junk", json.dumps(poisoned).encode())
    ]
    for line in (
        'txhound_forwarded_total{destination="pager",outcome="delivered"} 30.0',
        'txhound_forwarded_total{destination="pager",outcome="refused"} 1.0',
        'txhound_forward_paused{destination="chat"} 1.0',
        'txhound_forward_paused{destination="splunk"} 0.0',
        'txhound_forward_lag_alerts{destination="chat",partition=',
    ):
        assert line in metrics
    assert any(b"forwarder-heartbeat" in request.body for request in pager.requests)
    for secret in (SECRET, URL_TOKEN):
        assert secret not in stack.log("forwarder") + health + metrics + str(letters)
