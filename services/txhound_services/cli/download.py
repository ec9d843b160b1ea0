"""`txhound download`: an address's history from Etherscan."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.networks import ETHEREUM, NETWORKS, Chain
from txhound.errors import InputError
from txhound.settings import load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import progress_bars, refuse_overlap, say


def download(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="The wallet to download.")],
    chain: Annotated[Chain, options.chain_option("The chain to ask about.")] = ETHEREUM,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: CHAIN-ADDRESS.jsonl.")
    ] = None,
    from_block: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, metavar="N", help="The first block.")
    ] = 0,
    to_block: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The last block. Default: the newest.")
    ] = None,
    max_records: Annotated[
        int, typer.Option(min=1, metavar="N", help="Refuse a history with more records than this.")
    ] = 100_000,
    config: options.ConfigOption = None,
) -> None:
    """Download a wallet's transactions and transfers from Etherscan, for `explain` or `scan`."""
    wallet = to_hex(parse_address(address))
    if to_block is not None and to_block < from_block:
        raise InputError("--to-block is before --from-block")
    from txhound.sources.etherscan import download_history, open_etherscan
    from txhound.state.atomic import atomic_write

    settings = load_settings(config)
    is_part = from_block > 0 or to_block is not None
    blocks = f"-{from_block}-{'latest' if to_block is None else to_block}" if is_part else ""
    out = out or Path(f"{chain}-{wallet}{blocks}.jsonl")
    refuse_overlap(out, inputs=filter(None, [config]))
    with (
        open_etherscan(settings, chain) as etherscan,
        atomic_write(out) as file,
        progress_bars() as progress,
    ):
        bar = progress.add_task("Downloading", total=None)
        counts = download_history(
            etherscan,
            wallet,
            file,
            from_block=from_block,
            to_block=to_block,
            max_records=max_records,
            on_rows=lambda rows: progress.advance(bar, rows),
        )
    contents = ", ".join(f"{count:,} {action.in_words}" for action, count in counts.items())
    say(f"Wrote {out}: {contents}, on {NETWORKS[chain].title}.")
    if not any(counts.values()):
        say("note: Etherscan knows no activity of this address there. That does not mean clean.")
    elif out.is_file():
        say("Next:")
        shown = f"./{out}" if str(out).startswith("-") else str(out)
        typer.echo(f"txhound explain {wallet} {shlex.quote(shown)}")
