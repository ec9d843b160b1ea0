"""Checks docker-compose.yml as Compose renders it. No container is built or started."""

import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from confluent_kafka.admin import AdminClient, ConfigResource
from neo4j import GraphDatabase

from tests import ROOT
from tests.servers import require_program
from txhound.settings import Settings, load_settings

pytestmark = pytest.mark.server

PASSWORD = "chosen-by-the-operator"
STAGES = ("features", "scorer", "alerter", "graph", "forwarder", "trainer", "api")
LONG_RUNNING = ("kafka", "neo4j", "prometheus", "grafana", "follow", "scorer-gpu", *STAGES)


def render(**variables):
    options = ["--env-file", ".env.example", "--file", "docker-compose.yml"]
    for profile in ("tools", "follow", "forwarder", "trainer", "gpu", "api"):
        options += ["--profile", profile]
    return subprocess.run(
        [require_program("docker-compose"), *options, "config"],
        cwd=ROOT,
        env={"PATH": os.environ["PATH"], **variables},
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def services():
    ending = render(NEO4J_PASSWORD=PASSWORD)
    assert ending.returncode == 0, ending.stderr
    return yaml.safe_load(ending.stdout)["services"]


# Compose 1 prints ports and mounts as strings, and later versions as mappings.
def ports(service):
    return [
        "{host_ip}:{published}:{target}".format_map({"host_ip": "", **port})
        if isinstance(port, dict)
        else port.removesuffix("/tcp")
        for port in service.get("ports", [])
    ]


def mounts(service):
    return [
        f"{mount['source']}:{mount['target']}:{'ro' if mount.get('read_only') else 'rw'}"
        if isinstance(mount, dict)
        else mount
        for mount in service.get("volumes", [])
    ]


def test_the_example_environment_is_refused_until_it_has_a_password():
    ending = render()

    assert ending.returncode != 0
    assert "choose a password" in ending.stderr


def test_only_the_servers_publish_ports_and_only_on_loopback(services):
    assert {name: ports(service) for name, service in services.items() if ports(service)} == {
        "kafka": ["127.0.0.1:9092:9092"],
        "neo4j": ["127.0.0.1:7474:7474", "127.0.0.1:7687:7687"],
        "prometheus": ["127.0.0.1:9090:9090"],
        "grafana": ["127.0.0.1:3000:3000"],
        "api": ["127.0.0.1:8470:8470"],
    }


@pytest.mark.parametrize("name", LONG_RUNNING)
def test_a_service_is_checked_restarted_and_given_time_to_stop(services, name):
    assert services[name]["healthcheck"]["test"]
    assert services[name]["restart"] == "unless-stopped"
    assert services[name]["stop_grace_period"] in ("60s", "1m0s")


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_gets_settings_that_txhound_accepts(services, name, monkeypatch):
    environment = services[name]["environment"]
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)

    settings = load_settings()

    assert services[name]["command"][:2] == ["serve", name]
    assert set(environment) <= {f"TXHOUND_{field.upper()}" for field in Settings.model_fields}
    assert (settings.metrics_host, settings.metrics_port) == ("0.0.0.0", 9470)
    advertised = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert advertised == f"CONTAINERS://{settings.kafka_servers},HOST://127.0.0.1:9092"


def test_the_nodes_urls_reach_only_the_follower():
    ending = render(NEO4J_PASSWORD=PASSWORD, NODE_URLS="https://node.example/key")

    services = yaml.safe_load(ending.stdout)["services"]
    assert [name for name, service in services.items() if "/key" in str(service)] == ["follow"]


def test_only_the_graph_service_waits_for_neo4j(services):
    assert [n for n, s in services.items() if "neo4j" in s.get("depends_on", ())] == ["graph"]


def test_the_password_reaches_only_neo4j_and_its_clients(services):
    assert {n for n, s in services.items() if PASSWORD in str(s)} == {"neo4j", "graph", "tools"}


def test_only_the_trainer_gets_the_train_extra_and_it_runs_on_request(services):
    arguments = {n: s["build"]["args"] for n, s in services.items() if "args" in s.get("build", {})}

    assert arguments == {"trainer": {"PACKAGE": ".[train]"}, "scorer-gpu": {"DEVICE": "cuda"}}
    assert services["trainer"]["profiles"] == ["trainer"]
    assert "state:/var/lib/txhound:rw" in mounts(services["trainer"])


def test_the_gpu_scorer_runs_on_request_insists_on_cuda_and_gets_nvml(services):
    scorer = services["scorer-gpu"]
    (device,) = scorer["deploy"]["resources"]["reservations"]["devices"]

    assert scorer["profiles"] == ["gpu"]
    assert scorer["command"] == ["serve", "scorer", "--device", "cuda"]
    assert set(device["capabilities"]) == {"gpu", "compute", "utility"}
    assert all(scorer[key] == services["scorer"][key] for key in ("environment", "volumes"))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_only_the_gpu_image_swaps_onnx_runtime_and_keeps_its_version(device):
    steps = (ROOT / "deploy/Dockerfile").read_text()
    step = re.search(r'^ +if \[ "\$DEVICE".*?^ +fi$', steps, re.M | re.S)[0]
    (pin,) = re.findall(r"^onnxruntime(==\S+)", (ROOT / "constraints.txt").read_text(), re.M)

    script = f'DEVICE={device}; pip() {{ echo "$@"; }}; {step}'
    calls = subprocess.check_output(["sh", "-c", script], cwd=ROOT, text=True).splitlines()

    swap = [
        "uninstall --yes onnxruntime",
        f"install --constraint constraints.txt onnxruntime-gpu[cuda,cudnn]{pin}",
    ]
    assert calls == (swap if device == "cuda" else [])


def on_host(service, path):
    """The file in the repository that a container sees at `path`."""
    (mount,) = (it.split(":") for it in mounts(service) if it.endswith(":ro"))
    return mount[0] / Path(path).relative_to(mount[1])


def test_prometheus_looks_up_every_service_that_has_metrics(services):
    path = services["prometheus"]["command"][0].removeprefix("--config.file=")
    (job,) = yaml.safe_load(on_host(services["prometheus"], path).read_text())["scrape_configs"]
    (lookup,), (naming,) = job["dns_sd_configs"], job["relabel_configs"]
    ports = {n: s.get("environment", {}).get("TXHOUND_METRICS_PORT") for n, s in services.items()}

    assert dict.fromkeys(lookup["names"], str(lookup["port"])) == {
        name: port for name, port in ports.items() if port
    }
    named = {re.fullmatch(naming["regex"], name)[1] for name in lookup["names"]}
    assert named == {"follow", *STAGES}


def test_docker_itself_tells_prometheus_that_a_stopped_service_has_no_address(services):
    assert services["prometheus"]["dns_opt"] == ["ndots:1"]
    assert services["prometheus"]["dns_search"] == ["."]


def test_the_documented_down_also_stops_the_services_of_profiles():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))

    assert set(re.findall(r"docker compose ([^`\n]*)\bdown\b", manual)) == {'--profile "*" '}


def test_grafana_finds_its_files_and_admits_nobody_unasked(services):
    grafana = services["grafana"]
    variables = grafana["environment"]
    provisioning = on_host(grafana, variables["GF_PATHS_PROVISIONING"])
    used = re.findall(r": \$(\w+)", "".join(p.read_text() for p in provisioning.glob("*/*.yml")))

    assert sorted(used) == ["DASHBOARDS_DIR", "PROMETHEUS_URL"]
    assert variables["PROMETHEUS_URL"] == "http://prometheus:9090"
    assert len(list(on_host(grafana, variables["DASHBOARDS_DIR"]).glob("*.json"))) == 3
    assert on_host(grafana, variables["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()
    assert variables["GF_AUTH_ANONYMOUS_ENABLED"] == variables["GF_USERS_ALLOW_SIGN_UP"] == "false"


@pytest.mark.parametrize("password", ["", "for-grafana-alone"])
def test_grafana_starts_only_with_a_password_that_no_other_service_gets(password):
    ending = render(NEO4J_PASSWORD=PASSWORD, GRAFANA_PASSWORD=password)
    services = yaml.safe_load(ending.stdout)["services"]
    grafana = services.pop("grafana")
    *shell, script = grafana["entrypoint"]
    script = script.replace("$$", "$").replace("exec /run.sh", "echo started")

    ending = subprocess.run(
        [*shell, script], env=grafana["environment"], capture_output=True, text=True
    )

    assert (ending.stdout == "started\n") == bool(password)
    assert ("set GRAFANA_PASSWORD" in ending.stderr) != bool(password)
    assert "for-grafana-alone" not in str(services)


def test_nothing_ties_the_scorer_to_one_container(services):
    assert not {"container_name", "hostname", "ports"} & set(services["scorer"])


def test_data_and_state_are_on_named_volumes(services):
    log_folder = services["kafka"]["environment"]["KAFKA_LOG_DIRS"]
    assert mounts(services["kafka"]) == [f"kafka:{log_folder}:rw"]
    assert mounts(services["neo4j"]) == ["neo4j:/data:rw"]
    for name in ("features", "scorer", "alerter", "forwarder", "api"):
        state_folder = services[name]["environment"]["TXHOUND_STATE_DIR"]
        assert mounts(services[name]) == [f"state:{state_folder}:rw"]


def test_tools_run_on_request_and_cannot_change_the_data(services):
    assert services["tools"]["profiles"] == ["tools"]
    assert "restart" not in services["tools"]
    assert f"{ROOT / 'data'}:/data:ro" in mounts(services["tools"])


@pytest.mark.parametrize("name", [*STAGES, "scorer-gpu", "tools"])
def test_txhound_runs_without_root_or_capabilities(services, name):
    last_stage = (ROOT / services[name]["build"]["dockerfile"]).read_text().split("\nFROM ")[-1]

    assert re.findall(r"^USER (.*)", last_stage, re.MULTILINE) == ["10001:10001"]
    assert "user" not in services[name]
    assert services[name]["cap_drop"] == ["ALL"]


@pytest.mark.parametrize(("status", "exit_code"), [(200, 0), (503, 1)])
def test_the_health_check_follows_the_health_endpoint(services, status, exit_code):
    class Endpoint(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status if self.path == "/health" else 404)
            self.end_headers()

    *_, program = services["features"]["healthcheck"]["test"]
    assert "127.0.0.1:9470" in program
    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        program = program.replace("9470", str(server.server_port))
        ending = subprocess.run([sys.executable, "-c", program], capture_output=True)

    assert ending.returncode == exit_code


def test_each_kafka_variable_names_a_setting_of_the_real_broker(services, kafka):
    admin = AdminClient({"bootstrap.servers": kafka.address})
    (described,) = admin.describe_configs([ConfigResource("broker", "1")]).values()
    known = {f"KAFKA_{name.upper().replace('.', '_')}" for name in described.result()}

    assert set(services["kafka"]["environment"]) <= known


def test_each_neo4j_variable_names_a_setting_of_the_real_database(services, neo4j):
    with GraphDatabase.driver(neo4j.uri, auth=(neo4j.username, neo4j.password)) as driver:
        names = [record["name"] for record in driver.execute_query("SHOW SETTINGS").records]
    known = {f"NEO4J_{name.replace('_', '__').replace('.', '_')}" for name in names}

    assert set(services["neo4j"]["environment"]) - known == {"NEO4J_AUTH"}
