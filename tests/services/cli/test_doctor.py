import json
import shutil
from contextlib import closing

import pytest

from tests.certificates import no_system_certificates  # noqa: F401
from tests.library.sources.nodes.fake_node import KEY, FakeNode, failing
from tests.library.sources.nodes.test_belief import TRACER, at_the_present, pruned
from tests.library.sources.nodes.test_node_faults import BY_BLOCK, NOT_OFFERED, SINGLE, null
from tests.services.forwarder.receivers import SECRET, SplunkReceiver
from tests.services.graph.graphs import fresh_settings
from txhound_services.cli import doctor_checks


@pytest.fixture
def doctor(txhound, tmp_path, monkeypatch):
    """Runs it with these settings, and returns its checks by subject."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TXHOUND_STATE_GIGABYTES", "0.1")

    def run(*options, **settings):
        for name, value in settings.items():
            text = json.dumps(value) if isinstance(value, dict) else str(value)
            monkeypatch.setenv(f"TXHOUND_{name.upper()}", text)
        ending = txhound("doctor", "--json", *options)
        checks = json.loads(ending.out)["checks"]
        assert ending.code == any(check["verdict"] == "failed" for check in checks)
        assert all(bool(it["cost"] and it["remedy"]) == (it["verdict"] != "ok") for it in checks)
        assert KEY not in ending.out + ending.err
        assert SECRET not in ending.out + ending.err
        return {check["subject"]: f"{check['verdict']}: {check['found']}" for check in checks}

    return run


@pytest.fixture
def node():
    with FakeNode() as node:
        yield at_the_present(node.grow(40))


def test_with_no_settings_nothing_is_contacted_or_written(doctor, txhound, tmp_path):
    verdicts = {subject: found.split(":")[0] for subject, found in doctor().items()}

    assert verdicts == {
        **dict.fromkeys(["settings", "models", "GPU", "disk of state_dir"], "ok"),
        **dict.fromkeys(["node", "Kafka", "Neo4j", "destinations"], "skipped"),
    }
    assert list(tmp_path.iterdir()) == []
    assert "skipped  node: none is named\n         Cost: Only files" in txhound("doctor").out


def test_it_finds_how_far_back_a_node_has_receipts_and_traces(doctor, node):
    def trace(request):
        if isinstance(request, list) or request["method"] != TRACER:
            return None
        block = node.blocks[request["params"][0]]
        if int(block["number"], 16) < 30:
            return {"id": 0, "error": {"code": -32000, "message": "missing trie node"}}
        frames = [{"type": "CALL", "from": it["from"]} for it in block["transactions"]]
        return {"id": 0, "result": [{"result": frame} for frame in frames]}

    pruned(node, 13, null).on_request = trace
    checks = doctor("--traces", node=node.url)

    assert checks["node 1"] == f"ok: {node.origin} is of Ethereum, at block 39"
    assert checks["node 1 receipts"].startswith("ok")
    assert checks["node 1 history"].startswith("warning: it has blocks and receipts from block 13,")
    assert checks["node 1 traces"].startswith("warning: it has traces from block 30, 9 before")


@pytest.mark.parametrize(
    ("faults", "subject", "found"),
    [
        ({}, "node 1 traces", "failed: it serves neither"),
        ({BY_BLOCK: NOT_OFFERED}, "node 1 receipts", "warning: it serves them only one by one"),
        (
            {BY_BLOCK: NOT_OFFERED, SINGLE: NOT_OFFERED},
            "node 1 receipts",
            "warning: it serves only",
        ),
        ({"eth_chainId": failing(-32000, f"invalid API key {KEY}")}, "node 1", "check the key"),
        ({"eth_chainId": lambda _: "0x38"}, "node 1", "where ethereum needs 1"),
        ({"eth_getBlockByNumber": lambda it: it | {"timestamp": "0x5"}}, "node 1", "still syncing"),
    ],
)
def test_it_names_what_a_node_lacks(doctor, node, faults, subject, found):
    node.faults = faults
    checks = doctor("--chain", "ethereum", node=node.url, traces=True, node_poll_seconds=0.001)
    assert found in checks[subject]


@pytest.mark.parametrize(
    ("settings", "subject", "found"),
    [
        ({"rules": {"exploit": {"no_such_option": 1}}}, "settings", "failed: "),
        ({"watch_file": "absent.csv"}, "settings", "failed: absent.csv"),
        ({"model": "absent"}, "models", "failed: absent"),
        ({"state_gigabytes": 10**9}, "disk of state_dir", "warning: "),
        ({"state_dir": f"{__file__}/state"}, "disk of state_dir", "cannot be written"),
        ({"neo4j_database": "neo4j"}, "Neo4j", "failed: Neo4j needs a password"),
    ],
)
def test_it_names_a_setting_that_cannot_work(doctor, settings, subject, found):
    assert found in doctor(**settings)[subject]


def test_a_full_disk_and_an_idle_gpu_are_reported(doctor, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(doctor_checks, "gpu_handles", lambda: ["a GPU"])
    monkeypatch.setattr("txhound.models.runtime.has_cuda_build", lambda: False)

    checks = doctor()

    assert checks["disk of state_dir"].startswith("failed")
    assert checks["GPU"].startswith("warning: the models run on cpu (onnxruntime-gpu is not")
    assert doctor(device="cuda")["GPU"].startswith("failed")


def test_destinations_are_checked_and_sent_nothing(doctor):
    with closing(SplunkReceiver()) as splunk:
        tables = {"good": splunk.settings(), "bad": splunk.settings(secret="wrong")}
        checks = doctor(destinations=tables)

    assert checks["destination good"].startswith("ok")
    assert checks["destination bad"].startswith("failed")
    assert splunk.documents == []


def test_real_servers_are_checked(doctor, kafka, neo4j, postgres):
    graph = fresh_settings(neo4j)
    checks = doctor(
        kafka_servers=kafka.address,
        stream="never-used",
        neo4j_uri=graph.neo4j_uri,
        neo4j_password=graph.neo4j_password.get_secret_value(),
        api_database=(database := postgres.new_database()),
    )

    assert [checks[name][:2] for name in ("Kafka", "Neo4j", "API store")] == ["ok"] * 3
    wrong = doctor(neo4j_password="wrong", api_database=f"{database}_absent")
    assert "has 0 of the 8 topics" in wrong["Kafka"]
    assert "refused the credentials" in wrong["Neo4j"]
    assert "does not exist" in wrong["API store"]
