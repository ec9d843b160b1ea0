"""`txhound doctor`: checks the settings and all that they name, and says what to mend."""

import textwrap
from collections import Counter
from typing import Annotated

import typer

from txhound.chain.networks import Chain
from txhound.errors import printable
from txhound.settings import load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import print_json, say

_WIDTH, _INDENT = 100, " " * 9


def doctor(
    node: options.NodeOption = None,
    chain: Annotated[
        Chain | None,
        options.chain_option("The chain to expect of the nodes. Default: the first's."),
    ] = None,
    traces: options.TracesOption = None,
    stream: options.StreamOption = None,
    as_json: options.JsonOption = False,
    config: options.ConfigOption = None,
) -> None:
    """Check the settings, nodes, servers, disk, GPU and destinations. It sends no alert."""
    from txhound_services.cli.doctor_checks import Verdict, run_checks

    settings = load_settings(config, node=node or None, traces=traces, stream=stream)
    checks = []
    for check in run_checks(settings, chain):
        checks.append(check)
        if as_json:
            continue
        lines = {f"{check.verdict:9}{check.subject}: ": check.found}
        lines |= {f"{_INDENT}Cost: ": check.cost, f"{_INDENT}To mend: ": check.remedy}
        for start, text in lines.items():
            if text:
                typer.echo(_wrapped(start, text))
    if as_json:
        print_json({"checks": checks})
    counts = Counter(check.verdict for check in checks)
    say(", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]) + ".")
    if counts[Verdict.FAILED]:
        raise typer.Exit(1)


def _wrapped(start: str, text: str) -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
