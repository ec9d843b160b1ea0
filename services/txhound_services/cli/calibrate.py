"""`txhound calibrate`: a bundle whose thresholds meet a budget of alerts on your own blocks."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from txhound.analysis.calibration.results import USUAL_FLOOR, Budget
from txhound_services.cli import options
from txhound_services.cli.console import progress_bars, say, saying_notes


def calibrate(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the bundle.")],
    paths: options.PathsOrNode = None,
    alerts_per_day: Annotated[
        float, typer.Option(metavar="N", help="New findings of the models, per day of block time.")
    ] = Budget.alerts_per_day,
    contract_share: Annotated[
        float, typer.Option(metavar="SHARE", help="The part of the budget that is kept for tokens.")
    ] = Budget.contract_share,
    floor: Annotated[
        float | None,
        typer.Option(
            metavar="SCORE",
            help=f"The lowest threshold. Default: {USUAL_FLOOR}, or the trained one if lower.",
        ),
    ] = None,
    warm_up_hours: Annotated[
        float | None,
        typer.Option(metavar="HOURS", help="Replayed first, and not counted. Default: a fifth."),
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
    from txhound_services.cli.sources import SourceOptions

    budget = Budget(alerts_per_day, contract_share, floor, warm_up_hours)
    check_vacant(out)
    reading = SourceOptions(paths, node, traces, from_block, to_block, skip_bad_rows)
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
        figures = {"version": version, **msgspec.to_builtins(calibration), "caveats": notes}
        typer.echo(msgspec.json.format(msgspec.json.encode(figures)))
    else:
        typer.echo("\n".join(summary(calibration)))
    for note in notes:
        say(f"note: {note}")
    say(f"Wrote bundle {version} to {out}. Use it with --model, or: txhound models publish {out}")
