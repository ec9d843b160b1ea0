"""`python -m deploy.servers start|stop|status` runs Kafka and Neo4j for development."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from deploy.servers.java import ServerError
from deploy.servers.kafka import Kafka
from deploy.servers.neo4j import Neo4j
from deploy.servers.server import HOST, write_private

DEFAULT_FOLDER = Path(".servers")

Folder = Annotated[
    Path,
    typer.Option("--dir", file_okay=False, resolve_path=True, help="Holds data and settings."),
]
Port = Annotated[int, typer.Option(min=1024, max=65_535)]

app = typer.Typer(
    help="Apache Kafka and Neo4j on loopback, for development.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def start(
    folder: Folder = DEFAULT_FOLDER, kafka_port: Port = 9092, neo4j_port: Port = 7687
) -> None:
    """Start whichever server is not running, and write txhound's settings for both."""
    if kafka_port == neo4j_port:
        raise ServerError("--kafka-port and --neo4j-port must differ")
    kafka, neo4j = Kafka(folder / "kafka", kafka_port), Neo4j(folder / "neo4j", neo4j_port)
    kafka.check()
    neo4j.check()
    for server in (kafka, neo4j):
        if not server.running():
            typer.echo(f"Starting {server.name} (the first time, Maven downloads it)", err=True)
        server.start(detach=True)
        typer.echo(f"{server.name} answers on {HOST}:{server.port}", err=True)

    settings = {
        "kafka_servers": kafka.address,
        "neo4j_uri": neo4j.uri,
        "neo4j_password": neo4j.password,
        "state_dir": str(folder / "state"),
    }
    config = folder / "txhound.toml"
    lines = (
        f"{name} = {json.dumps(text, ensure_ascii=False)}\n" for name, text in settings.items()
    )
    write_private(config, "".join(lines))
    typer.echo("To point txhound at them:", err=True)
    typer.echo(f"export TXHOUND_CONFIG={shlex.quote(str(config))}")


@app.command()
def stop(folder: Folder = DEFAULT_FOLDER) -> None:
    """Stop the servers of this folder. Their data stays."""
    for server in _servers(folder):
        outcome = "stopped" if server.running() else "is not running"
        server.stop()
        typer.echo(f"{server.name} {outcome}")


@app.command()
def status(folder: Folder = DEFAULT_FOLDER) -> None:
    """Say whether each server answers. Exits with 1 unless both do."""
    answering = []
    for server in _servers(folder):
        running = server.running()
        answering.append(running is not None and server.answers())
        if running:
            state = "answers" if answering[-1] else "runs but does not answer"
            typer.echo(f"{server.name} {state} on {HOST}:{server.port} (pid {running.process.pid})")
        else:
            typer.echo(f"{server.name} is not running")
    raise typer.Exit(0 if all(answering) else 1)


def _servers(folder: Path) -> tuple[Kafka, Neo4j]:
    return Kafka(folder / "kafka"), Neo4j(folder / "neo4j")


if __name__ == "__main__":
    try:
        app(prog_name="python -m deploy.servers")
    except (ServerError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
