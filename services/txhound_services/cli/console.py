"""`txhound console`: the API and the web console, with no other server."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.settings import Settings, load_settings
from txhound_services.cli import options
from txhound_services.cli.demo import demo_chain
from txhound_services.cli.outputs import progress_bars, say, saying_notes

if TYPE_CHECKING:
    from txhound.sources.source import OpenSource
    from txhound_services.api.feed import Feed


def console(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Chain history. Without any, what `follow` finds."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65_535, help="Default: 8470. 0 picks a free one.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="Default: 127.0.0.1. Any other needs a token first.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Show the demo's simulated chain.")] = False,
    kafka: Annotated[
        bool | None,
        typer.Option(help="With no PATH: read the topics. Default: if kafka_servers is set."),
    ] = None,
    chain: options.ChainOption = None,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    allow: options.AllowOption = None,
    watch: options.WatchOption = None,
    skip_bad_rows: options.SkipBadRows = False,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Serve the API and the web console, over a scan of files or beside `follow`."""
    if demo + bool(paths) + bool(kafka) > 1:
        raise InputError("give only one of PATH, --demo and --kafka")
    if not (paths or demo) and (chain or model or device or skip_bad_rows):
        raise InputError("--chain, --model, --device and --skip-bad-rows go with a PATH")
    from txhound.sources.history import files_source
    from txhound_services.api.server import bind, http_server, serve_until_stopped, url_of
    from txhound_services.api.tokens import Tokens, new_secret

    lists = {"allow": allow or None, "watch": watch or None}
    settings = load_settings(
        config, api_port=port, api_host=host, model=model, device=device, stream=stream, **lists
    )
    tokens = Tokens(settings)
    with ExitStack() as stack:
        listener = stack.enter_context(bind(settings, tokens))
        link = url_of(listener)
        settings = settings.model_copy(update={"console_url": settings.console_url or link})
        if demo:
            feed = _simulated(settings, stack)
        elif paths:
            source = files_source(paths, settings, skip_bad_rows=skip_bad_rows)
            feed = _scanned(source, chain, settings, stack, kind="files")
        else:
            feed = _following(
                settings, stack, uses_kafka=settings.has_broker if kafka is None else kafka
            )
        if not tokens:
            tokens.allow_everything(secret := new_secret())
            link += f"/#/token/{secret}"
            say("There is no token yet, so this link has one that lasts until the console stops.")
        server = http_server(settings, feed, tokens)
        feed.start()
        listener.listen()
        say(f"The console is at {link}")
        serve_until_stopped(server, listener, feed)


def _temporary_folder(settings: Settings, stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(dir=settings.temp_dir)))


def _simulated(settings: Settings, stack: ExitStack) -> "Feed":
    """Scan the demo's chain. Nothing that is done to it reaches the user's own labels."""
    from txhound.labels.store import open_store, store_path
    from txhound.sources.history import History

    say("Scanning a simulated chain.")
    simulation, labels = demo_chain()
    settings = settings.model_copy(update={"state_dir": _temporary_folder(settings, stack)})
    with open_store(store_path(settings)) as store:
        store.save(labels)
    return _scanned(
        lambda _: History.of(simulation.records), None, settings, stack, kind="simulated"
    )


def _scanned(
    source: "OpenSource",
    chain: Chain | None,
    settings: Settings,
    stack: ExitStack,
    *,
    kind: Literal["files", "simulated"],
) -> "Feed":
    """Scan into a store that lasts as long as the console. Actions and verdicts last longer."""
    from txhound.scan_job import ScanJob
    from txhound_services.api.local_feed import LocalFeed
    from txhound_services.api_store.database import Database, sqlite_url

    folder = _temporary_folder(settings, stack)
    database = stack.enter_context(
        closing(Database(sqlite_url(folder / "api.sqlite"), settings.stream))
    )
    feed = LocalFeed(settings, database, kind)
    job = ScanJob(source, settings, chain=chain, labels=feed.labels_to_scan_with())
    with saying_notes(lambda: job.notes), progress_bars() as progress:
        bar = progress.add_task("Scanning", total=job.expected_rows)
        feed.scan(job, lambda rows: progress.advance(bar, rows))
    return feed


def _following(settings: Settings, stack: ExitStack, *, uses_kafka: bool) -> "Feed":
    from txhound_services.api.kafka_feed import KafkaFeed
    from txhound_services.api.local_feed import LocalFeed
    from txhound_services.api_store.database import Database, database_url

    database = stack.enter_context(closing(Database(database_url(settings), settings.stream)))
    if uses_kafka:
        say(f"Reading the topics of stream {settings.stream} into {database.name}.")
        return KafkaFeed(settings, database)
    say(f"Showing what `txhound follow` writes to {database.name}.")
    return LocalFeed(settings, database, "follow")
