"""Registers the commands, and turns their errors into exit codes."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from txhound import __version__
from txhound.errors import InputError
from txhound_services.cli.outputs import say

_COMMANDS = {
    "Files": {
        "demo": "demo.demo",
        "scan": "scan.scan",
        "inspect": "scan.inspect",
        "explain": "explain.explain",
        "download": "download.download",
        "compile": "compile.compile_kernels",
    },
    "Streaming": {
        "up": "serve.up",
        "serve": "serve.serve",
        "follow": "follow.follow",
        "replay": "replay.replay",
        "alerts": "tails.alerts",
        "dead-letters": "tails.dead_letters",
        "send-test": "serve.send_test",
        "doctor": "doctor.doctor",
        "state": "state.state",
    },
    "Analysts": {
        "console": "console.console",
        "trace": "trace.trace",
        "findings": "findings.findings",
        "tokens": "tokens.tokens",
    },
    "Models": {
        "train": "training.train",
        "evaluate": "evaluate.evaluate",
        "calibrate": "calibrate.calibrate",
        "measure": "measure.measure",
        "models": "models.models",
    },
    "Labels and rules": {"labels": "labels.labels", "rules": "rules.rules"},
}
"""By panel of the help, each command's module in this folder, and its function or group."""

OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""At Python's own 700, the garbage collector takes a sixth of the time that imports do."""


def build_app(wanted: str = "") -> typer.Typer:
    """Return the command line. If `wanted` names a command, only that one is imported."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_txhound)
    is_known = any(wanted in commands for commands in _COMMANDS.values())
    for panel, commands in _COMMANDS.items():
        for name in commands.keys() & {wanted} if is_known else commands:
            module, attribute = commands[name].split(".")
            command = getattr(import_module(f"{__package__}.{module}"), attribute)
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name, rich_help_panel=panel)
            else:
                app.command(name, rich_help_panel=panel)(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"txhound {__version__}")
        raise typer.Exit


def _txhound(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fraud detection for Ethereum, BSC, Polygon and other EVM chains."""


def main() -> None:
    """Run the command line. Bad input exits with 2, and a failure of the system with 1."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    # Or the interpreter would search every object for cycles, several times, as it ends.
    atexit.register(gc.freeze)
    try:
        build_app(*sys.argv[1:2])()
    except InputError as error:
        say(f"error: {error}")
        for line in getattr(error, "__notes__", ()):
            say(line)
        sys.exit(2)
    except OSError as error:
        say(f"error: {error}")
        sys.exit(1)
