"""`labels import` and `export`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.labels.kinds import LabelKind
from txhound_services.cli import options
from txhound_services.cli.console import say
from txhound_services.cli.labels.options import KafkaOption
from txhound_services.cli.labels.store import open_store, stream_settings
from txhound_services.cli.outputs import output_files, refuse_overlap


def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE", help="Lists of addresses.")],
    kind: Annotated[
        LabelKind | None,
        typer.Option("--as", case_sensitive=False, help="For rows that do not say what they are."),
    ] = None,
    chain: Annotated[
        Literal["ethereum", "bsc", "polygon", "all"] | None,
        typer.Option(case_sensitive=False, help="For rows that name none; `all` for every row."),
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the publisher, or the file's name.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Withdraw the source's labels that have left the list.")
    ] = False,
    restore: Annotated[
        bool, typer.Option("--restore", help="Also bring back what an analyst withdrew.")
    ] = False,
    skip_bad_rows: options.SkipBadRows = False,
    kafka: KafkaOption = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Import Forta, OFAC, ScamSniffer, MyEtherWallet, GraphSense or plain lists."""
    from txhound.labels.importing import import_lists
    from txhound.labels.lists.claims import ImportOptions, read_claims

    settings = stream_settings(config, stream)
    lists = [read_claims(path, ImportOptions(kind, chain, source, skip_bad_rows)) for path in paths]
    for read in lists:
        kinds = Counter(f"{claim.kind} ({claim.scope})" for claim in read.claims.values())
        say(
            f"{read.path} is {read.title}. Of {read.rows:,} entries: "
            f"{', '.join(f'{count:,} {what}' for what, count in kinds.most_common())}, "
            f"{read.repeats:,} repeated, {read.other_chains.total():,} of other chains, "
            f"{read.bad_rows:,} bad."
        )
        for note in read.notes:
            say(f"note: {read.path}: {note}")
    with open_store(settings, kafka, writes=True) as store:
        tallies = import_lists(store, lists, scope=chain, prune=prune, restore=restore)
        for name, tally in tallies.items():
            counts = (f"{n:,} {what.replace('_', ' ')}" for what, n in asdict(tally).items())
            typer.echo(f"{name}: {', '.join(counts)}")
        if any(tally.kept_withdrawn for tally in tallies.values()):
            say("note: what an analyst withdrew comes back only with --restore.")


def export(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: standard output.")
    ] = None,
    chain: Annotated[
        Chain, typer.Option(case_sensitive=False, help="The chain to train on.")
    ] = Chain.ETHEREUM,
    services_as_benign: Annotated[
        bool, typer.Option("--services-as-benign", help="Otherwise they are left out.")
    ] = False,
    kafka: KafkaOption = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Write the labels.csv that `train` reads: one row for each address."""
    from txhound.labels.export import to_csv
    from txhound.labels.store import store_path

    settings = stream_settings(config, stream)
    refuse_overlap(out, inputs=filter(None, [config, store_path(settings)]))
    with output_files(out) as (file,):
        with open_store(settings, kafka, writes=False) as store:
            text, counts = to_csv(store.find(), chain, services_as_benign=services_as_benign)
        if not counts:
            raise InputError(f"there are no labels for {chain}")
        typer.echo(text.encode(), file, nl=False)
    fate = "as benign" if services_as_benign else "left out"
    say(
        f"Exported {counts[LabelKind.FRAUD]:,} fraud and "
        f"{counts[LabelKind.BENIGN]:,} benign addresses of "
        f"{chain}; {counts[LabelKind.SERVICE]:,} services {fate}."
    )
