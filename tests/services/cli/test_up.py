import pkgutil

import pytest

from txhound_services.api.server import USUAL_METRICS_PORT
from txhound_services.cli import serve
from txhound_services.kafka import monitoring


@pytest.fixture
def commands(monkeypatch):
    """Give the list of commands that `up` would run."""
    commands = []
    monkeypatch.setattr(serve, "supervise", lambda given: commands.extend(given) or 0)
    monkeypatch.setattr(monitoring, "configure_logs", lambda *_, **__: None)
    return commands


def ports_of(commands):
    flags = (word.partition("=") for command in commands for word in command)
    return [int(value) for flag, _, value in flags if flag == "--metrics-port"]


@pytest.mark.parametrize(
    ("setting", "flags", "ports"),
    [
        ("", [], []),
        ("0", [], [0] * 5),
        ("9600", [], [9600, 9601, 9611, 9602, 9603]),
        ("9600", ["--metrics-port", "0"], [0] * 5),
        ("0", ["--metrics-port", "9700"], [9700, 9701, 9711, 9702, 9703]),
    ],
)
def test_the_metrics_port_is_the_base_of_the_services_ports(
    txhound, commands, monkeypatch, setting, flags, ports
):
    monkeypatch.setenv("TXHOUND_METRICS_PORT", setting)

    assert txhound("up", "--graph", "--scorers", "2", *flags).code == 0
    assert ports_of(commands) == ports


def test_a_base_of_9470_gives_every_service_its_usual_port():
    usual = [pkgutil.resolve_name(path).usual_port for path in serve.SERVICE_CLASSES.values()]

    assert serve._ports(list(serve.ServiceName), 9470) == [*usual, USUAL_METRICS_PORT]


def test_the_api_runs_once_there_is_a_token(txhound, commands, monkeypatch, tmp_path):
    monkeypatch.setenv("TXHOUND_STATE_DIR", str(tmp_path))

    def runs_api(*flags):
        commands.clear()
        assert txhound("up", "--no-graph", *flags).code == 0
        return any("api" in command for command in commands)

    assert (runs_api(), runs_api("--api")) == (False, True)
    txhound("tokens", "add", "backend")
    assert (runs_api(), runs_api("--no-api")) == (True, False)


def test_a_base_that_leaves_too_few_ports_is_refused(txhound, commands):
    ending = txhound("up", "--no-graph", "--metrics-port", "65534")

    assert (ending.code, commands) == (2, [])
    assert "ports up to 65536" in ending.err
