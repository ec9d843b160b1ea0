"""`labels list`, `sources` and `show`."""

from collections import Counter
from typing import Annotated

import typer

from txhound.chain.networks import Chain
from txhound.labels.kinds import LabelKind
from txhound_services.cli import options
from txhound_services.cli.console import say
from txhound_services.cli.labels.options import (
    AddressArgument,
    JsonLines,
    KafkaOption,
    OnlyChain,
    SourceOption,
    address_in_hex,
    source_name,
)
from txhound_services.cli.labels.printing import print_lines, to_json
from txhound_services.cli.labels.store import open_store, stream_settings


def list_(
    source: SourceOption = None,
    kind: Annotated[
        LabelKind | None, typer.Option(case_sensitive=False, help="Only these.")
    ] = None,
    chain: OnlyChain = None,
    withdrawn: Annotated[bool, typer.Option("--withdrawn", help="List those instead.")] = False,
    as_json: JsonLines = False,
    kafka: KafkaOption = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """List labels, one a line."""
    from txhound.labels.wording import label_line

    with open_store(stream_settings(config, stream), kafka, writes=False) as store:
        found = store.find(source=source_name(source))
    print_lines(
        to_json(label) if as_json else label_line(label)
        for label in found
        if bool(label.withdrawal) == withdrawn
        and label.holds_on(chain)
        and kind in (None, label.kind)
    )


def sources(
    kafka: KafkaOption = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Count the labels of each source."""
    with open_store(stream_settings(config, stream), kafka, writes=False) as store:
        counts: dict[str, Counter[str]] = {}
        for label in store.find():
            what = "withdrawn" if label.withdrawal else label.kind
            counts.setdefault(label.source, Counter())[what] += 1
    print_lines(
        f"{name}: {', '.join(f'{n:,} {what}' for what, n in sorted(counts[name].items()))}"
        for name in sorted(counts)
    )


def show(
    address: AddressArgument,
    as_json: options.JsonOption = False,
    kafka: KafkaOption = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Show all that is said of an address, by whom and when."""
    from txhound.labels.label import standing_now
    from txhound.labels.wording import address_lines

    wanted = address_in_hex(address)
    with open_store(stream_settings(config, stream), kafka, writes=False) as store:
        found = store.find(address=wanted)
    kinds = {chain: standing_now(found, chain) for chain in Chain}
    if as_json:
        typer.echo(to_json({"address": wanted, "standing": kinds, "labels": found}))
    else:
        print_lines(address_lines(wanted, found))
    if not any(kinds.values()):
        say("note: no label does not mean clean.")
