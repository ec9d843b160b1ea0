"""`txhound trace`: where an address's funds went, or came from."""

from pathlib import Path
from typing import Annotated

import typer

from txhound.analysis.trace.results import TraceRequest
from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.networks import Chain
from txhound.errors import printable
from txhound.settings import load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import note, output_files, print_json, refuse_overlap, say

_Backward = Annotated[bool, typer.Option("--backward", help="Find where the funds came from.")]
_Token = Annotated[
    str | None,
    typer.Option("--token", metavar="ADDRESS", help="Follow this token alone, priced or not."),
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
_Page = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the case, to print.")]
_Csv = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the case as a table.")]
_Block = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, max=2**61, help="Bounds the transfers of the start."),
]
_CoinPrice = Annotated[
    float | None,
    typer.Option(metavar="DOLLARS", min=1e-9, max=1e12, help="The coin's price at the time."),
]


def trace(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="The address to start from.")],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Chain history. Without any, Neo4j is read."),
    ] = None,
    backward: _Backward = False,
    token: _Token = None,
    depth: _Depth = 3,
    branches: _Branches = 5,
    max_nodes: _MaxNodes = 100,
    hub_degree: _HubDegree = 500,
    from_block: _Block = None,
    to_block: _Block = None,
    coin_price: _CoinPrice = None,
    page: _Page = None,
    csv: _Csv = None,
    as_json: options.JsonOption = False,
    chain: Annotated[
        Chain | None,
        options.chain_option("Default: that of the files, or the graph's first with the address."),
    ] = None,
    labels: options.LabelsOption = True,
    skip_bad_rows: options.SkipBadRows = False,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Follow funds through files or the graph in Neo4j, up to the services that they reach."""
    request = TraceRequest(
        address=to_hex(parse_address(address)),
        backward=backward,
        token=None if token is None else to_hex(parse_address(token)),
        depth=depth,
        branches=branches,
        max_nodes=max_nodes,
        hub_degree=hub_degree,
        first_block=from_block or 0,
        last_block=to_block,
        coin_dollars=coin_price,
    )
    from txhound.analysis.trace.case import render_csv, render_page
    from txhound.analysis.trace.wording import tree_lines
    from txhound.labels.store import stored_labels

    settings = load_settings(config, stream=stream)
    stored = stored_labels(settings) if labels else []
    refuse_overlap(page, csv, inputs=[config] if config else [])
    with output_files(page, csv) as (page_file, csv_file):
        if paths:
            from txhound.analysis.trace.files import trace_history
            from txhound.sources.history import files_source

            history = files_source(paths, settings, skip_bad_rows=skip_bad_rows)(chain)
            refuse_overlap(page, csv, inputs=history.files)
            for text in history.notes:
                note(text)
            trail = trace_history(history, chain, request, settings, stored)
            source = ", ".join(printable(path.resolve().name) for path in paths)
        else:
            from txhound_services.graph.ledger import trace_graph

            trail = trace_graph(chain, request, settings, stored)
            source = f"the graph of stream {settings.stream}"
        if page_file:
            page_file.write(render_page(trail, source).encode())
        if csv_file:
            csv_file.write(render_csv(trail, source).encode("utf-8-sig"))
    for path in filter(None, [page, csv]):
        say(f"Wrote {path}")
    if as_json:
        print_json(trail)
    elif not (page or csv):
        typer.echo("\n".join(tree_lines(trail)))
