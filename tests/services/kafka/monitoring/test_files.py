"""Prometheus's and Grafana's files, against promtool, the code and the docs."""

import json
import pkgutil
import re
import subprocess

import pytest
import yaml
from prometheus_client import generate_latest

from deploy.grafana.__main__ import DASHBOARDS, FOLDER, rendered
from tests.servers import require_program
from tests.services.kafka.monitoring.prometheus import (
    CONFIGS,
    ROOT,
    dashboard_queries,
    read_config,
    rules,
)
from txhound_services.api.server import USUAL_METRICS_PORT
from txhound_services.cli.serve import SERVICE_CLASSES
from txhound_services.ingest.follow import USUAL_PORT
from txhound_services.kafka.monitoring import usual_ports

ALERTS = [rule for rule in rules() if "alert" in rule]


@pytest.mark.parametrize("job", ["check config local.yml compose.yml", "test rules rules.test.yml"])
@pytest.mark.server
def test_promtool_passes(job):
    command = [require_program("promtool"), *job.split()]

    ending = subprocess.run(command, cwd=CONFIGS, capture_output=True, text=True)

    assert ending.returncode == 0, ending.stdout + ending.stderr


def test_each_alert_is_shown_firing_and_then_clearing():
    shown = set()
    for test in read_config("rules.test.yml")["tests"]:
        *before, last = test["alert_rule_test"]
        fired = {step["alertname"] for step in before if step.get("exp_alerts")}
        shown |= set() if last.get("exp_alerts") else fired & {last["alertname"]}

    assert shown == {rule["alert"] for rule in ALERTS}


def test_each_alert_links_to_its_own_entry_in_the_runbook():
    entries = re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)

    assert {rule["alert"]: rule["annotations"]["runbook"] for rule in ALERTS} == {
        entry: f"docs/runbook.md#{entry.lower()}" for entry in entries
    }


def test_the_docs_list_every_metric_and_the_queries_use_no_other():
    declared = set(re.findall(r"# HELP (txhound_\w+)(?<!_created) ", generate_latest().decode()))
    queries = [query for *_, query in dashboard_queries()] + [rule["expr"] for rule in rules()]
    used = re.findall(r"(?<!:)\b(txhound_\w+?)(?:_bucket|_sum)?\b", " ".join(queries))

    listed = re.findall(r"`(txhound_\w+)`", (ROOT / "docs/monitoring.md").read_text())

    assert set(listed) == declared
    assert set(used) <= declared


def test_the_local_targets_are_the_ports_that_each_service_tries_first():
    firsts = {name: pkgutil.resolve_name(kind).usual_port for name, kind in SERVICE_CLASSES.items()}
    firsts |= {"follow": USUAL_PORT, "api": USUAL_METRICS_PORT}
    ports = {name: usual_ports(first) for name, first in firsts.items()}
    (job,) = read_config("local.yml")["scrape_configs"]

    assert {group["labels"]["service"]: group["targets"] for group in job["static_configs"]} == {
        name: [f"127.0.0.1:{port}" for port in own[: {"scorer": 6, "follow": 3}.get(name, 1)]]
        for name, own in ports.items()
    }
    every = [port for own in ports.values() for port in own]
    assert len(set(every)) == len(every)


def test_the_dashboards_json_is_up_to_date():
    written = {path.name: path.read_text() for path in FOLDER.iterdir()}

    assert written == {name: rendered(board) for name, board in DASHBOARDS.items()}
    assert {name: json.loads(text) for name, text in written.items()} == DASHBOARDS


@pytest.mark.parametrize("name", DASHBOARDS)
def test_a_dashboard_declares_the_variables_that_it_uses(name):
    board = DASHBOARDS[name]

    used = set(re.findall(r"\$\{?([a-z]+)", json.dumps(board["panels"])))

    assert used == {variable["name"] for variable in board["templating"]["list"]}


def test_grafana_knows_the_scrape_interval():
    path = ROOT / "deploy/grafana/provisioning/datasources/prometheus.yml"
    (source,) = yaml.safe_load(path.read_text())["datasources"]

    for name in ("local.yml", "compose.yml"):
        assert read_config(name)["global"]["scrape_interval"] == source["jsonData"]["timeInterval"]
