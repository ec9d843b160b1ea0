"""`txhound demo`: a scan of a simulated chain."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from txhound.chain.addresses import from_hex, to_hex
from txhound.chain.amounts import format_count, format_dollars
from txhound.chain.networks import ETHEREUM
from txhound.labels.label import Label, LabelKind
from txhound.settings import load_settings
from txhound_services.cli.outputs import output_files, say

if TYPE_CHECKING:
    from txhound.alerts.finding import Finding
    from txhound.simulator.chain import Simulation

_RUGS = _HONEST_TOKENS = 20
_EXPLOITS, _BOTS = 2, 4
_REPORT = Path("txhound-demo.html")
_LISTED_ROLES = {
    "treasury": (LabelKind.WATCH, "Demo treasury", "treasury"),
    "team-contract": (LabelKind.WATCH, "Demo vault", "contracts"),
    "sanctioned": (LabelKind.FRAUD, "A made-up group", "sanction"),
}
"""The kind, name and category of the label that the demo gives each of these simulated roles."""


def demo_chain(seed: int = 0) -> tuple["Simulation", list[Label]]:
    """Return the demo's chain, and the lists that a team would have for it."""
    from txhound.simulator.chain import simulate

    simulation = simulate(
        seed=seed,
        rugs=_RUGS,
        honest_tokens=_HONEST_TOKENS,
        mistakes=1,
        exploits=_EXPLOITS,
        bots=_BOTS,
        finale=True,
    )
    labels = [
        Label(
            address=to_hex(address),
            chain=ETHEREUM,
            source="demo",
            kind=kind,
            name=name,
            category=category,
            recorded_at_ms=0,
            changed_at_ms=0,
        )
        for listed, (kind, name, category) in _LISTED_ROLES.items()
        for address, role in simulation.roles.items()
        if role == listed
    ]
    return simulation, labels


def demo(
    report: Annotated[Path, typer.Option(metavar="FILE", help="The report to write.")] = _REPORT,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another chain.")] = 0,
) -> None:
    """Scan a simulated chain with planted attacks, and write the report."""
    say("Scanning a simulated chain.")
    from txhound.analysis.report.findings import ReportFindings
    from txhound.analysis.report.page import render_report
    from txhound.analysis.report.summary import ScanSummary, VolumeCounter
    from txhound.models.bundle import load_bundle
    from txhound.pipeline import Pipeline
    from txhound.state.compiled import expect_rows

    with output_files(report) as (file,):
        assert file is not None
        settings = load_settings()
        bundle = load_bundle(settings.model)
        simulation, labels = demo_chain(seed)
        expect_rows(simulation.records.rows)
        token_model = bundle.manifest.contracts if settings.max_contracts else None
        pipeline = Pipeline(ETHEREUM, bundle, settings)
        pipeline.relabel(labels)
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

    latest = [entry.latest for entry in findings.most_severe_first()]
    typer.echo("\n".join(["", *_one_of_each_kind(latest)]))
    for line in _scorecard(latest, simulation, scores_tokens=token_model is not None):
        say(line)
    say(f"\nReport:  {report.resolve()}")
    program = sys.argv[0] if Path(sys.argv[0]).stem == "txhound" else "txhound"
    say(f"Console: {program} console --demo")


def _one_of_each_kind(findings: Sequence["Finding"]) -> Iterator[str]:
    """Yield the gravest finding of each detector that leads any, and how many more it has."""
    from txhound.alerts.wording import text_of

    by_detector = defaultdict(list)
    for finding in findings:
        by_detector[finding.detectors[0]].append(finding)
    for gravest, *others in by_detector.values():
        facts = [" + ".join(gravest.detectors)]
        facts += [format_dollars(gravest.value_usd)] if gravest.value_usd >= 1 else []
        facts += [f"and {format_count(len(others), 'more finding')}"] if others else []
        yield f"{gravest.severity.name.title():9} {', '.join(facts)}"
        yield f"{'':9} {text_of(gravest).title.removesuffix(' on Ethereum')}"
    yield ""


def _scorecard(
    findings: Sequence["Finding"], simulation: "Simulation", *, scores_tokens: bool
) -> Iterator[str]:
    from txhound.simulator.world import ActorRole

    signals = [signal for finding in findings for signal in finding.model_signals]
    wallets = {from_hex(signal.suspect) for signal in signals if not signal.token}
    tokens = {from_hex(signal.suspect) for signal in signals if signal.token}
    yield _count_flagged(wallets, simulation.labels, "phishing wallets", "addresses")
    rugs = _count_flagged(tokens, simulation.token_labels, "rug pulls", "tokens")
    yield rugs if scores_tokens else "Tokens were not scored."
    accused = {
        from_hex(it) for own in findings if "exploit" in own.detectors for it in own.suspects
    }
    planted = Counter(simulation.roles.values())
    named = Counter(simulation.roles[address] for address in accused)
    yield (
        f"Named {named[ActorRole.EXPLOITER]} of {planted[ActorRole.EXPLOITER]} planted exploiters, "
        f"and {named[ActorRole.SEARCHER]} of {planted[ActorRole.SEARCHER]} honest bots."
    )
    yield (
        f"That was in {simulation.records.transactions.num_rows:,} simulated transactions. "
        "Simulated data shows that the parts work, not how accurate they are."
    )


def _count_flagged(
    flagged: set[bytes], labels: Mapping[bytes, bool], frauds: str, others: str
) -> str:
    planted = {address for address, is_fraud in labels.items() if is_fraud}
    return (
        f"Flagged {len(planted & flagged)} of {len(planted)} planted {frauds} and "
        f"{len(flagged - planted)} other {others}."
    )
