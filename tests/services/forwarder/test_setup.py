"""The `destinations` setting, `send-test`, `up` and the Compose entry."""

import json

import pytest
import yaml

from tests.deploy.test_compose import render
from tests.services.forwarder.receivers import KINDS, SECRET, Answer, WebhookReceiver, private_tls
from txhound_services.cli import serve
from txhound_services.kafka import monitoring


@pytest.fixture
def destinations(monkeypatch):
    return lambda **tables: monkeypatch.setenv("TXHOUND_DESTINATIONS", json.dumps(tables))


def test_a_test_alert_reaches_every_kind_at_its_least_severity(txhound, start, destinations):
    receivers = [start(kind) for kind in KINDS]
    destinations(**{r.kind: r.settings(least_severity="critical") for r in receivers})

    assert txhound("send-test").code == 0
    assert txhound("send-test", "slack").code == 0

    assert [len(receiver.own_alerts("test")) for receiver in receivers] == [1, 2, 1, 1]
    assert receivers[0].documents[0]["severity"] == "Critical"


def test_a_test_alert_that_fails_says_why_and_the_others_still_go(txhound, start, destinations):
    broken, well = start(WebhookReceiver), start(WebhookReceiver)
    broken.answer_first(Answer(401, "who are you"))
    destinations(broken=broken.settings(), well=well.settings())

    ending = txhound("send-test")

    assert ending.code == 2
    assert "broken: HTTP 401 who are you" in ending.err
    assert "\nwell: delivered" in ending.err


def test_a_file_may_name_a_variable_for_a_secret(txhound, start, tmp_path, monkeypatch):
    receiver, config = start(WebhookReceiver), tmp_path / "txhound.toml"
    config.write_text(
        f'[destinations.pager]\nkind = "webhook"\nurl = "{receiver.origin}"\n'
        'secret = "env:PAGER_SECRET"\nsince = 2026-01-01T00:00:00Z\n'
    )

    assert "variable that is not set" in txhound("send-test", "--config", config).err
    monkeypatch.setenv("PAGER_SECRET", SECRET)
    assert txhound("send-test", "--config", config).code == 0


@pytest.mark.server
def test_a_private_certificate_is_trusted_only_by_ca_file(txhound, start, destinations, tmp_path):
    tls, certificate = private_tls(tmp_path)
    receiver = start(WebhookReceiver, tls=tls)
    destinations(wary=receiver.settings(), told=receiver.settings(ca_file=str(certificate)))

    ending = txhound("send-test")

    assert "CERTIFICATE_VERIFY_FAILED" in ending.err
    assert "told: delivered" in ending.err


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"kind": "fax"}, "soc.kind: Input should be 'webhook'"),
        ({"token": "hunter2"}, "soc.token: Extra inputs"),
        ({"least_severity": "dire"}, "soc.least_severity: should be one of informational"),
        ({"since": "2026-01-01T00:00:00"}, "soc.since: Input should have timezone"),
        ({"url": "127.0.0.1/hunter2"}, "soc: url should be"),
        ({"url": "http://me:hunter2/"}, "soc: url should be"),
        ({"secret": "hunter2"}, "soc: secret should be 24 bytes"),
        ({"kind": "splunk", "secret": None}, "soc: secret should be the HEC token"),
        ({"kind": "splunk", "secret": "hunter2\nmore"}, "cannot be sent in a header"),
        ({"kind": "slack"}, "soc: the kind slack takes no secret"),
        ({"ca_file": "missing.pem"}, "soc: ca_file cannot be used"),
    ],
)
def test_a_bad_destination_is_named_and_not_quoted(txhound, start, destinations, changes, cause):
    destinations(soc=start(WebhookReceiver).settings(**changes))

    ending = txhound("send-test")

    assert ending.code == 2
    assert cause in ending.err
    assert "hunter2" not in ending.err


def test_up_runs_the_forwarder_only_with_a_destination(txhound, start, destinations, monkeypatch):
    runs = []
    monkeypatch.setattr(serve, "supervise", lambda commands: runs.append(commands) or 0)
    monkeypatch.setattr(monitoring, "configure_logs", lambda *_, **__: None)

    txhound("up", "--no-graph")
    destinations(soc=start(WebhookReceiver).settings())
    txhound("up", "--no-graph")

    assert [commands[-1][-1] for commands in runs] == ["alerter", "forwarder"]


@pytest.mark.server
def test_compose_gives_the_destinations_to_the_forwarder_alone():
    tables = json.dumps({"chat": {"kind": "slack", "url": "https://chat.example/hunter2"}})

    ending = render(NEO4J_PASSWORD="long enough", DESTINATIONS=tables)

    services = yaml.safe_load(ending.stdout)["services"]
    assert [name for name, service in services.items() if "hunter2" in str(service)] == [
        "forwarder"
    ]
    assert services["forwarder"]["environment"]["TXHOUND_DESTINATIONS"] == tables
