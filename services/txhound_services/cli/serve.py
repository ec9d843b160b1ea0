"""`txhound serve`, `up` and `send-test`: the streaming services, and a test alert."""

import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

import typer

from txhound.alerts.severity import Severity
from txhound.errors import InputError
from txhound_services.cli import options
from txhound_services.cli.outputs import say
from txhound_services.kafka.stop_signals import stop_on_signals

_MISCONFIGURED = 2
_RESTART_SECONDS = 2
_STOP_SECONDS = 55
_LAST_PORT = 65_535


class ServiceName(StrEnum):
    FEATURES = "features"
    SCORER = "scorer"
    ALERTER = "alerter"
    GRAPH = "graph"
    FORWARDER = "forwarder"
    TRAINER = "trainer"
    API = "api"


SERVICE_CLASSES = {
    ServiceName.FEATURES: "txhound_services.features.service:FeatureService",
    ServiceName.SCORER: "txhound_services.scorer.service:ScorerService",
    ServiceName.ALERTER: "txhound_services.alerter.service:AlerterService",
    ServiceName.GRAPH: "txhound_services.graph.service:GraphService",
    ServiceName.FORWARDER: "txhound_services.forwarder.service:ForwarderService",
    ServiceName.TRAINER: "txhound_services.trainer.service:TrainerService",
}
# How far each usual port is above the first. `up` need not import the services to know that.
_PORT_OFFSETS = {
    ServiceName.FEATURES: 0,
    ServiceName.SCORER: 1,
    ServiceName.ALERTER: 2,
    ServiceName.GRAPH: 3,
    ServiceName.TRAINER: 5,
    ServiceName.FORWARDER: 6,
    ServiceName.API: 7,
}


def serve(
    name: Annotated[ServiceName, typer.Argument(metavar="SERVICE", help=", ".join(ServiceName))],
    stream: options.StreamOption = None,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    metrics_port: options.MetricsPort = None,
    config: options.ConfigOption = None,
    supervised: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
) -> None:
    """Run one streaming service, until SIGTERM or Ctrl-C."""
    if supervised:
        threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    from txhound.settings import load_settings
    from txhound_services.kafka.monitoring import configure_logs

    settings = load_settings(
        config, stream=stream, model=model, device=device, metrics_port=metrics_port
    )
    configure_logs(settings.log_level, service=name, stream=settings.stream)
    if name is ServiceName.API:
        from txhound_services.api.server import run_api

        run_api(settings)
    else:
        from txhound_services.kafka.runner import run_service

        run_service(pkgutil.resolve_name(SERVICE_CLASSES[name]), settings)


def up(
    scorers: Annotated[int, typer.Option(min=1, max=64, help="Scorer processes.")] = 1,
    graph: Annotated[
        bool | None,
        typer.Option(help="Run the graph service. Default: if neo4j_password is set."),
    ] = None,
    api: Annotated[
        bool | None, typer.Option(help="Run the API and the console. Default: if there is a token.")
    ] = None,
    trainer: Annotated[
        bool, typer.Option("--trainer", help="Also run the trainer. It needs the train extra.")
    ] = False,
    stream: options.StreamOption = None,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(metavar="PORT", help="The first of the services' ports. 0 picks free ones."),
    ] = None,
    config: options.ConfigOption = None,
) -> None:
    """Run all services on this machine, against the configured Kafka and Neo4j."""
    import structlog

    from txhound.settings import load_settings
    from txhound_services.api.tokens import Tokens
    from txhound_services.kafka.monitoring import configure_logs

    settings = load_settings(
        config, stream=stream, model=model, device=device, metrics_port=metrics_port
    )
    configure_logs(settings.log_level, service="up", stream=settings.stream)
    names = [ServiceName.FEATURES, *[ServiceName.SCORER] * scorers, ServiceName.ALERTER]
    if graph or (graph is None and settings.neo4j_password):
        names.append(ServiceName.GRAPH)
    elif graph is None:
        structlog.get_logger().warning("running without the graph: neo4j_password is not set")
    if settings.destinations:
        names.append(ServiceName.FORWARDER)
    if api or (api is None and Tokens(settings)):
        names.append(ServiceName.API)
    elif api is None:
        structlog.get_logger().warning("running without the API: see `txhound tokens add`")
    if trainer:
        names.append(ServiceName.TRAINER)
    given = {"stream": stream, "model": model, "device": device, "config": config}
    flags = [f"--{flag}={value}" for flag, value in given.items() if value is not None]
    # -P keeps files in the working directory from being imported.
    command = [sys.executable, "-P", "-m", "txhound_services", "serve", "--supervised"]
    commands = [[*command, name.value, *flags] for name in names]
    if settings.metrics_port is not None:
        for arguments, port in zip(commands, _ports(names, settings.metrics_port), strict=True):
            arguments.append(f"--metrics-port={port}")
    raise typer.Exit(supervise(commands))


def _ports(names: Sequence[ServiceName], base: int) -> list[int]:
    """Lay the services' ports out from `base`, as the usual ones are from 9470."""
    from txhound_services.kafka.monitoring import PORT_STEP

    if base == 0:
        return [0] * len(names)
    ports = [
        base + _PORT_OFFSETS[name] + PORT_STEP * names[:i].count(name)
        for i, name in enumerate(names)
    ]
    if max(ports) > _LAST_PORT:
        raise InputError(f"metrics_port is too high: these services need ports up to {max(ports)}")
    return ports


def send_test(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="DESTINATION", help="Default: all of them.")
    ] = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Send a test alert straight to the forwarder's destinations. It needs no Kafka."""
    from txhound.settings import load_settings
    from txhound_services.forwarder.alert import trial_alert
    from txhound_services.forwarder.delivery import destination_clients
    from txhound_services.forwarder.formats import Fate

    settings, failed = load_settings(config, stream=stream), []
    for client in destination_clients(settings, names or ()):
        severity = Severity(client.settings.least_severity)
        outcome = client.send_one(trial_alert(settings.stream, severity))
        if outcome.fate is Fate.DELIVERED:
            say(f"{client.name}: delivered")
        else:
            say(f"{client.name}: {outcome}")
            failed.append(client.name)
    if failed:
        raise InputError(f"the test alert did not reach {', '.join(failed)}")


def supervise(commands: Sequence[Sequence[str]]) -> int:
    """Run the commands, and restart any that dies. Stop them all if one needs the operator.

    Each child's standard input is a pipe that closes when this process ends, however it ends.
    """
    import structlog

    log = structlog.get_logger()
    stopping = threading.Event()
    with stop_on_signals(stopping, signal.SIGHUP):
        children = [subprocess.Popen(command, stdin=subprocess.PIPE) for command in commands]
        try:
            while not stopping.wait(_RESTART_SECONDS):
                for i, child in enumerate(children):
                    if child.poll() == _MISCONFIGURED:
                        return _MISCONFIGURED
                    if child.returncode is not None:
                        log.warning("restarting", command=commands[i], status=child.returncode)
                        child.communicate()  # Closes its pipe.
                        children[i] = subprocess.Popen(commands[i], stdin=subprocess.PIPE)
            return 0
        finally:
            for child in children:
                child.terminate()
            deadline = time.monotonic() + _STOP_SECONDS
            for child in children:
                try:
                    child.wait(max(deadline - time.monotonic(), 0))
                except subprocess.TimeoutExpired:
                    child.kill()


def _stop_with_supervisor() -> None:
    """Wait until `supervise` is gone, then stop this process as it would have."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_STOP_SECONDS)
    os._exit(1)
