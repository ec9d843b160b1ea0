"""Tests the services as an operator runs them: as real processes on real Kafka."""

import json
import subprocess
from contextlib import suppress

import msgspec
import numpy as np
import psutil
import pytest

import txhound as api
from tests.chains import a_chain, a_phishing_chain
from tests.ocsf_schema import validate_ocsf
from tests.pipelines import changed
from tests.servers import require_program
from tests.services.kafka.conftest import scanned
from tests.services.kafka.stack import PIPELINE, Stack, without_clock
from txhound.chain.assets import rough_coin_dollars
from txhound.chain.networks import BSC, ETHEREUM, POLYGON
from txhound.models.bundle import save_bundle
from txhound.pipeline import FeatureBatch
from txhound.wallets.layout import WALLET
from txhound_services.kafka.batches import BatchHeader
from txhound_services.kafka.bodies import encode_features
from txhound_services.kafka.raw import encode_blocks
from txhound_services.kafka.topics import Topic


@pytest.fixture
def stack(tmp_path, kafka):
    with Stack(tmp_path, kafka) as stack:
        yield stack


def test_real_history_gives_scans_alerts_with_one_scorer_and_with_three(kafka, real_data, tmp_path):
    kcat, history = require_program("kcat"), real_data / "xblock-2019"
    expected = {alert["metadata"]["uid"]: without_clock(alert) for alert in api.scan(history)}
    tokens = real_data / "polygon-tokens-2022"
    on_tokens = {a["metadata"]["uid"]: without_clock(a) for a in api.scan(tokens, chain="polygon")}
    with Stack(tmp_path / "one", kafka) as one, Stack(tmp_path / "three", kafka) as three:
        # Both streams run at once, on the same broker.
        one.launch("up", "up")
        three.launch("up", "up", "--scorers", 3)
        three.wait(lambda: len(three.events("up", "serving /health and /metrics")) == 5, "services")
        three.wait(lambda: three.members("scorer") == 3, "three scorers")
        for stack in (one, three):
            assert stack.run("replay", history).returncode == 0
        assert three.run("replay", tokens, "--chain", "polygon").returncode == 0

        for stack, more in ((one, {}), (three, on_tokens)):
            stack.drain()
            by_chain = sorted(stack.alerts().items(), key=lambda item: item[1]["unmapped"]["chain"])
            assert by_chain == [*expected.items(), *more.items()]
            assert stack.stop("up") == 0
            assert all(line["drained"] for line in stack.events("up", "stopped"))
        assert (len(one.events("up", "stopped")), len(three.events("up", "stopped"))) == (3, 5)

    topic = Topic.ALERTS.of(one.settings.stream)
    command = [kcat, "-C", "-e", "-b", kafka.address, "-t", topic, "-K", " "]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    read = [(key, json.loads(value)) for key, value in (line.split(" ", 1) for line in lines)]
    assert len(expected) > 500
    assert len(on_tokens) > 20
    assert {alert["metadata"]["uid"] for _, alert in read} == expected.keys()
    assert all(key == alert["finding_info"]["uid"] for key, alert in read)


def coins_in_an_ether(chain):
    return round(rough_coin_dollars(ETHEREUM) / rough_coin_dollars(chain))


def test_three_chains_garbage_and_a_huge_block_over_sasl_and_tls_then_a_clean_stop(
    kafka, bundle, simulation, tmp_path, txhound
):
    secured = {
        "kafka_servers": kafka.secure_address,
        "kafka_security": "sasl_ssl",
        "kafka_sasl_mechanism": "scram-sha-512",
        "kafka_username": kafka.username,
        "kafka_password": kafka.password,
        "kafka_ca_file": str(kafka.ca_file),
        "log_level": "debug",
    }
    crowded = a_phishing_chain(scale=coins_in_an_ether(BSC)).later()
    for payer in range(12_000):
        crowded.pay(payer, "thief" if payer % 100 == 0 else -payer, 2.5)
    records = {
        ETHEREUM: simulation.records,
        BSC: crowded.records(),
        POLYGON: a_phishing_chain(scale=coins_in_an_ether(POLYGON)).records(),
    }
    ((header, body),) = encode_blocks(
        ETHEREUM, a_chain(block=3).pay("a", "b", 1).records(), replay=True, sent_at_ms=0
    )
    with Stack(tmp_path, kafka, snapshot_seconds=3600, **secured) as stack:
        stack.start(*PIPELINE)
        for topic in (Topic.RAW, Topic.FEATURES, Topic.SCORES):
            stack.publisher.send(topic, 0, None, b"\x00\x1b[2J garbage")
        stack.publisher.send(Topic.RAW, 0, header, body[:-9])
        for chain, batch in records.items():
            stack.send(batch, chain)
        expected = {
            uid: a for chain in records for uid, a in scanned(bundle, records[chain], chain).items()
        }
        stack.wait(lambda: expected.keys() <= stack.alerts().keys(), "the alerts")
        stack.wait_until_healthy(*PIPELINE)
        metrics = {name: stack.get(name, "/metrics")[1] for name in PIPELINE}
        assert stack.uncommitted("features") > 0

        for name in PIPELINE:
            stack.wait(lambda name=name: stack.has_caught_up(name), f"{name} to catch up")
            assert stack.stop(name) == 0

        alerts = stack.alerts()
        assert [stack.uncommitted(name) for name in PIPELINE] == [0, 0, 0]
        assert len(stack.delivered()) == len(alerts)
        (gap,) = [alerts.pop(uid) for uid in alerts.keys() - expected.keys()]
        assert alerts == expected
        assert (
            max(json.loads(m.header or "{}").get("parts", 0) for m in stack.messages(Topic.RAW))
            >= 3
        )

    validate_ocsf(gap | {"metadata": gap["metadata"] | {"processed_time": 0}})
    assert gap["finding_info"]["title"] == "Blocks 3 to 3 of Ethereum were not fully examined"
    listed = txhound("dead-letters", "--config", stack.config).out
    letters = [json.loads(line) for line in listed.splitlines()]
    assert sorted((x["service"], x["topic"].split(".")[1], x["reason"]) for x in letters) == [
        ("alerter", "scores", "it has no txhound header"),
        ("features", "raw", "it has no txhound header"),
        ("features", "raw", "its checksum is wrong"),
        ("scorer", "features", "it has no txhound header"),
    ]
    assert "\x1b" not in listed
    assert (
        f'txhound_transactions_total{{chain="bsc"}} {len(records[BSC].transactions)}.0'
        in metrics["features"]
    )
    assert all(kafka.password not in stack.log(name) for name in PIPELINE)
    by_model = (it for it in expected.values() if it["finding_info"]["types"] == ["wallet-model"])
    suspect = next(by_model)["resources"][0]["uid"]
    state = stack.settings.state_dir / stack.settings.stream / "ethereum"
    assert ": alerted" in txhound("explain", suspect, "--state", state).out


def test_a_scorer_without_the_named_bundle_is_unhealthy_until_it_appears(kafka, bundle, tmp_path):
    with Stack(tmp_path, kafka, stall_seconds=2) as stack:
        stack.start("scorer")
        stack.wait_until_healthy("scorer")
        header = BatchHeader("next", 1, 1, True, 0, chain=ETHEREUM, sequence=0)

        stack.publisher.send(
            Topic.FEATURES, 0, header, encode_features(FeatureBatch(np.zeros(2, WALLET)))
        )
        stack.publisher.flush()

        stack.wait(lambda: "needs bundle next" in stack.get("scorer", "/health")[1], "ill health")
        assert (stack.get("scorer", "/health")[0], stack.uncommitted("scorer")) == (503, 1)
        save_bundle(changed(bundle, version="next"), stack.settings.state_dir / "_bundles" / "next")
        stack.wait_until_healthy("scorer")
        stack.drain(["scorer"])
        assert msgspec.json.decode(stack.messages(Topic.SCORES)[0].header)["bundle"] == "next"


def test_the_services_of_a_killed_up_make_a_checkpoint_and_stop(stack):
    children = psutil.Process(stack.launch("up", "up").pid).children
    stack.send(a_phishing_chain().records())
    stack.wait(stack.alerts, "an alert")
    services = children()

    try:
        stack.kill("up")

        stack.wait(lambda: len(stack.events("up", "stopped")) == 3, "the services to stop")
    finally:
        for service in services:
            with suppress(psutil.NoSuchProcess):
                service.kill()
    assert [line["drained"] for line in stack.events("up", "stopped")] == [True] * 3
    assert [stack.uncommitted(name) for name in PIPELINE] == [0] * 3


def test_up_stops_everything_when_a_service_is_misconfigured(stack):
    result = stack.run("up", "--graph")

    assert result.returncode == 2
    assert "neo4j_password" in result.stderr.lower()
