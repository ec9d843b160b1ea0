"""Arguments and options that several commands share. Typer names each after its parameter."""

import getpass
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from txhound.chain.networks import BUILT_IN, Chain, parse_chain
from txhound.errors import InputError
from txhound.settings import Device, Settings, load_settings

if TYPE_CHECKING:
    from txhound.sources.source import OpenSource


def chain_option(help_text: str, *words: str) -> Any:
    """Return an option that takes a chain's name, or one of `words`."""

    def checked(context: typer.Context, name: str | None) -> str | None:
        if name is None or name.lower() in (*BUILT_IN, *words):
            return name and name.lower()
        config = context.params.get("config")
        load_settings(config and Path(config))
        return parse_chain(name)

    return typer.Option(metavar="NAME", parser=str, callback=checked, help=help_text)


Paths = Annotated[
    list[Path],
    typer.Argument(metavar="PATH", help="Files or folders of chain history, in any order."),
]
PathsOrNode = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="PATH", help="Files or folders of chain history, unless a node is read."
    ),
]
FromBlock = Annotated[int | None, typer.Option(min=0, metavar="N", help="The first block to read.")]
ToBlock = Annotated[int | None, typer.Option(min=0, metavar="N", help="The last block to read.")]
ChainOption = Annotated[
    Chain | None,
    chain_option(
        f"The history's chain: {', '.join(BUILT_IN)}, or one of the settings. "
        "Default: the one that it names, else ethereum."
    ),
]
SkipBadRows = Annotated[
    bool,
    typer.Option("--skip-bad-rows", help="Count and report bad rows instead of stopping at one."),
]
ModelOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A model bundle. Default: the one that ships.")
]
DeviceOption = Annotated[
    Device | None, typer.Option(case_sensitive=False, help="Where the models run. Default: auto.")
]
ConfigOption = Annotated[
    Path | None,
    # Eager, as it may describe the chain that another option names.
    typer.Option(
        metavar="FILE", envvar="TXHOUND_CONFIG", is_eager=True, help="A TOML file of settings."
    ),
]
StreamOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The stream's name. Default: txhound.")
]
StateOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Start from a state that --save-state wrote.")
]
MaxAddresses = Annotated[
    int | None, typer.Option(metavar="N", help="Wallets to keep in memory. Default: 500000.")
]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(metavar="ADDRESS", help="Never alert on this address. May be repeated."),
]
WatchOption = Annotated[
    list[str] | None,
    typer.Option(metavar="ADDRESS", help="An address of your own to watch. May be repeated."),
]
LabelsOption = Annotated[bool, typer.Option(help="Apply what `txhound labels` has stored.")]
AuthorOption = Annotated[str | None, typer.Option(metavar="NAME", help="Default: your login name.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
MetricsPort = Annotated[
    int | None,
    typer.Option(metavar="PORT", help="The port of /metrics and /health. 0 picks a free one."),
]
NodeOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="URL",
        help="A JSON-RPC node; repeat it for failover. Put a URL with a key in TXHOUND_NODE.",
    ),
]
TracesOption = Annotated[
    bool | None, typer.Option(help="Also fetch the node's traces, for internal transfers.")
]


def author_name(given: str | None) -> str:
    try:
        return getpass.getuser() if given is None else given
    except (KeyError, OSError) as error:
        raise InputError("this account has no login name: pass --author") from error


def check_range(from_block: int | None, to_block: int | None) -> None:
    """Raise InputError if the range of blocks is empty."""
    if to_block is not None and (from_block or 0) > to_block:
        raise InputError(f"--from-block {from_block} is after --to-block {to_block}")


@dataclass(frozen=True)
class SourceOptions:
    """Where `scan`, `replay` and `calibrate` read from: the named files, or else a node."""

    paths: Sequence[Path] | None
    node: list[str] | None
    traces: bool | None
    first_block: int | None
    last_block: int | None
    skip_bad_rows: bool

    def settings(self, config: Path | None, **flags: object) -> Settings:
        """Load the settings, overridden by these options and the command's other flags."""
        return load_settings(config, node=self.node or None, traces=self.traces, **flags)

    def source(self, settings: Settings) -> "OpenSource":
        """Check the options, and return the function that opens the source."""
        from txhound.sources.history import files_source

        check_range(self.first_block, self.last_block)
        if self.paths and (self.node or self.traces):
            raise InputError("--node and --traces are for reading a node, so they go with no PATH")
        if self.paths:
            return files_source(self.paths, settings, skip_bad_rows=self.skip_bad_rows)
        if self.first_block is None or not settings.node:
            raise InputError("give a PATH, or a node and a range: --node URL --from-block N")
        from txhound.sources.nodes.blocks import NodeSource

        return partial(NodeSource, settings, self.first_block, self.last_block)
