"""`txhound demo`: a scan of a simulated chain."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from txhound.chain.addresses import parse_address
from txhound.chain.networks import ETHEREUM
from txhound.settings import load_settings
from txhound_services.cli.outputs import output_files, say

_RUGS = _HONEST_TOKENS = 20
_EXPLOITS, _BOTS = 2, 4
_REPORT = Path("txhound-demo.html")


def demo(
    report: Annotated[Path, typer.Option(metavar="FILE", help="The report to write.")] = _REPORT,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another chain.")] = 0,
) -> None:
    """Scan a simulated chain with planted attacks, and write the report."""
    say("Scanning a simulated chain. The first run also compiles, for about a minute.")
    from txhound.analysis.report.findings import ReportFindings
    from txhound.analysis.report.page import render_report
    from txhound.analysis.report.summary import ScanSummary, VolumeCounter
    from txhound.models.bundle import load_bundle
    from txhound.pipeline import Pipeline
    from txhound.simulator.chain import simulate
    from txhound.simulator.world import ActorRole

    with output_files(report) as (file,):
        assert file is not None
        settings = load_settings()
        bundle = load_bundle(settings.model)
        simulation = simulate(
            seed=seed,
            rugs=_RUGS,
            honest_tokens=_HONEST_TOKENS,
            mistakes=1,
            exploits=_EXPLOITS,
            bots=_BOTS,
        )
        token_model = bundle.manifest.contracts if settings.max_contracts else None
        pipeline = Pipeline(ETHEREUM, bundle, settings)
        findings = ReportFindings(
            pipeline.process(simulation.records).findings + pipeline.alerter.flush()
        )
        summary = ScanSummary(
            volume=VolumeCounter([simulation.records]),
            chain=ETHEREUM,
            sources=[f"simulated chain, seed {seed}"],
            skipped=0,
            notes=[],
            bundle_version=bundle.manifest.version,
            threshold=bundle.manifest.threshold,
            token_threshold=token_model.threshold if token_model else None,
            simulated=True,
        )
        file.write(render_report(summary, findings).encode())

    wallets: set[bytes] = set()
    tokens: set[bytes] = set()
    for finding in (entry.latest for entry in findings.most_severe_first()):
        for signal in finding.model_signals:
            (tokens if signal.token else wallets).add(parse_address(signal.suspect))
        for suspect in finding.suspects[:1]:
            role = simulation.roles[parse_address(suspect)]
            what = f"{finding.severity.name.title():8}  {', '.join(finding.detectors):29}"
            typer.echo(f"{suspect}  {what}  simulated role: {role}")
    say(_count_flagged(wallets, simulation.labels, "phishing wallets", "addresses"))
    rugs = _count_flagged(tokens, simulation.token_labels, "rug pulls", "tokens")
    say(rugs if token_model else "Tokens were not scored.")
    caught = (entry.latest for entry in findings.most_severe_first())
    accused = {
        parse_address(it) for own in caught if "exploit" in own.detectors for it in own.suspects
    }
    planted = Counter(simulation.roles.values())
    named = Counter(simulation.roles[address] for address in accused)
    say(
        f"Named {named[ActorRole.EXPLOITER]} of {planted[ActorRole.EXPLOITER]} planted exploiters, "
        f"and {named[ActorRole.SEARCHER]} of {planted[ActorRole.SEARCHER]} honest bots."
    )
    say(
        f"That was in {simulation.records.transactions.num_rows:,} simulated transactions. "
        "Simulated data shows that the parts work, not how accurate they are."
    )
    say(f"Report: {report.resolve()}")


def _count_flagged(
    flagged: set[bytes], labels: Mapping[bytes, bool], frauds: str, others: str
) -> str:
    planted = {address for address, is_fraud in labels.items() if is_fraud}
    return (
        f"Flagged {len(planted & flagged)} of {len(planted)} planted {frauds} and "
        f"{len(flagged - planted)} other {others}."
    )
