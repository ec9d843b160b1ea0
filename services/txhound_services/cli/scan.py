"""`txhound scan`, the whole pipeline in one process, and `inspect`, which only reads the files."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from txhound.settings import load_settings
from txhound_services.cli import options
from txhound_services.cli.outputs import output_files, refuse_overlap, say

_Output = Path | None


def scan(
    paths: options.PathsOrNode = None,
    chain: options.ChainOption = None,
    node: options.NodeOption = None,
    from_block: options.FromBlock = None,
    to_block: options.ToBlock = None,
    traces: options.TracesOption = None,
    alerts: Annotated[
        _Output, typer.Option(metavar="FILE", help="Write alerts here, not to standard output.")
    ] = None,
    scores: Annotated[
        _Output, typer.Option(metavar="FILE", help="Write every address's score, as CSV.")
    ] = None,
    report: Annotated[_Output, typer.Option(metavar="FILE", help="Write an HTML report.")] = None,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    batch_size: Annotated[
        int | None, typer.Option(metavar="ROWS", help="Records per batch. Changes no result.")
    ] = None,
    max_addresses: options.MaxAddresses = None,
    allow: options.AllowOption = None,
    watch: options.WatchOption = None,
    labels: options.LabelsOption = True,
    state: options.StateOption = None,
    save_state: Annotated[
        _Output, typer.Option(metavar="FILE", help="Save the state, to resume or explain from.")
    ] = None,
    skip_bad_rows: options.SkipBadRows = False,
    config: options.ConfigOption = None,
) -> None:
    """Scan chain history and print OCSF alerts, one JSON object a line."""
    started = time.perf_counter()
    from txhound.labels.store import stored_labels
    from txhound.scan_job import ScanJob
    from txhound.state.snapshots import write_snapshot
    from txhound_services.cli.scan_results import ScanResults

    reading = options.SourceOptions(
        paths=paths,
        node=node,
        traces=traces,
        first_block=from_block,
        last_block=to_block,
        skip_bad_rows=skip_bad_rows,
    )
    settings = reading.settings(
        config,
        model=model,
        device=device,
        batch_size=batch_size,
        max_addresses=max_addresses,
        allow=allow or None,
        watch=watch or None,
    )
    source = reading.source(settings)
    with output_files(alerts, scores, report, save_state) as files:
        alerts_file, scores_file, report_file, state_file = files
        job = ScanJob(
            source,
            settings,
            chain=chain,
            state=state,
            first_block=from_block or 0,
            last_block=to_block,
            labels=stored_labels(settings) if labels else (),
            will_resume=save_state is not None,
            only_alerts=scores is None,
        )
        refuse_overlap(alerts, scores, report, save_state, inputs=job.source.files)
        refuse_overlap(alerts, scores, report, inputs=filter(None, [state, config]))
        results = ScanResults(job, alerts=alerts_file, scores=scores_file, report=report_file)
        results.run(sources=[str(path) for path in paths] if paths else ["a node"])
        if state_file:
            write_snapshot(state_file, job.pipeline.chain, job.pipeline)
    for line in results.memory_lines():
        say(line)
    say(results.totals_line(time.perf_counter() - started))


def inspect(
    paths: options.Paths,
    chain: options.ChainOption = None,
    skip_bad_rows: options.SkipBadRows = False,
    config: options.ConfigOption = None,
) -> None:
    """Read files of chain history and print what they hold, as one JSON object."""
    from txhound.sources.history import files_source
    from txhound.sources.source import summarise

    history = files_source(paths, load_settings(config), skip_bad_rows=skip_bad_rows)(chain)
    for note in history.notes:
        say(note)
    print(json.dumps(summarise(history), indent=2))
