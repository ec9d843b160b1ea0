"""`txhound trace`: where an address's funds went, or came from."""

from pathlib import Path
from typing import Annotated

import typer

from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.networks import Chain
from txhound.settings import load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import output_files, print_json, refuse_overlap, say

_Backward = Annotated[bool, typer.Option("--backward", help="Find where the funds came from.")]
_Token = Annotated[
    str | None,
    typer.Option("--token", metavar="ADDRESS", help="Follow this token, not the native coin."),
]
_Depth = Annotated[int, typer.Option(metavar="N", min=1, max=100, help="Hops to follow.")]
_Branches = Annotated[
    int, typer.Option(metavar="N", min=1, help="The largest counterparties to follow per address.")
]
_MaxNodes = Annotated[
    int, typer.Option(metavar="N", min=2, max=100_000, help="Addresses to show in all.")
]
_HubDegree = Annotated[
    int, typer.Option(metavar="N", min=1, max=10**9, help="Stop at more counterparties than this.")
]
_Page = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the trace as an HTML page.")]


def trace(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="The address to start from.")],
    backward: _Backward = False,
    token: _Token = None,
    depth: _Depth = 3,
    branches: _Branches = 5,
    max_nodes: _MaxNodes = 100,
    hub_degree: _HubDegree = 500,
    page: _Page = None,
    as_json: options.JsonOption = False,
    chain: Annotated[
        Chain | None,
        options.chain_option("Default: the first chain that has the address."),
    ] = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Follow funds through the graph in Neo4j, in time order."""
    start = to_hex(parse_address(address))
    asset = None if token is None else to_hex(parse_address(token))
    from txhound_services.graph.trace import TraceRequest, follow_funds
    from txhound_services.graph.trace_output import render_page, tree_lines

    settings = load_settings(config, stream=stream)
    request = TraceRequest(
        address=start,
        backward=backward,
        token=asset,
        depth=depth,
        branches=branches,
        max_nodes=max_nodes,
        hub_degree=hub_degree,
    )
    refuse_overlap(page, inputs=[config] if config else [])
    with output_files(page) as (page_file,):
        trail = follow_funds(settings, chain, request)
        if page_file:
            page_file.write(render_page(trail).encode())
    if page:
        say(f"Wrote {page}")
    if as_json:
        print_json(trail)
    elif not page:
        typer.echo("\n".join(tree_lines(trail)))
