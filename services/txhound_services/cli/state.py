"""`txhound state`: backs a stream's state up, restores it and checks it."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from txhound.chain.networks import Chain
from txhound.errors import InputError, printable
from txhound.settings import Settings, load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import note, say

if TYPE_CHECKING:
    from txhound.state.backups import BackupStore
    from txhound.state.inventory import Position, StateCopy

state = typer.Typer(no_args_is_help=True, help="Back up, restore and check a stream's state.")

_LOCATION = "A folder, or a URL such as s3://bucket/path."
_Chain = Annotated[Chain | None, options.chain_option("Only this chain, and the labels.")]
_Name = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="Which backup. Default: the latest.")
]


@state.command()
def backup(
    destination: Annotated[str, typer.Argument(metavar="DEST", help=_LOCATION)],
    keep: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Then remove all but the latest N.")
    ] = None,
    chain: _Chain = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Back the state up while services run, sending only new files. Print the backup's name."""
    from txhound.state.backups import BackupStore, name_for_now

    settings, name = load_settings(config, stream=stream), name_for_now()

    def send(part: str, copy: "StateCopy") -> None:
        store = BackupStore(destination, settings.stream, part)
        made, sent = store.add(name, copy)
        say(f"{store.location}: {decimal(made.size_bytes)}, of which {decimal(sent)} was new")
        for line in _lines(made.positions):
            say(line)
        if keep:
            store.prune(keep, newest=name)

    _for_each_part(settings, chain, send)
    typer.echo(name)


@state.command()
def restore(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_LOCATION)],
    name: _Name = None,
    force: Annotated[bool, typer.Option("--force", help="Move existing state aside.")] = False,
    chain: _Chain = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Verify the latest whole backup, and put it in state_dir. Stop the services first."""
    from txhound.state import restoring

    settings = load_settings(config, stream=stream)
    choices = _backups(source, settings, chain, name)
    restored = restoring.restore(settings, choices, force=force, on_note=note)
    for store, made in zip(choices, restored, strict=True):
        _report(f"{store.part}: restored the backup {made.name}", made.positions)


@state.command()
def check(
    location: Annotated[
        str | None, typer.Argument(metavar="[BACKUP]", help=f"{_LOCATION} Default: state_dir.")
    ] = None,
    name: _Name = None,
    chain: _Chain = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Read every checksum of the state or of a backup, and say where it stands."""
    settings = load_settings(config, stream=stream)
    if location is not None:
        for store, names in _backups(location, settings, chain, name).items():
            store.fetch(made := store.read(names[0]), None)
            size = decimal(made.size_bytes)
            _report(f"{store.part}: the backup {made.name} is whole, {size}", made.positions)
        return
    if name:
        raise InputError("--name is the name of a backup, so it needs the backups' location")
    _for_each_part(settings, chain, _check_copy)


def _check_copy(part: str, copy: "StateCopy") -> None:
    for file in copy.files:
        copy.check(file)
    size = decimal(sum(path.stat().st_size for path in copy.files.values()))
    _report(f"{part}: the state is whole, {size}", copy.positions)


def _for_each_part(
    settings: Settings, chain: Chain | None, task: Callable[[str, "StateCopy"], None]
) -> None:
    """Run a task on a copy of each part of the local state. Damage in one stops no other."""
    from txhound.models.bundle import load_bundle
    from txhound.state import inventory

    folder = settings.state_dir / settings.stream
    parts = [
        part
        for part in inventory.parts_of(chain)
        if inventory.snapshots_in(folder, part) or inventory.sqlite_files_in(folder, part)
    ]
    if not parts or (chain and chain not in parts):
        raise InputError(f"there is no state {f'of {chain} ' if chain else ''}here", folder)
    failures = []
    for part in parts:
        try:
            with inventory.scratch_folder(settings) as scratch:
                copy = inventory.StateCopy(settings, part, scratch / part)
                for bundle in copy.bundles:
                    load_bundle(bundle)
                task(part, copy)
        except InputError as error:
            failures.append(str(error))
    if failures:
        raise InputError("\n".join(dict.fromkeys(failures)))


def _backups(
    url: str, settings: Settings, chain: Chain | None, name: str | None
) -> dict["BackupStore", list[str]]:
    """Return each part that has a backup to choose from, with their names, the latest first."""
    from txhound.state.backups import BackupStore
    from txhound.state.inventory import parts_of

    stores = [BackupStore(url, settings.stream, part) for part in parts_of(chain)]
    names = {store: [own for own in store.names() if name in (None, own)] for store in stores}
    if not (names[stores[0]] if chain else any(names.values())):
        folder = stores[0].location if chain else stores[0].location.rpartition("/")[0]
        raise InputError(f"there is no backup {f'{printable(name)} ' if name else ''}here", folder)
    return {store: own for store, own in names.items() if own}


def _report(headline: str, positions: Iterable["Position"]) -> None:
    typer.echo("\n".join([headline, *_lines(positions)]))


def _lines(positions: Iterable["Position"]) -> Iterator[str]:
    from txhound.chain.clock import format_span

    for position in positions:
        facts = [
            "no block" if position.block is None else f"block {position.block}",
            *([] if position.offset is None else [f"offset {position.offset}"]),
            "an older format that does not say how far back it reaches"
            if position.reach_seconds is None
            else f"reaches back {format_span(position.reach_seconds)}",
        ]
        yield f"  {position.snapshot}: {', '.join(facts)}"
