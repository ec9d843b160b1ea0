"""`txhound calibrate`: a bundle whose thresholds meet a budget of alerts on your own blocks."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from txhound.analysis.calibration.results import DEFAULT_FLOOR, AlertBudget
from txhound_services.cli import options
from txhound_services.cli.outputs import print_json, progress_bars, say, saying_notes


def calibrate(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the bundle.")],
    paths: options.PathsOrNode = None,
    alerts_per_day: Annotated[
        float, typer.Option(metavar="N", help="New findings of the models, per day of block time.")
    ] = AlertBudget.alerts_per_day,
    contract_share: Annotated[
        float, typer.Option(metavar="SHARE", help="The part of the budget that is kept for tokens.")
    ] = AlertBudget.contract_share,
    floor: Annotated[
        float | None,
        typer.Option(
            metavar="SCORE",
            help=f"The lowest threshold. Default: {DEFAULT_FLOOR}, or the trained one if lower.",
        ),
    ] = None,
    warm_up_hours: Annotated[
        float | None,
        typer.Option(metavar="HOURS", help="Hours to replay before counting. Default: a fifth."),
    ] = None,
    chain: options.ChainOption = None,
    node: options.NodeOption = None,
    from_block: options.FromBlock = None,
    to_block: options.ToBlock = None,
    traces: options.TracesOption = None,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    max_addresses: options.MaxAddresses = None,
    allow: options.AllowOption = None,
    labels: options.LabelsOption = True,
    as_json: options.JsonOption = False,
    skip_bad_rows: options.SkipBadRows = False,
    config: options.ConfigOption = None,
) -> None:
    """Set a bundle's thresholds to a budget of alerts, from your own unlabelled blocks."""
    from txhound.analysis.calibration.calibrator import Calibrator
    from txhound.analysis.calibration.wording import caveats, summary
    from txhound.labels.store import stored_labels
    from txhound.models.bundle import check_vacant, save_bundle
    from txhound.scan_job import ScanJob

    budget = AlertBudget(
        alerts_per_day=alerts_per_day,
        contract_share=contract_share,
        floor=floor,
        warm_up_hours=warm_up_hours,
    )
    check_vacant(out)
    reading = options.SourceOptions(
        paths=paths,
        node=node,
        traces=traces,
        first_block=from_block,
        last_block=to_block,
        skip_bad_rows=skip_bad_rows,
    )
    settings = reading.settings(
        config, model=model, device=device, max_addresses=max_addresses, allow=allow or None
    )
    source = reading.source(settings)
    job = ScanJob(
        source,
        settings,
        chain=chain,
        first_block=from_block or 0,
        last_block=to_block,
        labels=stored_labels(settings) if labels else (),
    )
    calibrator = Calibrator(job.pipeline, budget)
    with saying_notes(lambda: job.notes), progress_bars() as progress:
        bar = progress.add_task("Replaying", total=job.expected_rows)
        for batch, outcome in job.run():
            calibrator.add(batch, outcome)
            progress.advance(bar, batch.rows)
    bundle, calibration = calibrator.finish()
    save_bundle(bundle, out)
    version, notes = bundle.manifest.version, list(caveats(calibration))
    if as_json:
        print_json({"version": version, **msgspec.to_builtins(calibration), "caveats": notes})
    else:
        typer.echo("\n".join(summary(calibration)))
    for caveat in notes:
        say(f"note: {caveat}")
    say(f"Wrote bundle {version} to {out}. Use it with --model, or: txhound models publish {out}")
