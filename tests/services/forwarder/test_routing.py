"""Which alerts a destination gets, and what PagerDuty and Apprise's services are sent."""

import json

import pytest

from tests.services.forwarder.receivers import (
    SECRET,
    URL_TOKEN,
    Answer,
    PagerDutyReceiver,
    Receiver,
    WebhookReceiver,
    an_alert,
)
from tests.services.forwarder.test_service import drain, publish
from tests.services.kafka.stack import Stack
from txhound.alerts.severity import Severity
from txhound.errors import InputError
from txhound.setting_tables import DestinationSettings
from txhound_services.forwarder.alert import ForwardedAlert
from txhound_services.forwarder.delivery import destination_client
from txhound_services.forwarder.formats import Fate

HOSTILE = "<b>x</b> [click](https://evil.example) @everyone `y` *z*"


def about(name, types=("outflow",), **unmapped):
    alert = an_alert(name) | {"remediation": {"desc": "Move what is left."}}
    alert["finding_info"]["types"] = list(types)
    alert["unmapped"] |= {"chain": "ethereum", "value_usd": 10.0, "watched_groups": [], **unmapped}
    return alert


def send(settings, alert):
    client = destination_client("soc", DestinationSettings(**settings))
    return client.send_one(ForwardedAlert.of(alert))


def test_each_destination_gets_what_passes_all_its_filters_and_then_its_closure(
    tmp_path, memory_kafka, start
):
    filters = {
        "group": {"groups": "Cold"},
        "detector": {"detectors": ["sanctions", "exploit"]},
        "chain": {"chains": ["base"]},
        "dollars": {"least_dollars": 1000},
        "both": {"groups": ["cold"], "least_dollars": 1000},
    }
    receivers = {name: start(WebhookReceiver) for name in filters}
    destinations = {name: receivers[name].settings(**own) for name, own in filters.items()}
    alerts = [
        about("none"),
        about("group", watched_groups=["hot", "cold"]),
        about("detector", types=["exposure", "sanctions"]),
        about("chain", chain="base"),
        about("dollars", value_usd=1000),
        about("both", value_usd=5000, watched_groups=["cold"]),
        an_alert("both", Severity.LOW, 2, closed="reorg"),
    ]
    with Stack(tmp_path, memory_kafka, destinations=destinations) as stack:
        publish(stack, alerts)
        stack.start("forwarder")
        drain(stack, *filters)

    both = ["both:1", "both:2"]
    assert {name: receiver.uids for name, receiver in receivers.items()} == {
        "group": ["group:1", *both],
        "detector": ["detector:1"],
        "chain": ["chain:1"],
        "dollars": ["dollars:1", *both],
        "both": both,
    }


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"detectors": ["outflwo"]}, "detectors: 'outflwo' is none of"),
        ({"heartbeat_minutes": 5}, "a heartbeat would page someone"),
        ({"secret": None}, "integration key"),
        ({"kind": "apprise", "secret": None, "url": f"nothing://{URL_TOKEN}"}, "Apprise knows"),
    ],
)
def test_a_destination_that_cannot_work_is_refused(changes, complaint):
    table = {"kind": "pagerduty", "url": "http://127.0.0.1:9", "secret": SECRET} | changes
    with pytest.raises(InputError, match=f"destinations.soc: .*{complaint}") as refusal:
        destination_client("soc", DestinationSettings(**table))
    assert URL_TOKEN not in str(refusal.value)


def test_pagerduty_is_triggered_and_then_resolved_under_one_key(start):
    pager, alert = start(PagerDutyReceiver), about("theft", watched_groups=["cold"])
    alert["finding_info"]["title"] = "x" * 5000

    assert send(pager.settings(), alert).fate is Fate.DELIVERED
    payload = pager.incidents["theft"]
    send(pager.settings(), an_alert("theft", revision=2, closed="verdict"))

    assert (payload["severity"], payload["group"], payload["source"]) == (
        "error",
        "cold",
        "ethereum",
    )
    assert payload["custom_details"]["what_to_do"] == "Move what is left."
    assert pager.incidents == {}
    pager.answer_first(Answer(429, SECRET))
    result = send(pager.settings(), alert)
    assert (result.fate, SECRET in result.cause) == (Fate.DEFERRED, False)


def test_apprise_sends_inert_text_with_the_advice_and_reports_a_failure(start, caplog):
    chat, alert = start(Receiver), about("theft")
    chat.take = lambda request: Answer(200)
    alert["finding_info"] |= {"title": HOSTILE, "desc": HOSTILE}
    settings = {"kind": "apprise", "url": f"json{chat.origin.removeprefix('http')}/{URL_TOKEN}"}
    caplog.set_level("DEBUG")

    assert send(settings, alert).fate is Fate.DELIVERED

    sent = json.loads(chat.requests[0].body)
    advice, description, link, _ = sent["message"].splitlines()
    assert advice == "What to do: Move what is left."
    assert link == alert["evidences"][0]["url"]["url_string"]
    for text in (sent["title"], description):
        assert "click" in text
        assert not any(mark in text for mark in ("<", "[", "@", "`", "*", "://", "evil.example"))
    chat.take = lambda request: Answer(500, URL_TOKEN)
    assert send(settings, alert).fate is Fate.DEFERRED
    assert not [it for it in caplog.records if it.name.startswith("apprise")]
