"""`RetryingSender` against each kind of receiver, with no Kafka."""

import json
import threading
import time
from email.utils import formatdate
from itertools import pairwise

import pytest
from structlog.testing import capture_logs

from tests.ocsf_schema import validate_ocsf
from tests.services.forwarder.receivers import (
    KINDS,
    POISON,
    SECRET,
    URL_TOKEN,
    Answer,
    ElasticReceiver,
    PagerDutyReceiver,
    SlackReceiver,
    SplunkReceiver,
    WebhookReceiver,
    an_alert,
)
from txhound.alerts.ocsf import coverage_gap_alert
from txhound.alerts.severity import Severity
from txhound.chain.networks import BSC
from txhound.setting_tables import DestinationSettings
from txhound_services.forwarder.alert import (
    ForwardedAlert,
    heartbeat_alert,
    refusal_alert,
    trial_alert,
)
from txhound_services.forwarder.delivery import RetryingSender, destination_client
from txhound_services.kafka.outages import InterruptedWaitError, OutageRetry

WRONG = "d3Jvbmctd3Jvbmctd3Jvbmctd3Jvbmctd3Jvbmc="


class Pauses(threading.Event):
    """Notes the pauses instead of making them, and says to stop at the twelfth."""

    def __init__(self):
        super().__init__()
        self.seconds = []

    def wait(self, timeout=None):
        self.seconds.append(timeout)
        return len(self.seconds) >= 12


def a_sender(receiver, pauses=None, **changes):
    endpoint = destination_client("soc", DestinationSettings(**receiver.settings(**changes)))
    return RetryingSender(endpoint, "live", OutageRetry(pauses or Pauses()))


def alerts(count, poisoned=()):
    return [
        ForwardedAlert.of(an_alert(n, desc=POISON if n in poisoned else None)) for n in range(count)
    ]


def paused(sender):
    with pytest.raises(InterruptedWaitError):
        sender.deliver(alerts(3))
    return sender.trouble


@pytest.mark.parametrize("kind", KINDS)
def test_alerts_of_any_shape_arrive_in_order_through_failures(start, kind):
    receiver = start(kind)
    receiver.answer_first(Answer(500), Answer(0), Answer(429), Answer(302), Answer(503, "<html>"))
    gap = coverage_gap_alert(BSC, 5, 9, "no node", detected_at_ms=1, replay=False)
    sent, sender = [*alerts(3), ForwardedAlert.of(gap)], a_sender(receiver)

    assert sender.deliver(sent) == {}

    assert receiver.uids == [alert.uid for alert in sent]
    assert sender.trouble is None


@pytest.mark.parametrize("kind", KINDS)
def test_a_refused_alert_is_given_back_and_the_others_arrive(start, kind):
    receiver = start(kind)

    refusals = a_sender(receiver).deliver(alerts(7, poisoned={2, 6}))

    assert set(refusals) == {2, 6}
    assert set(receiver.uids) == {f"{n}:1" for n in (0, 1, 3, 4, 5)}
    assert receiver.own_alerts("refusal")


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_credential_pauses_with_growing_waits_and_refuses_nothing(start, kind):
    receiver, pauses = start(kind), Pauses()
    wrong = {"url": f"{receiver.origin}/revoked"} if kind is SlackReceiver else {"secret": WRONG}

    assert "cannot deliver to soc: HTTP 4" in paused(a_sender(receiver, pauses, **wrong))

    assert all(later == min(2 * earlier, 30) for earlier, later in pairwise(pauses.seconds))
    assert pauses.seconds[-1] == 30


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (SlackReceiver, Answer(200, "<html>Sign in</html>")),
        (SlackReceiver, Answer(410, "channel_is_archived")),
        (SlackReceiver, Answer(400, "invalid_token")),
        (SplunkReceiver, Answer(200, "<html>Sign in</html>")),
        (SplunkReceiver, Answer(400, {"text": "Incorrect index", "code": 7})),
        (ElasticReceiver, Answer(200, {"tagline": "You Know, for Search"})),
        (ElasticReceiver, Answer(200, {"errors": False, "items": [{"create": {"status": 201}}]})),
        (ElasticReceiver, Answer(413)),
        (WebhookReceiver, Answer(404)),
    ],
)
def test_a_reply_that_is_no_receipt_and_no_fault_of_the_alert_pauses(start, kind, answer):
    receiver = start(kind)
    receiver.fault = lambda request: answer

    assert f"HTTP {answer.status}" in paused(a_sender(receiver))


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        ((400, "index_closed_exception"), "Open the index"),
        ((400, "illegal_argument_exception"), "the alert is not at fault"),
        ((403, "security_exception"), "`create_doc`"),
        ((429, "cluster_block_exception"), "write block"),
    ],
)
def test_an_index_that_takes_no_document_pauses(start, failure, remedy):
    receiver = start(ElasticReceiver)
    receiver.item_fault = lambda uid: failure

    trouble = paused(a_sender(receiver))

    assert failure[1] in trouble
    assert remedy in trouble


@pytest.mark.parametrize("code", [24, 25])
def test_events_that_splunk_takes_with_a_warning_are_not_sent_again(start, code):
    receiver = start(SplunkReceiver)
    receiver.answer_first(Answer(200, {"text": "Nearly full", "code": code}))

    assert a_sender(receiver).deliver(alerts(3)) == {}
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(("status", "code"), [(500, 8), (503, 9), (503, 23), (429, 26), (429, 27)])
def test_events_that_splunk_has_no_room_for_are_sent_again_with_no_error(start, status, code):
    receiver = start(SplunkReceiver)
    receiver.answer_first(Answer(status, {"code": code}))

    with capture_logs() as logs:
        assert a_sender(receiver).deliver(alerts(2)) == {}

    assert receiver.uids == ["0:1", "1:1"]
    assert "error" not in [line["log_level"] for line in logs]


@pytest.mark.parametrize("kind", [*KINDS, PagerDutyReceiver])
def test_after_a_410_nothing_more_is_sent_and_no_alert_is_given_up(start, kind):
    receiver = start(kind)
    receiver.answer_first(Answer(410))
    sender = a_sender(receiver, heartbeat_minutes=kind is not PagerDutyReceiver)

    assert "restart the forwarder" in paused(sender)
    sender.send_heartbeat()

    assert len(receiver.requests) == 1


def test_a_410_to_a_heartbeat_or_a_refusal_notice_also_stops_the_sending(start):
    beating, refusing = start(WebhookReceiver), start(WebhookReceiver)
    beating.answer_first(Answer(410))
    refusing.answer_first(Answer(422), Answer(410))
    sender = a_sender(beating, heartbeat_minutes=1)

    sender.send_heartbeat()

    assert "HTTP 410" in paused(sender)
    assert "HTTP 410" in paused(a_sender(refusing))
    assert (len(beating.requests), len(refusing.requests)) == (1, 2)


@pytest.mark.parametrize(
    ("kind", "answer", "remedy"),
    [
        (WebhookReceiver, Answer(308), "redirects to"),
        (WebhookReceiver, Answer(401), "`secret`"),
        (WebhookReceiver, Answer(405, "x" * 5000), "check `url`"),
        (WebhookReceiver, Answer(410), "Set a new `url`"),
        (SlackReceiver, Answer(400, "user_not_found"), "Make a new incoming webhook"),
        (SlackReceiver, Answer(403, "action_prohibited"), "Ask an admin"),
        (SlackReceiver, Answer(410, "channel_is_archived"), "Unarchive"),
        (SplunkReceiver, Answer(403, {"code": 1}), "Enable the token"),
        (SplunkReceiver, Answer(400, {"code": 7}), "Set `index`"),
        (SplunkReceiver, Answer(400, {"code": 10}), "Turn off indexer acknowledgement"),
        (SplunkReceiver, Answer(200, {"code": 17}), "not to its health check"),
        (SplunkReceiver, Answer(400, {"code": 21}), "Set `secret`"),
        (PagerDutyReceiver, Answer(400, "Invalid routing key"), "the alert is not at fault"),
    ],
)
def test_a_failure_that_will_not_pass_is_one_error_that_says_what_to_do(
    start, kind, answer, remedy
):
    receiver = start(kind)
    receiver.fault = lambda request: answer

    with capture_logs() as logs:
        trouble = paused(a_sender(receiver))

    assert remedy in trouble
    assert [line["cause"] for line in logs if line["log_level"] == "error"] == [trouble]


def test_an_alert_that_a_data_stream_puts_in_its_failure_store_counts_as_refused(start):
    receiver = start(ElasticReceiver)
    items = [{"create": {"status": 201}}, {"create": {"status": 201, "failure_store": "used"}}]
    receiver.answer_first(Answer(200, {"errors": False, "items": items}))

    refusals = a_sender(receiver).deliver(alerts(2))

    assert list(refusals) == [1]
    assert "::failures" in refusals[1]


def test_only_the_items_that_a_bulk_reply_defers_are_sent_again(start):
    receiver, busy = start(ElasticReceiver), {"1:1": (429, "es_rejected_execution_exception")}
    receiver.item_fault = lambda uid: busy.pop(uid, None)
    sender = a_sender(receiver)

    assert list(sender.deliver(alerts(4, poisoned={3}))) == [3]
    assert len(receiver.requests[-1].body.splitlines()) == 2
    assert sender.deliver(alerts(3)) == {}
    assert receiver.uids == ["0:1", "2:1", "1:1"]


@pytest.mark.parametrize("kind", [SplunkReceiver, ElasticReceiver])
def test_a_request_that_is_too_large_is_split(start, kind):
    receiver = start(kind)
    receiver.fault = lambda request: Answer(413) if len(request.body) > 3000 else None

    assert a_sender(receiver).deliver(alerts(9)) == {}
    assert receiver.uids == [f"{n}:1" for n in range(9)]


@pytest.mark.parametrize(("asked", "seconds"), [("120", 120), ("9" * 30, 900), (None, 300)])
def test_nothing_is_sent_before_the_time_that_the_receiver_asks_for(start, asked, seconds):
    receiver, pauses = start(WebhookReceiver), Pauses()
    receiver.answer_first(Answer(429, "", asked or formatdate(time.time() + 300, usegmt=True)))

    paused(a_sender(receiver, pauses))

    assert pauses.seconds[0] == pytest.approx(seconds, abs=10)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_an_error_page_that_repeats_the_request_shows_no_secret(start, kind):
    receiver = start(kind)
    receiver.fault = lambda r: Answer(502, f"\x1b[2J {r.path} {r.headers['Authorization']}")
    url = receiver.origin.replace("//", "//me:pw-of-mine@") + f"/{URL_TOKEN}?sig=in-the-query"

    trouble = paused(a_sender(receiver, url=url))

    sent_login = receiver.requests[0].headers["Authorization"].split()[1]
    assert "HTTP 502" in trouble
    for secret in (URL_TOKEN, "in-the-query", "pw-of-mine", SECRET, sent_login, "\x1b"):
        assert secret not in trouble


def test_a_heartbeat_goes_once_a_period_and_its_failure_is_trouble(start):
    well, broken = start(WebhookReceiver), start(WebhookReceiver)
    senders = [
        a_sender(well, heartbeat_minutes=10**6),
        a_sender(broken, heartbeat_minutes=10**6, secret=WRONG),
        a_sender(well),
    ]

    for sender in senders * 3:
        sender.send_heartbeat()

    assert (len(well.own_alerts("heartbeat")), len(broken.requests)) == (1, 1)
    assert [bool(sender.trouble) for sender in senders] == [False, True, False]


def test_the_forwarders_own_alerts_are_valid_ocsf():
    validate_ocsf(trial_alert("live", Severity.HIGH).document)
    validate_ocsf(heartbeat_alert("live", 0).document)
    validate_ocsf(refusal_alert("live", alerts(12)).document)


def test_each_receiver_gets_the_whole_alert_at_the_time_that_it_was_raised(start):
    webhook, splunk, elastic = map(start, (WebhookReceiver, SplunkReceiver, ElasticReceiver))
    alert = an_alert("whole") | {"time": 1_600_000_000_000}
    alert["metadata"]["processed_time"] = 1_704_153_600_250

    a_sender(webhook).deliver([ForwardedAlert.of(alert)])
    a_sender(splunk, index="chain").deliver([ForwardedAlert.of(alert)])
    a_sender(elastic, index="chain").deliver([ForwardedAlert.of(alert)])

    assert webhook.documents == splunk.documents == [alert]
    assert elastic.documents == [alert | {"@timestamp": "2024-01-02T00:00:00.250+00:00"}]
    event = json.loads(splunk.requests[0].body)
    assert (event["time"], event["index"]) == (1_704_153_600.25, "chain")
    assert b'{"create":{"_index":"chain","_id":"whole:1"}}\n' in elastic.requests[0].body
