"""`txhound models`: a stream's bundles, and which of them scores it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import msgspec
import typer

from txhound.chain.networks import Chain
from txhound.errors import InputError, printable
from txhound.settings import load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import say

if TYPE_CHECKING:
    from txhound_services.kafka.bundles import BundleRequests
    from txhound_services.kafka.raw import Shadow, UseBundle

models = typer.Typer()

_VERSION = typer.Argument(metavar="VERSION", help="As `txhound models list` shows it.")
_Version = Annotated[str, _VERSION]
_AnyVersion = Annotated[str | None, _VERSION]
_Chain = Annotated[Chain | None, options.chain_option("Only on this chain.")]
_Wait = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the feature service.")
]
_WAIT_SECONDS = 30


@models.callback(invoke_without_command=True)
def _models(
    context: typer.Context,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """List, publish, promote and roll back a stream's bundles."""
    if context.invoked_subcommand is None:
        list_(stream=stream, config=config)
    elif any(
        (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE"
        for name in ("stream", "config")
    ):
        raise InputError(f"give --stream and --config after `{context.invoked_subcommand}`")


@models.command("list")
def list_(
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every notice, one a line.")
    ] = False,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """List the bundles, where each is in use, and the trainer's latest decisions."""
    from txhound_services.cli.model_listing import listing
    from txhound_services.kafka.notices import Notice

    catalog = _open_requests(config, stream).catalog
    if as_json:
        for kind in get_args(Notice):
            for notice in catalog.all(kind):
                typer.echo(msgspec.json.encode(notice))
    else:
        _print(listing(catalog))
    if not catalog.schedules():
        say("note: no feature service has run on this stream yet.")


@models.command()
def show(
    version: _Version, stream: options.StreamOption = None, config: options.ConfigOption = None
) -> None:
    """Show a bundle, its figures in shadow, and why it was published or refused."""
    from txhound.models.manifest import Manifest
    from txhound_services.cli.model_listing import description

    requests = _open_requests(config, stream)
    pin = requests.pin(version)
    manifest: Manifest | str
    try:
        manifest = requests.store.get(pin).manifest
    except InputError as error:
        manifest = str(error)
    _print(description(requests.catalog, version, manifest))


@models.command()
def publish(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A bundle.")],
    shadow: Annotated[bool, typer.Option(help="Also make it the candidate in shadow.")] = True,
    chain: _Chain = None,
    wait: _Wait = _WAIT_SECONDS,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Check a bundle, put it in the store, and run it in shadow."""
    from txhound.models.bundle import load_bundle
    from txhound.models.smoke_test import smoke_test
    from txhound_services.kafka.bundles import publish_bundle

    bundle = load_bundle(folder)
    smoke_test(bundle)
    requests = _open_requests(config, stream)
    pin = publish_bundle(
        bundle, "an operator", requests.store, requests.catalog, requests.publisher
    )
    typer.echo(f"Published {pin.version} to {requests.store.location}")
    if shadow:
        _send(
            requests,
            [requests.shadow(target, pin) for target in ([chain] if chain else requests.chains)],
            wait,
        )


@models.command()
def shadow(
    version: _AnyVersion = None,
    stop: Annotated[bool, typer.Option("--stop", help="Drop the candidate.")] = False,
    chain: _Chain = None,
    wait: _Wait = _WAIT_SECONDS,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Score with a published bundle beside the active one, raising no alerts."""
    if stop == (version is not None):
        raise InputError("give a version, or --stop")
    requests = _open_requests(config, stream)
    pin = None if version is None else requests.pin(version)
    _send(
        requests,
        [requests.shadow(target, pin) for target in ([chain] if chain else requests.chains)],
        wait,
    )


@models.command()
def promote(
    version: _AnyVersion = None,
    chain: _Chain = None,
    at_block: Annotated[
        int | None,
        typer.Option(min=0, max=2**62, metavar="N", help="The first block that it scores."),
    ] = None,
    wait: _Wait = _WAIT_SECONDS,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Switch to a published bundle. Default: the candidate in shadow."""
    from txhound_services.kafka.bundles import promotions
    from txhound_services.kafka.raw import SwitchCause

    if at_block is not None and chain is None:
        raise InputError("--at-block needs --chain")
    requests = _open_requests(config, stream)
    named = None if version is None else requests.pin(version)
    pins = promotions(requests.catalog.schedules(), named, chain, requests.chains)
    cause = SwitchCause.PROMOTION
    switches = [requests.switch(target, pin, cause, at_block) for target, pin in pins.items()]
    _send(requests, switches, wait)


@models.command()
def rollback(
    chain: _Chain = None,
    wait: _Wait = _WAIT_SECONDS,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Go back to the previous bundle, from the next block. Repeat it to go further back."""
    from txhound_services.kafka.bundles import rollbacks
    from txhound_services.kafka.raw import SwitchCause

    requests = _open_requests(config, stream)
    pins = rollbacks(requests.catalog.schedules(), chain)
    switches = [requests.switch(on, pin, SwitchCause.ROLLBACK, None) for on, pin in pins.items()]
    _send(requests, switches, wait)


def _open_requests(config: Path | None, stream: str | None) -> "BundleRequests":
    from txhound_services.kafka.bundles import BundleRequests
    from txhound_services.kafka.monitoring import configure_logs

    settings = load_settings(config, stream=stream)
    configure_logs(settings.log_level, service="models", stream=settings.stream)
    return BundleRequests(settings)


def _send(
    requests: "BundleRequests", messages: Sequence["UseBundle | Shadow"], wait: float
) -> None:
    """Send requests, and print each chain's answer. Raise InputError if any is refused."""
    from txhound_services.kafka.raw import UseBundle

    decisions, refusals = requests.send(messages, wait), []
    for message in messages:
        chain, decision = message.chain, decisions[message.chain]
        if decision is None:
            typer.echo(f"{chain}: sent. The feature service has not reached it yet")
        elif decision.refusal:
            refusals.append(f"{chain} refuses {decision.bundle}: {printable(decision.refusal)}")
        elif isinstance(message, UseBundle):
            switch = requests.catalog.schedules()[chain].latest
            typer.echo(f"{chain}: {switch.bundle.version} from block {switch.from_block}")
        else:
            candidate = requests.catalog.schedules()[chain].candidate
            typer.echo(f"{chain}: {candidate.version if candidate else 'nothing'} in shadow")
    if refusals:
        raise InputError("\n".join(refusals))


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line))
