"""`check_destination`, which must reach each receiver without giving it an alert."""

import json
import socket

import pytest

from tests.services.forwarder.receivers import (
    SECRET,
    URL_TOKEN,
    Answer,
    ElasticReceiver,
    PagerDutyReceiver,
    SlackReceiver,
    SplunkReceiver,
    WebhookReceiver,
    private_tls,
)
from txhound.errors import InputError
from txhound.setting_tables import DestinationSettings
from txhound_services.forwarder.check import check_destination


def check(receiver, **changes):
    return check_destination("soc", DestinationSettings(**receiver.settings(**changes)))


def failure(receiver, **changes):
    with pytest.raises(InputError, match=r"^destinations\.soc: ") as caught:
        check(receiver, **changes)
    assert SECRET not in str(caught.value)
    assert URL_TOKEN not in str(caught.value)
    return str(caught.value)


def test_splunk_is_sent_no_event_and_judges_the_token(start):
    receiver = start(SplunkReceiver)

    assert check(receiver) == "Splunk accepts the token."
    assert "Set `secret` to a token" in failure(receiver, secret="revoked")
    assert [request.body for request in receiver.requests] == [b"", b""]


def test_elasticsearch_is_asked_whether_the_key_may_write_to_the_index(start):
    receiver = start(ElasticReceiver)
    receiver.answer_first(Answer(200, {"has_all_requested": True}))

    assert check(receiver, index="chain") == "Elasticsearch lets it write to chain."

    (request,) = receiver.requests
    assert request.path == "/_security/user/_has_privileges"
    assert request.headers["Authorization"] == f"ApiKey {SECRET}"
    assert json.loads(request.body)["index"] == [{"names": ["chain"], "privileges": ["create_doc"]}]


def test_a_cluster_with_security_off_passes(start):
    receiver = start(ElasticReceiver)
    receiver.answer_first(Answer(400, {"error": "no handler found for uri [/_security/user]"}))

    assert "no security API" in check(receiver, secret=None)


@pytest.mark.parametrize(
    ("kind", "answer", "remedy"),
    [
        (SplunkReceiver, Answer(400, {"code": 10}), "Turn off indexer acknowledgement"),
        (SplunkReceiver, Answer(200, {"code": 17}), "not to its health check"),
        (SplunkReceiver, Answer(200, "<html>Sign in</html>"), "check `url` and `kind`"),
        (SplunkReceiver, Answer(502, f"Authorization: Splunk {SECRET}"), "can reach it"),
        (ElasticReceiver, Answer(200, {"has_all_requested": False}), "`create_doc`"),
        (ElasticReceiver, Answer(401, f"no such key: {SECRET}"), "`secret`"),
        (ElasticReceiver, Answer(302), "redirects to"),
    ],
)
def test_a_probe_that_fails_says_what_to_mend(start, kind, answer, remedy):
    receiver = start(kind)
    receiver.answer_first(answer)

    assert remedy in failure(receiver)


@pytest.mark.parametrize("kind", [WebhookReceiver, SlackReceiver, PagerDutyReceiver])
def test_a_receiver_that_could_page_someone_gets_a_connection_and_no_request(start, kind):
    receiver = start(kind)

    assert check(receiver).startswith(f"{receiver.origin} answers, without TLS.")
    assert receiver.requests == []


@pytest.mark.parametrize("kind", [WebhookReceiver, SplunkReceiver])
def test_a_port_where_nothing_listens_fails(start, kind):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/{URL_TOKEN}"

        assert "does not answer" in failure(start(kind), url=url)


@pytest.mark.server
def test_a_certificate_is_verified(start, tmp_path):
    tls, certificate = private_tls(tmp_path)
    webhook, splunk = start(WebhookReceiver, tls=tls), start(SplunkReceiver, tls=tls)

    assert "set `ca_file`" in failure(webhook)
    assert "set `ca_file`" in failure(splunk)
    assert "with a trusted certificate" in check(webhook, ca_file=certificate)


def test_a_receiver_behind_a_proxy_is_said_to_be_untried(start, monkeypatch):
    receiver = start(WebhookReceiver)
    monkeypatch.setenv("http_proxy", receiver.origin)
    monkeypatch.setenv("no_proxy", "")

    assert "not tried" in check(receiver)


def test_a_missing_secret_or_file_is_found_before_any_request(start):
    receiver = start(SplunkReceiver)

    assert "variable that is not set" in failure(receiver, secret="env:NO_SUCH_TOKEN")
    assert "ca_file cannot be used" in failure(receiver, ca_file="missing.pem")
    assert receiver.requests == []


def test_apprise_has_only_its_url_checked_and_may_name_an_own_rule(start):
    receiver = start(WebhookReceiver)
    url = receiver.origin.replace("http", "json")
    settings = DestinationSettings(kind="apprise", url=url, detectors=["my-rule"])

    assert "Apprise understands" in check_destination("soc", settings, ["my-rule"])
    assert receiver.requests == []
