"""`txhound tokens`: who may use the API and the console."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from txhound.chain.clock import format_time
from txhound.errors import printable
from txhound.settings import load_settings
from txhound_services.api.tokens import Rights, Tokens
from txhound_services.cli import options
from txhound_services.cli.outputs import say

tokens = typer.Typer(no_args_is_help=True, help="Make, list and revoke the API's tokens.")

_Name = Annotated[str, typer.Argument(metavar="NAME", help="A person, or a program.")]


@tokens.command()
def add(
    name: _Name,
    rights: Annotated[
        Literal["read", "analyst"],
        typer.Option(case_sensitive=False, help="An analyst may also act on findings."),
    ] = "read",
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Make a token, and print it once. Its name is the author of its actions."""
    known = _tokens(stream, config)
    typer.echo(known.add(name, Rights(rights)))
    say(f"That is {name}'s token, with {rights} rights. Only its hash is kept, in {known.path}.")


@tokens.command("list")
def list_(stream: options.StreamOption = None, config: options.ConfigOption = None) -> None:
    """List the tokens' names and rights."""
    known = _tokens(stream, config)
    for token in known.stored():
        made = format_time(token.created_at_ms // 1000)
        typer.echo(f"{token.rights:8} {made}  {printable(token.name)}")
    say(f"Tokens are in {known.path}.")


@tokens.command()
def revoke(
    name: _Name, stream: options.StreamOption = None, config: options.ConfigOption = None
) -> None:
    """Remove a token. A running API refuses it from its next call on."""
    _tokens(stream, config).revoke(name)
    say(f"Revoked the token of {name}.")


def _tokens(stream: str | None, config: Path | None) -> Tokens:
    return Tokens(load_settings(config, stream=stream))
