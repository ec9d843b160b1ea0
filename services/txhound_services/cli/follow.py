"""`txhound follow`: a live chain, into the raw topic or through the pipeline in this process."""

from pathlib import Path
from typing import Annotated

import typer

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.settings import load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import refuse_overlap

_File = Path | None


def follow(
    node: options.NodeOption = None,
    chain: Annotated[
        Chain | None,
        options.chain_option("The chain to expect. Default: the node's."),
    ] = None,
    confirmations: Annotated[
        str | None,
        typer.Option(metavar="N|finalized", help="How far to stay behind the head. Default: 0."),
    ] = None,
    from_block: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Where to begin the first time. Default: the head."),
    ] = None,
    to_block: options.ToBlock = None,
    allow_gap: Annotated[
        bool, typer.Option("--allow-gap", help="Let --from-block skip blocks, with an alert.")
    ] = False,
    traces: options.TracesOption = None,
    record: Annotated[
        _File, typer.Option(metavar="FILE", help="Append the blocks here, for scan or replay.")
    ] = None,
    kafka: Annotated[
        bool | None, typer.Option(help="Send to the raw topic. Default: if kafka_servers is set.")
    ] = None,
    alerts: Annotated[
        _File, typer.Option(metavar="FILE", help="Without Kafka: append alerts here.")
    ] = None,
    state: Annotated[
        _File, typer.Option(metavar="FILE", help="Without Kafka: keep the state here.")
    ] = None,
    console: Annotated[
        bool, typer.Option(help="Without Kafka: keep the store that `txhound console` serves.")
    ] = True,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    allow: options.AllowOption = None,
    watch: options.WatchOption = None,
    stream: options.StreamOption = None,
    metrics_port: options.MetricsPort = None,
    config: options.ConfigOption = None,
) -> None:
    """Follow a node's blocks, until SIGTERM or Ctrl-C. Run it again to resume."""
    from txhound_services.ingest.follow import FollowOptions, run_follow
    from txhound_services.kafka.monitoring import configure_logs

    settings = load_settings(
        config,
        node=node or None,
        confirmations=confirmations,
        traces=traces,
        model=model,
        device=device,
        allow=allow or None,
        watch=watch or None,
        stream=stream,
        metrics_port=metrics_port,
    )
    uses_kafka = settings.has_broker if kafka is None else kafka
    if uses_kafka and (alerts or state or model or device or allow or watch):
        raise InputError(
            "with Kafka the services raise the alerts, so --alerts, --state, --model, --device, "
            "--allow and --watch do not apply here. To use them, add --no-kafka"
        )
    options.check_range(from_block, to_block)
    refuse_overlap(alerts, state, record, inputs=filter(None, [config]))
    configure_logs(settings.log_level, service="follow", stream=settings.stream)
    plan = FollowOptions(
        chain=chain,
        first_block=from_block,
        last_block=to_block,
        allow_gap=allow_gap,
        recording=record,
        uses_kafka=uses_kafka,
        alerts=alerts,
        state=state,
        feeds_console=console,
    )
    run_follow(plan, settings)
