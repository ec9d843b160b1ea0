"""`txhound replay`: files, or a node's past blocks, into the raw topic."""

from typing import Annotated

import typer

from txhound.errors import InputError
from txhound_services.cli import options


def replay(
    paths: options.PathsOrNode = None,
    chain: options.ChainOption = None,
    stream: options.StreamOption = None,
    node: options.NodeOption = None,
    from_block: options.FromBlock = None,
    to_block: options.ToBlock = None,
    traces: options.TracesOption = None,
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
    from txhound_services.cli.replaying import replay_source
    from txhound_services.cli.sources import SourceOptions
    from txhound_services.kafka.monitoring.logs import configure_logs

    reading = SourceOptions(paths, node, traces, from_block, to_block, skip_bad_rows)
    settings = reading.settings(config, stream=stream)
    configure_logs(settings.log_level, service="replay", stream=settings.stream)
    source = reading.source(settings)
    replay_source(source(chain), settings, chain, from_block or 0, to_block, speed)
