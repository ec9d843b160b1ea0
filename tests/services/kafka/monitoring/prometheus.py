"""Real Prometheus, with the shipped rules and local configuration but a test's own ports."""

import json
import re
import subprocess
from contextlib import contextmanager

import httpx
import yaml

from deploy.servers.ports import HOST, free_port, is_listening
from tests import ROOT
from tests.servers import require_program
from tests.services.kafka.stack import wait_for

CONFIGS = ROOT / "deploy" / "prometheus"

GRAFANA_VARIABLES = {
    "$__rate_interval": "5m",
    "$__interval_ms": "60000",
    "$__range": "1h",
    "$chain": "(ethereum|bsc)",
    "$source": ".+",
}


def read_config(name):
    return yaml.safe_load((CONFIGS / name).read_text())


def rules():
    return [rule for group in read_config("rules.yml")["groups"] for rule in group["rules"]]


def dashboard_queries():
    """Each with the title of its panel and its legend."""
    return [
        (panel["title"], target["legendFormat"], _filled_in(target["expr"]))
        for path in sorted(ROOT.glob("deploy/grafana/dashboards/*.json"))
        for panel in json.loads(path.read_text())["panels"]
        for target in panel.get("targets", [])
    ]


def _filled_in(query):
    return re.sub(r"\$\w+", lambda variable: GRAFANA_VARIABLES[variable[0]], query)


class Prometheus:
    def __init__(self, client):
        self._client = client

    def get(self, path, **parameters):
        reply = self._client.get(f"/api/v1/{path}", params=parameters).json()
        assert reply["status"] == "success", (parameters, reply)
        return reply["data"]

    def query(self, query):
        found = self.get("query", query=query)["result"]
        return [(it["metric"], float(it["value"][1])) for it in found]

    def value(self, query):
        return next((value for _, value in self.query(query)), None)


@contextmanager
def scraping(folder, targets):
    """`targets` gives the addresses of each service."""
    config, port = read_config("local.yml"), free_port()
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(CONFIGS / name) for name in config["rule_files"]]
    for group in config["scrape_configs"][0]["static_configs"]:
        group["targets"] = targets.get(group["labels"]["service"], [])
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [require_program("prometheus"), f"--web.listen-address={HOST}:{port}"]
    command += ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--log.level=warn"]
    with (
        subprocess.Popen(command, cwd=folder) as process,
        httpx.Client(base_url=f"http://{HOST}:{port}", timeout=60, trust_env=False) as client,
    ):

        def is_ready():
            assert process.poll() is None, "Prometheus ended as it started"
            return is_listening(port) and client.get("/-/ready").is_success

        try:
            wait_for(is_ready, "Prometheus")
            yield Prometheus(client)
        finally:
            process.kill()
