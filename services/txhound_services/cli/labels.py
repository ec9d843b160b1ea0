"""`txhound labels`: lists, verdicts and Chainabuse reports about addresses."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from txhound.chain.addresses import parse_typed_address, to_hex
from txhound.chain.clock import now_ms
from txhound.chain.networks import ETHEREUM, NETWORKS, Chain
from txhound.errors import InputError, printable
from txhound.labels.label import CONFIGURED, VERDICT, Claim, Label, LabelKind, standing_now
from txhound.settings import Settings, load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import output_files, refuse_overlap, say

if TYPE_CHECKING:
    from txhound.labels.changes import ImportCounts
    from txhound.labels.screening import Screening
    from txhound.labels.store import LabelStore

labels = typer.Typer(
    no_args_is_help=True, help="Import label lists, screen addresses and record verdicts."
)

_Address = Annotated[str, typer.Argument(metavar="ADDRESS")]
_Kafka = Annotated[
    bool | None, typer.Option(help="Use the labels topic. Default: if kafka_servers is set.")
]
_Source = Annotated[str | None, typer.Option(metavar="NAME", help="Only from this source.")]
_Chain = Annotated[Chain | None, options.chain_option("Only on this chain.")]
_JsonLines = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
_Note = Annotated[str, typer.Option(metavar="TEXT", help="The reason.")]


@labels.command("import")
def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE", help="Lists of addresses.")],
    kind: Annotated[
        Literal["fraud", "sanction", "benign", "service", "watch"] | None,
        typer.Option("--as", case_sensitive=False, help="The kind of rows that state none."),
    ] = None,
    chain: Annotated[
        str | None,
        options.chain_option("The chain of rows that name none; `all` overrides every row.", "all"),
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
    from txhound.labels.import_export import import_lists
    from txhound.labels.lists.reading import ImportOptions, read_claims

    settings = load_settings(config, stream=stream)
    reading = ImportOptions.of(kind, scope=chain, source=source, skip_bad_rows=skip_bad_rows)
    lists = [read_claims(path, reading) for path in paths]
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
    with _open_store(settings, kafka, writes=True) as store:
        by_source = import_lists(store, lists, scope=chain, prune=prune, restore=restore)
        for name, outcome in by_source.items():
            typer.echo(_counts_line(name, outcome))
        if any(outcome.kept_withdrawn for outcome in by_source.values()):
            say("note: what an analyst withdrew comes back only with --restore.")


@labels.command()
def refresh(
    kafka: _Kafka = None, stream: options.StreamOption = None, config: options.ConfigOption = None
) -> None:
    """Import the `lists` and the watched addresses of the settings now."""
    from txhound.labels.refresh import ListRefresher

    settings = load_settings(config, stream=stream)
    refresher = ListRefresher(settings)
    # Settings that watch nothing may be a laptop's, and must not end the stream's watch.
    watches = settings.watch_file or settings.watch_groups
    savers = [refresher.read(name) for name in refresher.names if watches or name != CONFIGURED]
    with _open_store(settings, kafka, writes=True) as store:
        outcomes = [save(store) for save in savers]
    _print_lines(_counts_line(it.name, it.counts) for it in outcomes if it.counts)
    if failures := [f"{it.name}: {it.after.cause}" for it in outcomes if not it.counts]:
        raise InputError(f"these keep the addresses that they had. {'. '.join(failures)}")


@labels.command()
def screen(
    addresses: Annotated[list[str], typer.Argument(metavar="ADDRESS")],
    refresh: Annotated[bool, typer.Option("--refresh", help="Ask again, even if cached.")] = False,
    record: Annotated[bool, typer.Option(help="Label reported addresses as fraud.")] = True,
    as_json: _JsonLines = False,
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Ask Chainabuse whether addresses have been reported, on any chain."""
    wanted = list(dict.fromkeys(map(_normalise_address, addresses)))
    from txhound.labels.screening import open_screener, record_screening

    settings = load_settings(config, stream=stream)
    with open_screener(settings) as screener:
        results = [screener.screen(address, refresh=refresh) for address in wanted]
        calls = screener.calls_this_month()
    for result in results:
        document = {"status": result.status, **vars(result)}
        typer.echo(_to_json(document) if as_json else _screening_line(result))
    say(f"Chainabuse calls this month: {calls:,} of {settings.chainabuse_monthly_calls:,}.")
    answered = [result for result in results if result.answer is not None]
    if record and answered:
        with _open_store(settings, kafka, writes=True) as store:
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
    author: options.AuthorOption = None,
    chain: _Chain = None,
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Record an analyst's verdict, which outranks lists. `benign` closes its findings."""
    from txhound.labels.changes import parse_expiry_ms, record_verdict, sanctions_among

    claim = Claim(
        address=_normalise_address(address),
        chain=chain,
        source=VERDICT,
        kind=LabelKind(kind),
        author=options.author_name(author),
        note=note,
        expires_at_ms=None if until is None else parse_expiry_ms(until, now_ms()),
    )
    if not claim.holds_at(now_ms()):
        say("note: that time has passed, so the verdict holds only in replays of earlier blocks.")
    with _open_store(load_settings(config, stream=stream), kafka, writes=True) as store:
        typer.echo(_label_line(record_verdict(store, claim)))
        sanctions = sanctions_among(store.find(address=claim.address), claim)
        if claim.kind is LabelKind.BENIGN and sanctions:
            where = chain or "every chain"
            say(f"warning: this overrides the sanction of {sanctions[0].source}, on {where}.")


@labels.command()
def withdraw(
    address: Annotated[
        str | None, typer.Argument(metavar="ADDRESS", help="Omit it to withdraw a whole --source.")
    ] = None,
    source: _Source = None,
    chain: _Chain = None,
    note: _Note = "",
    author: options.AuthorOption = None,
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Withdraw a label, or all of one source. A later import leaves them withdrawn."""
    if address is None and source is None:
        raise InputError("give an ADDRESS, or --source NAME to withdraw all of its labels")
    from txhound.labels import changes

    wanted = None if address is None else _normalise_address(address)
    with _open_store(load_settings(config, stream=stream), kafka, writes=False) as store:
        withdrawn = changes.withdraw(
            store,
            address=wanted,
            source=_normalise_source(source),
            chain=chain,
            author=options.author_name(author),
            note=note,
        )
        whose = f" of {withdrawn[0].source}" if withdrawn else ": withdrawn already"
        typer.echo(f"Withdrew {len(withdrawn):,} label(s){whose}")


@labels.command("list")
def list_(
    source: _Source = None,
    kind: Annotated[
        LabelKind | None, typer.Option(case_sensitive=False, help="Only labels of this kind.")
    ] = None,
    chain: _Chain = None,
    withdrawn: Annotated[
        bool, typer.Option("--withdrawn", help="List withdrawn labels instead.")
    ] = False,
    as_json: _JsonLines = False,
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """List labels, one per line."""
    with _open_store(load_settings(config, stream=stream), kafka, writes=False) as store:
        found = store.find(source=_normalise_source(source))
    _print_lines(
        _to_json(label) if as_json else _label_line(label)
        for label in found
        if bool(label.withdrawal) == withdrawn
        and label.holds_on(chain)
        and kind in (None, label.kind)
    )


@labels.command()
def sources(
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Count the labels of each source."""
    with _open_store(load_settings(config, stream=stream), kafka, writes=False) as store:
        counts: dict[str, Counter[str]] = {}
        for label in store.find():
            what = "withdrawn" if label.withdrawal else label.kind
            counts.setdefault(label.source, Counter())[what] += 1
    _print_lines(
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
    """Show an address's labels, with who gave them and when."""
    wanted = _normalise_address(address)
    with _open_store(load_settings(config, stream=stream), kafka, writes=False) as store:
        found = store.find(address=wanted)
    kinds = {chain: standing_now(found, chain) for chain in NETWORKS}
    if as_json:
        typer.echo(_to_json({"address": wanted, "standing": kinds, "labels": found}))
    else:
        _print_lines(_address_lines(wanted, found))
    if not any(kinds.values()):
        say("note: no label does not mean clean.")


@labels.command()
def export(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: standard output.")
    ] = None,
    chain: Annotated[Chain, options.chain_option("The chain to train on.")] = ETHEREUM,
    services_as_benign: Annotated[
        bool, typer.Option("--services-as-benign", help="Default: leave services out.")
    ] = False,
    kafka: _Kafka = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Write the labels.csv that `train` reads: one row for each address."""
    from txhound.labels.import_export import to_csv
    from txhound.labels.store import store_path

    settings = load_settings(config, stream=stream)
    refuse_overlap(out, inputs=filter(None, [config, store_path(settings)]))
    with output_files(out) as (file,):
        with _open_store(settings, kafka, writes=False) as store:
            text, counts = to_csv(store.find(), chain, services_as_benign=services_as_benign)
        if not counts:
            raise InputError(f"there are no labels for {chain}")
        typer.echo(text.encode(), file, nl=False)
    services = "as benign" if services_as_benign else "left out"
    say(
        f"Exported {counts[LabelKind.FRAUD]:,} fraud and "
        f"{counts[LabelKind.BENIGN]:,} benign addresses of "
        f"{chain}; {counts[LabelKind.SERVICE]:,} services {services}."
    )


@labels.command()
def sync(stream: options.StreamOption = None, config: options.ConfigOption = None) -> None:
    """Publish this machine's unsent labels, and fetch those of other machines."""
    settings = load_settings(config, stream=stream)
    if not settings.has_broker:
        raise InputError("set kafka_servers: there is no Kafka to share labels through")
    with _open_store(settings, kafka=True, writes=True):
        say(f"Kafka: {settings.kafka_servers}")


def _open_store(
    settings: Settings, kafka: bool | None, *, writes: bool
) -> AbstractContextManager["LabelStore"]:
    from txhound_services.kafka.labels import shared_store
    from txhound_services.kafka.monitoring import configure_logs

    if settings.has_broker if kafka is None else kafka:
        configure_logs(settings.log_level, service="labels", stream=settings.stream)
    return shared_store(settings, kafka=kafka, writes=writes, say=say)


def _normalise_address(text: str) -> str:
    return to_hex(parse_typed_address(text))


def _normalise_source(text: str | None) -> str | None:
    return text and text.lower().encode(errors="replace").decode()


def _to_json(value: object) -> str:
    # Escaped to ASCII, as names are anybody's text and are shown on a terminal.
    return json.dumps(msgspec.to_builtins(value))


def _print_lines(lines: Iterable[str]) -> None:
    typer.echo("".join(f"{line}\n" for line in lines), nl=False)


def _counts_line(source: str, outcome: "ImportCounts") -> str:
    counts = (f"{n:,} {what.replace('_', ' ')}" for what, n in asdict(outcome).items())
    return f"{source}: {', '.join(counts)}"


def _label_line(label: Label) -> str:
    kind = "withdrawn" if label.withdrawal else label.kind
    day = _time(label.changed_at_ms)[:10]
    words = printable(label.name or label.note)
    if label.expires_at_ms:
        words = f"(until {_time(label.expires_at_ms)}) {words}"
    return f"{label.address}  {kind:9} {label.scope:8} {day}  {label.source}  {words}".rstrip()


def _address_lines(address: str, labels: Sequence[Label]) -> Iterator[str]:
    kinds = {chain: standing_now(labels, chain) or "no label" for chain in NETWORKS}
    if len(set(kinds.values())) == 1:
        yield f"{address}: {kinds[ETHEREUM]}"
    else:
        yield f"{address}: " + ", ".join(f"{kind} on {chain}" for chain, kind in kinds.items())
    for label in labels:
        scope = label.chain or "all chains"
        yield f"\n{label.source}: {label.kind} on {scope}{', withdrawn' * bool(label.withdrawal)}"
        facts = {
            "name": label.name,
            "category": label.category,
            "listed": label.listed_on,
            "author": label.author,
            "note": label.note,
            "recorded": _time(label.recorded_at_ms),
            "until": _time(label.expires_at_ms) if label.expires_at_ms else "",
        }
        if withdrawal := label.withdrawal:
            why = f"by {withdrawal.author}" if withdrawal.by_analyst else "as it left the list"
            facts |= {"withdrawn": f"{_time(label.changed_at_ms)} {why}", "why": withdrawal.note}
        yield from (f"  {name:10}{printable(text)}" for name, text in facts.items() if text)
        for old in reversed(label.history):
            by = old.withdrawal or old
            what = "withdrawn" if old.withdrawal else old.kind
            until = f" until {_time(old.expires_at_ms)}" if old.expires_at_ms else ""
            earlier = f"{_time(old.changed_at_ms)} {what}{until} by {by.author}: {by.note}"
            yield f"  {'before':10}{printable(earlier.removesuffix(': '))}"


def _screening_line(screening: "Screening") -> str:
    start = f"{screening.address}  {screening.status:15}"
    if screening.asked_at_ms is None:
        return f"{start}  {screening.cause}"
    when = f"as of {_time(screening.asked_at_ms)}{', cached' * screening.cached}"
    claim = screening.claim
    facts = [claim.name, claim.category, when] if claim else [when]
    return f"{start}  {'; '.join(filter(None, facts))}"


def _time(at_ms: int) -> str:
    return f"{datetime.fromtimestamp(at_ms // 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
