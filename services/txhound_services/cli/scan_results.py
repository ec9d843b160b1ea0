"""Runs a scan for the command line, making all its outputs in one pass over the batches."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import msgspec

from txhound.alerts.ocsf import replay_alert
from txhound.alerts.severity import Severity
from txhound.analysis.report.findings import ReportFindings
from txhound.analysis.report.summary import ScanSummary, VolumeCounter
from txhound.analysis.score_sheet import ScoreSheet
from txhound.chain.amounts import format_count
from txhound.chain.clock import format_span
from txhound.chain.records import ChainBatch
from txhound.pipeline import BatchResult
from txhound.scan_job import ScanJob
from txhound.state.store import TOKENS_PREFIX, WALLETS_PREFIX
from txhound_services.cli.outputs import progress_bars, say, saying_notes

_MEMORIES = {
    WALLETS_PREFIX: "wallets",
    TOKENS_PREFIX: "tokens",
    "rules.address-poisoning.ledger": "payees",
    "rules.approval-drain.grants": "approvals",
}


class ScanResults:
    """Writes a scan's alerts, scores and report, and keeps only what the requested files need."""

    def __init__(
        self,
        job: ScanJob,
        *,
        alerts: BinaryIO | None,
        scores: BinaryIO | None,
        report: BinaryIO | None,
    ) -> None:
        self._job = job
        self._alerts_file = alerts or sys.stdout.buffer
        self._scores_file = scores
        self._report_file = report
        self._sheet = ScoreSheet(job.pipeline) if scores else None
        self._volume = VolumeCounter()
        self._findings = ReportFindings()
        self._open: dict[str, Severity] = {}
        self._alerts = 0

    def run(self, sources: Sequence[str]) -> None:
        """Run the scan and write its outputs. The report lists `sources` as what was scanned."""
        job, pipeline = self._job, self._job.pipeline
        version, device = pipeline.bundle.manifest.version, pipeline.scorer.wallets.device
        labelled = len(pipeline.alerter.label_index)
        labels = f", labels on {labelled:,} addresses" if labelled else ""
        say(f"Chain {pipeline.chain}, bundle {version}, device {device}{labels}")
        # A bar on the terminal that alerts are printed to would garble them.
        hidden = self._alerts_file.isatty()
        with saying_notes(lambda: job.notes), progress_bars(hidden=hidden) as progress:
            bar = progress.add_task("Scanning", total=job.expected_rows)
            for batch, outcome in job.run():
                self._add(batch, outcome)
                progress.advance(bar, batch.rows)
        if self._sheet and self._scores_file:
            self._sheet.table().write_csv(self._scores_file, float_precision=6)
        if self._report_file:
            self._report_file.write(self._page(sources).encode(errors="replace"))

    def memory_lines(self) -> Iterator[str]:
        """Yield how far back the state reaches, and what is left in it for the next scan."""
        pipeline = self._job.pipeline
        usage, storages = pipeline.usage(), pipeline.storages.values()
        shown = {name: usage[part] for part, name in _MEMORIES.items() if part in usage}
        spans = ", ".join(f"{name} {format_span(own.reach_seconds)}" for name, own in shown.items())
        size = sum(storage.database.size_bytes for storage in storages)
        if any(own.reach_seconds for own in shown.values()):
            yield f"Memory reaches back: {spans}." + (
                f" {size / 1e9:.2f} GB is on disk." if size >= 10**7 else ""
            )
        if any(own.is_cut_short for own in usage.values()):
            yield (
                "WARNING: the disk limit cut the memory short, so attacks that build on older "
                "blocks were missed. Raise state_gigabytes."
            )
        if waiting := len(pipeline.alerter.gathering):
            yield (
                f"The saved state holds updates to {format_count(waiting, 'finding')}, which a "
                "scan that resumes from it will send."
            )

    def totals_line(self, seconds: float) -> str:
        """Return the line of totals that ends a scan."""
        job, counts = self._job, sorted(Counter(self._open.values()).items(), reverse=True)
        severities = ", ".join(f"{count:,} {severity.name.title()}" for severity, count in counts)
        return (
            f"Scanned {job.scanned.transactions:,} transactions and "
            f"{job.scanned.token_transfers:,} token transfers "
            f"in {seconds:.1f} s; skipped {job.source.skipped:,} rows. "
            f"Tracking {job.pipeline.features.wallets.tracked:,} addresses and "
            f"{job.pipeline.features.tokens.tracked:,} tokens; "
            f"evicted {job.pipeline.usage()[WALLETS_PREFIX].evictions:,} to disk. "
            f"Raised {format_count(self._alerts, 'alert')} "
            f"on {format_count(len(self._open), 'finding')}"
            + (f": {severities}." if severities else ".")
        )

    def _add(self, batch: ChainBatch, outcome: BatchResult) -> None:
        alerts = (replay_alert(finding, self._job.console_url) for finding in outcome.findings)
        self._alerts_file.writelines(msgspec.json.encode(alert) + b"\n" for alert in alerts)
        self._alerts_file.flush()
        self._alerts += len(outcome.findings)
        for finding in outcome.findings:
            if finding.cause.closes:
                self._open.pop(finding.uid, None)
            else:
                self._open[finding.uid] = finding.severity
        if self._sheet:
            self._sheet.add(batch, outcome)
        if self._report_file:
            self._volume.add(batch)
            self._findings.add(outcome.findings)

    def _page(self, sources: Sequence[str]) -> str:
        from txhound.analysis.report.page import render_report

        pipeline = self._job.pipeline
        manifest = pipeline.bundle.manifest
        token_model = manifest.contracts if pipeline.features.tokens.tracked else None
        summary = ScanSummary(
            volume=self._volume,
            chain=pipeline.chain,
            sources=sources,
            skipped=self._job.source.skipped,
            notes=self._job.notes,
            bundle_version=manifest.version,
            threshold=manifest.threshold,
            token_threshold=token_model.threshold if token_model else None,
            simulated=False,
        )
        return render_report(summary, self._findings)
