"""`txhound replay`: files into the raw topic."""

from typing import Annotated

import typer

from txhound.errors import InputError
from txhound_services.cli import options


def replay(
    paths: options.Paths,
    chain: options.ChainOption = None,
    stream: options.StreamOption = None,
    from_block: Annotated[int, typer.Option(min=0, metavar="N", help="The first to send.")] = 0,
    to_block: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The last to send.")
    ] = None,
    speed: Annotated[
        float | None,
        typer.Option(metavar="X", help="Send at X times chain time. Default: flat out."),
    ] = None,
    skip_bad_rows: options.SkipBadRows = False,
    config: options.ConfigOption = None,
) -> None:
    """Send chain history to a stream's raw topic. Run it again to resume."""
    if speed is not None and not speed >= 0.001:
        raise InputError("--speed must be at least 0.001")
    from txhound.settings import load_settings
    from txhound.sources.history import files_source
    from txhound_services.cli.replaying import replay_source
    from txhound_services.streaming.logs import configure_logs

    settings = load_settings(config, stream=stream)
    configure_logs(settings.log_level, service="replay", stream=settings.stream)
    source = files_source(paths, settings, skip_bad_rows=skip_bad_rows)(chain)
    replay_source(source, settings, chain, from_block, to_block, speed)
