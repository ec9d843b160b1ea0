"""Arguments and options that the `labels` commands share."""

from typing import Annotated

import typer

from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.networks import Chain

AddressArgument = Annotated[str, typer.Argument(metavar="ADDRESS")]
KafkaOption = Annotated[
    bool | None, typer.Option(help="Use the labels topic. Default: if kafka_servers is set.")
]
SourceOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only from this source.")]
OnlyChain = Annotated[Chain | None, typer.Option(case_sensitive=False, help="Only on this chain.")]
JsonLines = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


def address_in_hex(text: str) -> str:
    return to_hex(parse_address(text))


def source_name(text: str | None) -> str | None:
    return text and text.lower().encode(errors="replace").decode()
