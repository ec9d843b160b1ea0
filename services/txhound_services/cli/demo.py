"""`txhound demo`: a scan of a simulated chain."""

from pathlib import Path
from typing import Annotated

import typer

from txhound.chain.networks import Chain
from txhound_services.cli.console import say
from txhound_services.cli.outputs import output_files


def demo(
    report: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the report.")] = Path(
        "txhound-demo.html"
    ),
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another chain.")] = 0,
) -> None:
    """Scan a simulated chain with planted attacks, and write the report."""
    say("Scanning a simulated chain. The first run also compiles the feature kernels.")
    from txhound.bundles.bundle import load_bundle
    from txhound.chain.addresses import parse_address
    from txhound.pipeline import Pipeline
    from txhound.reports.page import render_report
    from txhound.reports.summary import ScanSummary, Volume
    from txhound.settings import load_settings
    from txhound.simulator.chain import simulate

    with output_files(report) as (file,):
        assert file is not None
        settings = load_settings()
        bundle = load_bundle(settings.model)
        simulation = simulate(seed=seed)
        findings = Pipeline(Chain.ETHEREUM, bundle, settings).process(simulation.records).findings
        summary = ScanSummary.of(
            Volume([simulation.records]),
            chain=Chain.ETHEREUM,
            sources=[f"simulated chain, seed {seed}"],
            skipped=0,
            notes=[],
            bundle_version=bundle.manifest.version,
            threshold=bundle.manifest.threshold,
            simulated=True,
        )
        file.write(render_report(summary, findings).encode())

    latest = {parse_address(finding.suspect): finding for finding in findings}
    for address, finding in latest.items():
        role = simulation.roles[address]
        typer.echo(f"{finding.suspect}  score {finding.score:.3f}  simulated role: {role}")
    planted = {address for address, is_fraud in simulation.labels.items() if is_fraud}
    say(
        f"Flagged {len(planted & latest.keys())} of {len(planted)} planted phishing wallets and "
        f"{len(latest.keys() - planted)} other addresses, in "
        f"{simulation.records.transactions.num_rows:,} simulated transactions. "
        "Simulated data shows that the parts work, not how accurate they are."
    )
    say(f"Report: {report.resolve()}")
