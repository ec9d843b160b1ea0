"""What goes on the wire, where a stand-in receiver would not notice a mistake."""

import json

import httpx
import pytest

from tests.services.forwarder.receivers import an_alert
from txhound_services.forwarder.alert import ForwardedAlert
from txhound_services.forwarder.formats import DestinationTarget, Elasticsearch, Slack, Webhook
from txhound_services.kafka.messages import BadMessageError

URL = httpx.URL("https://receiver.example/under/")
HOSTILE = "<!channel> <https://evil.example|claim> *now* @here & \u202e"


def slack_message(alert):
    return json.loads(Slack(DestinationTarget(URL)).build_request([ForwardedAlert.of(alert)]).body)


def test_the_signature_is_that_of_the_standard_webhooks_example():
    webhook = Webhook(DestinationTarget(URL, "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"))

    signature = webhook.signature(
        "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}'
    )

    assert signature == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_elasticsearch_takes_a_password_and_a_path():
    post = Elasticsearch(
        DestinationTarget(URL, secret="open sesame", username="Aladdin")
    ).build_request([])

    assert post.url == "https://receiver.example/under/_bulk"
    assert post.headers["Authorization"] == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="


def test_slack_shows_the_severity_each_role_and_the_evidence():
    alert = an_alert("shown")
    alert["resources"].append({"uid": "0xabc", "labels": ["victim"]})

    message = slack_message(alert)

    suspect, links = alert["resources"][0], message["blocks"][2]["text"]["text"].splitlines()
    assert message["text"] == f"High: {alert['finding_info']['title']}"
    assert links[0] == f"suspect: <{suspect['data']['explorer_url']}|{suspect['uid']}>"
    assert links[1] == "victim: 0xabc"
    assert links[2].startswith(
        f"evidence: <{alert['evidences'][0]['url']['url_string']}|0x7777777777>"
    )


def test_slack_says_why_a_finding_closed_and_that_it_is_a_replay():
    message = slack_message(an_alert("old", revision=2, closed="merged", replay=True))

    assert message["text"].startswith("[Replay] Closed (merged): ")


def test_an_attackers_text_is_never_slack_markup():
    alert = an_alert("hostile", closed=HOSTILE, desc=HOSTILE)
    alert["finding_info"] |= {"title": HOSTILE, "types": [HOSTILE]}
    alert["evidences"] = [{"url": {"url_string": f"https://a.example/>{HOSTILE}"}}]
    alert["resources"] = [
        {"uid": HOSTILE},
        {"uid": "0xabc", "labels": [HOSTILE], "data": {"explorer_url": f"https://a/|{HOSTILE}"}},
    ]

    message = slack_message(alert)

    assert not set("<>\u202e") & set(json.dumps(message, ensure_ascii=False))
    assert message["mrkdwn"] is False
    texts = [block.get("text") or block["elements"][0] for block in message["blocks"]]
    assert [t["text"] for t in texts if t["type"] != "plain_text"] == ["address: 0xabc\nand 1 more"]


def test_a_huge_alert_is_cut_to_slacks_limits():
    alert = an_alert("huge", desc="&" * 9000)
    alert["finding_info"]["title"] = "<" * 9000
    url = "https://" + "a" * 149
    resource = {"uid": "f" * 66, "labels": ["impersonated"] * 9, "data": {"explorer_url": url}}
    alert["resources"] = [resource] * 500
    alert["evidences"] = [{"url": {"url_string": f"{url}{n}"}} for n in range(9)]

    header, description, links = (b["text"]["text"] for b in slack_message(alert)["blocks"][:3])

    assert len(header) <= 150
    assert description == "&amp;" * 599 + "…"
    assert len(links) <= 3000


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"time": "\xff"}',
        json.dumps(an_alert("line\r\nbreak")).encode(),
        json.dumps(an_alert("late") | {"time": 10**18}).encode(),
    ],
    ids=["empty", "a list", "not UTF-8", "an id unfit for a header", "a time unfit for a date"],
)
def test_what_is_not_an_alert_is_a_bad_message(body):
    with pytest.raises(BadMessageError):
        ForwardedAlert.decode(body)
