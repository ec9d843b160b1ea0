"""Real Prometheus scrapes the running services. The traffic is staged on anvil, and simulated."""

import math
import re
import time
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.servers import require_program
from tests.services.forwarder.receivers import WebhookReceiver
from tests.services.kafka.monitoring.prometheus import dashboard_queries, rules, scraping
from tests.services.kafka.stack import PIPELINE, Stack, wait_for
from txhound.chain.networks import BSC
from txhound.simulator.chain import simulate
from txhound_services.kafka.meters import gpu_handles
from txhound_services.kafka.topics import Topic, partition_of

SERVICES = [*PIPELINE, "forwarder", "follow"]
AGE_SECONDS = 100_000


def address_of(stack, name):
    served = stack.wait(lambda: stack.events(name, "serving /health and /metrics"), "a port")
    return served[-1]["url"].removeprefix("http://")


def samples(stack, name, metric, **labels):
    return [
        sample.value
        for family in text_string_to_metric_families(stack.get(name, "/metrics")[1])
        for sample in family.samples
        if sample.name == metric and labels.items() <= sample.labels.items()
    ]


def without_data(prometheus):
    def has_data(legend, query):
        # These scorers run on the CPU, so their own VRAM is NaN.
        is_number = math.isfinite if "vram_own" not in query else lambda _: True
        named = set(re.findall(r"{{(\w+)}}", legend))
        return any(is_number(v) and named <= set(labels) for labels, v in prometheus.query(query))

    return [
        (title, query)
        for title, legend, query in dashboard_queries()
        if not has_data(legend, query) and (gpu_handles() or not re.search("_vram_|_gpu_", query))
    ]


def assert_measures_of_the_followed_chain(stack, alerter, features, anvil, live_blocks):
    def total(name, metric, **labels):
        return sum(samples(stack, name, f"txhound_{metric}", chain="ethereum", **labels))

    head_time = int(anvil.call("eth_getBlockByNumber", "latest", False)["timestamp"], 16)
    stack.wait(lambda: total(alerter, "examined_timestamp_seconds") == head_time, "the last block")
    stack.wait(lambda: total(alerter, "block_to_alert_seconds_count") >= live_blocks, "its count")
    assert total(alerter, "block_to_alert_seconds_count") == live_blocks
    mean = total(alerter, "block_to_alert_seconds_sum") / live_blocks
    assert time.time() - head_time - 600 < mean < time.time() - head_time + 20_000
    stack.wait(lambda: total(features, "state_entries", part="contracts") == 1, "the token")
    assert total(features, "state_capacity", part="contracts") == stack.settings.max_contracts
    assert total(features, "state_bytes", part="rules.origins") > 0
    assert total(features, "bundle") == 1
    assert total(alerter, "graded_alerts_total", detector="wallet-model", source="live") >= 1
    assert total(alerter, "graded_alerts_total", source="replay") == 0


@pytest.mark.usefixtures("_prometheus_is_installed")
def test_every_dashboard_query_returns_data_and_a_dead_letter_fires_its_rule(
    kafka, anvil, tmp_path
):
    # In the past, so that the age of a block cannot be mistaken for any other latency.
    anvil.call("evm_setTime", int(time.time()) - AGE_SECONDS)
    anvil.call("evm_mine")
    history = simulate(seed=3, users=1200, days=20, frauds=8, honest_tokens=2).records
    settings = {"max_addresses": 1000, "drift_window_scores": 1000, "node_poll_seconds": 0.2}
    with (
        closing(WebhookReceiver()) as pager,
        Stack(tmp_path, kafka, destinations={"pager": pager.settings()}, **settings) as stack,
    ):
        stack.start(*PIPELINE, "forwarder")
        follow = ["follow", "--node", anvil.url, "--from-block", 1]
        stack.launch("follow", *follow)
        stack.launch("alone", *follow, "--no-kafka", "--alerts", tmp_path / "alerts")
        with scraping(tmp_path, {name: [address_of(stack, name)] for name in SERVICES}) as server:
            stack.wait_until_healthy(*SERVICES, "alone")
            for counter in ("dead_letters", "graded_alerts", "forwarded", "reorgs"):
                query = f"sum(txhound_{counter}_total)"
                stack.wait(lambda query=query: server.value(query) == 0, f"{counter} at 0")

            anvil.transfer(anvil.deploy_token("alice", 100), "alice", "bob", 5)
            anvil.phish()
            assert_measures_of_the_followed_chain(stack, "alerter", "features", anvil, anvil.head)
            assert_measures_of_the_followed_chain(stack, "alone", "alone", anvil, anvil.head)
            assert samples(stack, "alone", "txhound_inference_seconds_count", model="gcn")[0] > 0
            assert stack.stop("alone") == 0

            # A rate needs two scrapes of a series, with work between them.
            for part in history.split(history.rows // 3):
                stack.send(part, BSC, rows=2000)
                stack.drain()
            stack.publisher.send(Topic.RAW, partition_of(BSC), None, b"not a block")
            stack.publisher.flush()

            wait_for(lambda: not without_data(server), "data", 60, lambda: without_data(server))
            firing = 'ALERTS{alertname="TxhoundDeadLetters", alertstate="firing", topic="raw"}'
            stack.wait(lambda: server.value(firing), "the rule to fire")
            sent = stack.delivered()
            counted = "sum(txhound_graded_alerts_total)"
            stack.wait(lambda: server.value(counted) == sum(a["is_alert"] for a in sent), "counts")
            assert server.value("count(txhound_block_to_alert_seconds_count > 0)") == 1
            assert server.value("chain:txhound_behind:seconds") > AGE_SECONDS / 2
            evicted = 'txhound_state_evictions_total{chain="bsc", part="features"}'
            assert server.value(evicted) == server.value('txhound_evictions_total{chain="bsc"}') > 0
            (group,) = server.get("rules")["groups"]
            assert {rule["health"] for rule in group["rules"]} == {"ok"}
            for rule in rules():
                for series in re.findall(r"\b(?:txhound|process)_\w+\b(?!:)", rule["expr"]):
                    assert server.query(series), series


@pytest.fixture
def _prometheus_is_installed():
    require_program("prometheus")
