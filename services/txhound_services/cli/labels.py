"""`txhound labels`: lists, verdicts and Chainabuse reports about addresses."""

import getpass
import json
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.labels.kinds import Kind
from txhound_services.cli import options
from txhound_services.cli.console import say
from txhound_services.cli.outputs import output_files, refuse_overlap

if TYPE_CHECKING:
    from txhound.labels.store import LabelStore
    from txhound.settings import Settings

labels = typer.Typer(
    no_args_is_help=True, help="Import label lists, screen addresses and record verdicts."
)

_Address = Annotated[str, typer.Argument(metavar="ADDRESS")]
_Kafka = Annotated[
    bool | None, typer.Option(help="Use the labels topic. Default: if kafka_servers is set.")
]
_Source = Annotated[str | None, typer.Option(metavar="NAME", help="Only from this source.")]
_Chain = Annotated[Chain | None, typer.Option(case_sensitive=False, help="Only on this chain.")]
_Note = Annotated[str, typer.Option(metavar="TEXT", help="Why.")]
_Author = Annotated[str | None, typer.Option(metavar="NAME", help="Default: your login name.")]
_JsonLines = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


@labels.command("import")
def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Lists of addresses.")],
    kind: Annotated[
        Kind | None,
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
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Import Forta, OFAC, ScamSniffer, MyEtherWallet, GraphSense or plain lists."""
    from txhound.labels.importing import import_lists
    from txhound.labels.lists.claims import ImportOptions, read_claims

    settings = _settings(config, stream)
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
    with _store(settings, kafka, writes=True) as store:
        tallies = import_lists(store, lists, scope=chain, prune=prune, restore=restore)
        for name, tally in tallies.items():
            counts = (f"{n:,} {what.replace('_', ' ')}" for what, n in asdict(tally).items())
            typer.echo(f"{name}: {', '.join(counts)}")
        if any(tally.kept_withdrawn for tally in tallies.values()):
            say("note: what an analyst withdrew comes back only with --restore.")


@labels.command()
def screen(
    addresses: Annotated[list[str], typer.Argument(metavar="ADDRESS...")],
    refresh: Annotated[bool, typer.Option("--refresh", help="Ask again, even if cached.")] = False,
    record: Annotated[bool, typer.Option(help="Label reported addresses as fraud.")] = True,
    as_json: _JsonLines = False,
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Ask Chainabuse whether addresses have been reported, on any chain."""
    wanted = list(dict.fromkeys(map(_address, addresses)))
    from txhound.labels.screening import open_screener, record_screening
    from txhound.labels.wording import screening_line

    settings = _settings(config, stream)
    with open_screener(settings) as screener:
        results = [screener.screen(address, refresh=refresh) for address in wanted]
        calls = screener.calls_this_month()
    for result in results:
        document = {"status": result.status, **vars(result)}
        typer.echo(_json(document) if as_json else screening_line(result))
    say(f"Chainabuse calls this month: {calls:,} of {settings.chainabuse_monthly_calls:,}.")
    answered = [result for result in results if result.answer is not None]
    if record and answered:
        with _store(settings, kafka, writes=True) as store:
            for result in answered:
                record_screening(store, result)
    if unchecked := [result for result in results if result.answer is None]:
        raise InputError(
            f"could not check {len(unchecked):,} of {len(results):,}: {unchecked[0].cause}"
        )


@labels.command()
def verdict(
    address: _Address,
    kind: Annotated[
        Literal["fraud", "benign"], typer.Argument(metavar="fraud|benign", case_sensitive=False)
    ],
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="When it ends: a date, or a span such as 7d.")
    ] = None,
    note: _Note = "",
    author: _Author = None,
    chain: _Chain = None,
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Record an analyst's verdict, which outranks every list. `benign` closes its findings."""
    from txhound.labels.changes import record_verdict
    from txhound.labels.expiry import expiry_ms
    from txhound.labels.label import VERDICT, Claim, now_ms
    from txhound.labels.wording import label_line

    claim = Claim(
        address=_address(address),
        chain=chain,
        source=VERDICT,
        kind=Kind(kind),
        author=_author(author),
        note=note,
        expires_at_ms=None if until is None else expiry_ms(until, now_ms()),
    )
    if not claim.holds_at(now_ms()):
        say("note: that time has passed, so the verdict holds only in replays of earlier blocks.")
    with _store(_settings(config, stream), kafka, writes=True) as store:
        typer.echo(label_line(record_verdict(store, claim)))


@labels.command()
def withdraw(
    address: Annotated[
        str | None, typer.Argument(metavar="[ADDRESS]", help="Leave it out for a whole --source.")
    ] = None,
    source: _Source = None,
    chain: _Chain = None,
    note: _Note = "",
    author: _Author = None,
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Withdraw a label, or all of one source. A later import leaves them withdrawn."""
    if address is None and source is None:
        raise InputError("give an ADDRESS, or --source NAME to withdraw all of its labels")
    from txhound.labels import changes

    wanted = None if address is None else _address(address)
    with _store(_settings(config, stream), kafka, writes=False) as store:
        withdrawn = changes.withdraw(
            store,
            address=wanted,
            source=_source(source),
            chain=chain,
            author=_author(author),
            note=note,
        )
        whose = f" of {withdrawn[0].source}" if withdrawn else ": withdrawn already"
        typer.echo(f"Withdrew {len(withdrawn):,} label(s){whose}")


@labels.command("list")
def list_(
    source: _Source = None,
    kind: Annotated[Kind | None, typer.Option(case_sensitive=False, help="Only these.")] = None,
    chain: _Chain = None,
    withdrawn: Annotated[bool, typer.Option("--withdrawn", help="List those instead.")] = False,
    as_json: _JsonLines = False,
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """List labels, one a line."""
    from txhound.labels.wording import label_line

    with _store(_settings(config, stream), kafka, writes=False) as store:
        found = store.find(source=_source(source))
    _print(
        _json(label) if as_json else label_line(label)
        for label in found
        if bool(label.withdrawal) == withdrawn
        and label.holds_on(chain)
        and kind in (None, label.kind)
    )


@labels.command()
def sources(
    kafka: _Kafka = None, stream: options.StreamOption = None, config: options.ConfigOption = None
) -> None:
    """Count the labels of each source."""
    with _store(_settings(config, stream), kafka, writes=False) as store:
        counts: dict[str, Counter[str]] = {}
        for label in store.find():
            what = "withdrawn" if label.withdrawal else label.kind
            counts.setdefault(label.source, Counter())[what] += 1
    _print(
        f"{name}: {', '.join(f'{n:,} {what}' for what, n in sorted(counts[name].items()))}"
        for name in sorted(counts)
    )


@labels.command()
def show(
    address: _Address,
    as_json: options.JsonOption = False,
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Show all that is said of an address, by whom and when."""
    from txhound.labels.label import standing_now
    from txhound.labels.wording import address_lines

    wanted = _address(address)
    with _store(_settings(config, stream), kafka, writes=False) as store:
        found = store.find(address=wanted)
    kinds = {chain: standing_now(found, chain) for chain in Chain}
    if as_json:
        typer.echo(_json({"address": wanted, "standing": kinds, "labels": found}))
    else:
        _print(address_lines(wanted, found))
    if not any(kinds.values()):
        say("note: no label does not mean clean.")


@labels.command()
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
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Write the labels.csv that `train` reads: one row for each address."""
    from txhound.labels.export import to_csv
    from txhound.labels.store import store_path

    settings = _settings(config, stream)
    refuse_overlap(out, inputs=filter(None, [config, store_path(settings)]))
    with output_files(out) as (file,):
        with _store(settings, kafka, writes=False) as store:
            text, counts = to_csv(store.find(), chain, services_as_benign=services_as_benign)
        if not counts:
            raise InputError(f"there are no labels for {chain}")
        typer.echo(text.encode(), file, nl=False)
    fate = "as benign" if services_as_benign else "left out"
    say(
        f"Exported {counts[Kind.FRAUD]:,} fraud and {counts[Kind.BENIGN]:,} benign addresses of "
        f"{chain}; {counts[Kind.SERVICE]:,} services {fate}."
    )


@labels.command()
def sync(stream: options.StreamOption = None, config: options.ConfigOption = None) -> None:
    """Publish the labels that wait, and take in those of other machines."""
    settings = _settings(config, stream)
    if not settings.has_broker:
        raise InputError("set kafka_servers: there is no Kafka to share labels through")
    with _store(settings, kafka=True, writes=True):
        say(f"Kafka: {settings.kafka_servers}")


def _settings(config: Path | None, stream: str | None) -> "Settings":
    from txhound.settings import load_settings

    return load_settings(config, stream=stream)


def _store(
    settings: "Settings", kafka: bool | None, *, writes: bool
) -> "AbstractContextManager[LabelStore]":
    from txhound_services.labels.sharing import shared_store

    return shared_store(settings, kafka=kafka, writes=writes, say=say)


def _address(text: str) -> str:
    return to_hex(parse_address(text))


def _source(text: str | None) -> str | None:
    return text and text.lower().encode(errors="replace").decode()


def _author(given: str | None) -> str:
    try:
        return getpass.getuser() if given is None else given
    except (KeyError, OSError) as error:
        raise InputError("this account has no login name: pass --author") from error


def _json(value: object) -> str:
    import msgspec

    # Escaped to ASCII, as names are anybody's text and are shown on a terminal.
    return json.dumps(msgspec.to_builtins(value))


def _print(lines: Iterable[str]) -> None:
    typer.echo("".join(f"{line}\n" for line in lines), nl=False)
