"""`txhound labels`: lists, verdicts and Chainabuse reports about addresses."""

import typer

labels = typer.Typer(
    no_args_is_help=True, help="Import label lists, screen addresses and record verdicts."
)
