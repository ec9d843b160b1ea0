"""`labels verdict` and `withdraw`: an analyst's decisions."""

import getpass
from typing import Annotated, Literal

import typer

from txhound.errors import InputError
from txhound.labels.kinds import LabelKind
from txhound_services.cli import options
from txhound_services.cli.console import say
from txhound_services.cli.labels.options import (
    AddressArgument,
    KafkaOption,
    OnlyChain,
    SourceOption,
    address_in_hex,
    source_name,
)
from txhound_services.cli.labels.store import open_store, stream_settings

_Note = Annotated[str, typer.Option(metavar="TEXT", help="Why.")]
_Author = Annotated[str | None, typer.Option(metavar="NAME", help="Default: your login name.")]


def verdict(
    address: AddressArgument,
    kind: Annotated[
        Literal["fraud", "benign"], typer.Argument(metavar="fraud|benign", case_sensitive=False)
    ],
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="When it ends: a date, or a span such as 7d.")
    ] = None,
    note: _Note = "",
    author: _Author = None,
    chain: OnlyChain = None,
    kafka: KafkaOption = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Record an analyst's verdict, which outranks every list. `benign` closes its findings."""
    from txhound.labels.changes import record_verdict
    from txhound.labels.expiry import expiry_ms
    from txhound.labels.label import VERDICT, Claim, now_ms
    from txhound.labels.wording import label_line

    claim = Claim(
        address=address_in_hex(address),
        chain=chain,
        source=VERDICT,
        kind=LabelKind(kind),
        author=_author(author),
        note=note,
        expires_at_ms=None if until is None else expiry_ms(until, now_ms()),
    )
    if not claim.holds_at(now_ms()):
        say("note: that time has passed, so the verdict holds only in replays of earlier blocks.")
    with open_store(stream_settings(config, stream), kafka, writes=True) as store:
        typer.echo(label_line(record_verdict(store, claim)))


def withdraw(
    address: Annotated[
        str | None, typer.Argument(metavar="ADDRESS", help="Leave it out for a whole --source.")
    ] = None,
    source: SourceOption = None,
    chain: OnlyChain = None,
    note: _Note = "",
    author: _Author = None,
    kafka: KafkaOption = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Withdraw a label, or all of one source. A later import leaves them withdrawn."""
    if address is None and source is None:
        raise InputError("give an ADDRESS, or --source NAME to withdraw all of its labels")
    from txhound.labels import changes

    wanted = None if address is None else address_in_hex(address)
    with open_store(stream_settings(config, stream), kafka, writes=False) as store:
        withdrawn = changes.withdraw(
            store,
            address=wanted,
            source=source_name(source),
            chain=chain,
            author=_author(author),
            note=note,
        )
        whose = f" of {withdrawn[0].source}" if withdrawn else ": withdrawn already"
        typer.echo(f"Withdrew {len(withdrawn):,} label(s){whose}")


def _author(given: str | None) -> str:
    try:
        return getpass.getuser() if given is None else given
    except (KeyError, OSError) as error:
        raise InputError("this account has no login name: pass --author") from error
