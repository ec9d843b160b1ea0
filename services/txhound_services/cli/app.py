"""Registers the commands, and turns their errors into exit codes."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from txhound import __version__
from txhound.errors import InputError
from txhound_services.cli.calibrate import calibrate
from txhound_services.cli.console import console
from txhound_services.cli.demo import demo
from txhound_services.cli.doctor import doctor
from txhound_services.cli.download import download
from txhound_services.cli.evaluate import evaluate
from txhound_services.cli.explain import explain
from txhound_services.cli.findings import findings
from txhound_services.cli.follow import follow
from txhound_services.cli.labels import labels
from txhound_services.cli.models import models
from txhound_services.cli.outputs import say
from txhound_services.cli.replay import replay
from txhound_services.cli.rules import rules
from txhound_services.cli.scan import inspect, scan
from txhound_services.cli.serve import send_test, serve, up
from txhound_services.cli.state import state
from txhound_services.cli.tails import alerts, dead_letters
from txhound_services.cli.tokens import tokens
from txhound_services.cli.trace import trace
from txhound_services.cli.training import train

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Files": [demo, scan, inspect, explain, download],
    "Streaming": [up, serve, follow, replay, alerts, dead_letters, send_test, doctor],
    "Analysts": [console, trace],
    "Models": [train, evaluate, calibrate],
}
for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(state, name="state", rich_help_panel="Streaming")
app.add_typer(findings, name="findings", rich_help_panel="Analysts")
app.add_typer(tokens, name="tokens", rich_help_panel="Analysts")
app.add_typer(models, name="models", rich_help_panel="Models")
app.add_typer(labels, name="labels", rich_help_panel="Labels and rules")
app.add_typer(rules, name="rules", rich_help_panel="Labels and rules")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"txhound {__version__}")
        raise typer.Exit


@app.callback()
def _txhound(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fraud detection for Ethereum, BSC, Polygon and other EVM chains."""


def main() -> None:
    """Run the command line. Bad input exits with 2, and a failure of the system with 1."""
    try:
        app()
    except InputError as error:
        say(f"error: {error}")
        for line in getattr(error, "__notes__", ()):
            say(line)
        sys.exit(2)
    except OSError as error:
        say(f"error: {error}")
        sys.exit(1)
