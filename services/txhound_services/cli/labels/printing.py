"""Labels on standard output."""

import json
from collections.abc import Iterable

import typer


def to_json(value: object) -> str:
    import msgspec

    # Escaped to ASCII, as names are anybody's text and are shown on a terminal.
    return json.dumps(msgspec.to_builtins(value))


def print_lines(lines: Iterable[str]) -> None:
    typer.echo("".join(f"{line}\n" for line in lines), nl=False)
