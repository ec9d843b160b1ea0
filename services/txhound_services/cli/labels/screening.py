"""`labels screen`: what Chainabuse knows."""

from typing import Annotated

import typer

from txhound.errors import InputError
from txhound_services.cli import options
from txhound_services.cli.console import say
from txhound_services.cli.labels.options import JsonLines, KafkaOption, address_in_hex
from txhound_services.cli.labels.printing import to_json
from txhound_services.cli.labels.store import open_store, stream_settings


def screen(
    addresses: Annotated[list[str], typer.Argument(metavar="ADDRESS")],
    refresh: Annotated[bool, typer.Option("--refresh", help="Ask again, even if cached.")] = False,
    record: Annotated[bool, typer.Option(help="Label reported addresses as fraud.")] = True,
    as_json: JsonLines = False,
    kafka: KafkaOption = None,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Ask Chainabuse whether addresses have been reported, on any chain."""
    wanted = list(dict.fromkeys(map(address_in_hex, addresses)))
    from txhound.labels.screening import open_screener, record_screening
    from txhound.labels.wording import screening_line

    settings = stream_settings(config, stream)
    with open_screener(settings) as screener:
        results = [screener.screen(address, refresh=refresh) for address in wanted]
        calls = screener.calls_this_month()
    for result in results:
        document = {"status": result.status, **vars(result)}
        typer.echo(to_json(document) if as_json else screening_line(result))
    say(f"Chainabuse calls this month: {calls:,} of {settings.chainabuse_monthly_calls:,}.")
    answered = [result for result in results if result.answer is not None]
    if record and answered:
        with open_store(settings, kafka, writes=True) as store:
            for result in answered:
                record_screening(store, result)
    if unchecked := [result for result in results if result.answer is None]:
        raise InputError(
            f"could not check {len(unchecked):,} of {len(results):,}: {unchecked[0].cause}"
        )
