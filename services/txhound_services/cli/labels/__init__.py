"""`txhound labels`: lists, verdicts and Chainabuse reports about addresses."""

import typer

from txhound_services.cli.labels.files import export, import_
from txhound_services.cli.labels.lookups import list_, show, sources
from txhound_services.cli.labels.screening import screen
from txhound_services.cli.labels.store import sync
from txhound_services.cli.labels.verdicts import verdict, withdraw

labels = typer.Typer(
    no_args_is_help=True, help="Import label lists, screen addresses and record verdicts."
)
for command in (import_, screen, verdict, withdraw, list_, sources, show, export, sync):
    labels.command(command.__name__.rstrip("_"))(command)
