"""Runs a scan for the command line, making all its outputs in one pass over the batches."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import BinaryIO

import msgspec

from txhound.alerts.ocsf import replay_alert
from txhound.alerts.severity import Severity
from txhound.analysis.report.cases import ReportFindings
from txhound.analysis.report.summary import ScanSummary, Volume
from txhound.analysis.score_sheet import CONTRACT_KIND, WALLET_KIND, ScoreSheet
from txhound.chain.addresses import parse_address
from txhound.chain.records import ChainBatch
from txhound.pipeline import BatchResult
from txhound.scan_job import ScanJob
from txhound_services.cli.console import progress_bars, say, saying_notes


class ScanResults:
    """Keeps only what the files that were asked for need. Alerts default to standard output."""

    def __init__(
        self,
        job: ScanJob,
        alerts: BinaryIO | None,
        scores: BinaryIO | None,
        report: BinaryIO | None,
    ) -> None:
        self._job = job
        self._alerts_file = alerts or sys.stdout.buffer
        self._scores_file = scores
        self._report_file = report
        self._sheet = ScoreSheet(job.pipeline.scorer.wallets, job.pipeline.scorer.tokens)
        self._volume = Volume()
        self._cases = ReportFindings()
        self._open: dict[str, Severity] = {}
        alerter = job.pipeline.alerter
        self._earlier_suspects = {
            WALLET_KIND: set(alerter.wallets.keys),
            CONTRACT_KIND: set(alerter.tokens.keys),
        }
        self._suspects: dict[str, set[bytes]] = {WALLET_KIND: set(), CONTRACT_KIND: set()}
        self._alerts = self._evicted = 0

    def run(self, sources: Sequence[str]) -> None:
        """`sources` are what the report says was scanned."""
        job, pipeline = self._job, self._job.pipeline
        version = pipeline.bundle.manifest.version
        labelled = (
            f", labels on {n:,} addresses" if (n := len(pipeline.alerter.label_index)) else ""
        )
        say(
            f"Chain {pipeline.chain}, bundle {version}, "
            f"device {pipeline.scorer.wallets.device}{labelled}"
        )
        if self._scores_file:
            pipeline.features.tokens.with_latest = True
            for resumed in pipeline.features.tokens.capture_all():
                self._sheet.add_tokens(resumed)
        # A bar on the terminal that alerts are printed to would garble them.
        hidden = self._alerts_file.isatty()
        with saying_notes(lambda: job.notes), progress_bars(hidden=hidden) as progress:
            bar = progress.add_task("Scanning", total=job.expected_rows)
            for batch, outcome in job.run():
                self._add(batch, outcome)
                progress.advance(bar, batch.rows)
        if self._scores_file:
            self._sheet.add(pipeline.features.wallets.records)
            flagged = {k: self._earlier_suspects[k] | new for k, new in self._suspects.items()}
            self._sheet.write(self._scores_file, flagged)
        if self._report_file:
            self._report_file.write(self._page(sources).encode(errors="replace"))

    def totals_line(self, seconds: float) -> str:
        job, counts = self._job, sorted(Counter(self._open.values()).items(), reverse=True)
        severities = ", ".join(f"{count:,} {severity.name.title()}" for severity, count in counts)
        return (
            f"Scanned {job.scanned.transactions:,} transactions and "
            f"{job.scanned.token_transfers:,} token transfers "
            f"in {seconds:.1f} s; skipped {job.source.skipped:,} rows. "
            f"Tracking {job.pipeline.features.wallets.tracked:,} addresses and "
            f"{job.pipeline.features.tokens.tracked:,} tokens; "
            f"evicted {self._evicted:,}. "
            f"Raised {_counted(self._alerts, 'alert')} on {_counted(len(self._open), 'finding')}"
            + (f": {severities}." if severities else ".")
        )

    def _add(self, batch: ChainBatch, outcome: BatchResult) -> None:
        self._alerts_file.writelines(
            msgspec.json.encode(replay_alert(finding)) + b"\n" for finding in outcome.findings
        )
        self._alerts_file.flush()
        self._alerts += len(outcome.findings)
        self._evicted += len(outcome.evicted_wallets)
        for finding in outcome.findings:
            if finding.cause.closes:
                self._open.pop(finding.uid, None)
            else:
                self._open[finding.uid] = finding.severity
            for flag in finding.model_signals:
                kind = CONTRACT_KIND if flag.token else WALLET_KIND
                self._suspects[kind].add(parse_address(flag.suspect))
        if self._scores_file:
            self._sheet.add_parties(batch)
            self._sheet.add(outcome.evicted_wallets)
            self._sheet.add_tokens(outcome.due.tokens)
        if self._report_file:
            self._volume.add(batch)
            self._cases.add(outcome.findings)

    def _page(self, sources: Sequence[str]) -> str:
        from txhound.analysis.report.page import render_report

        pipeline = self._job.pipeline
        contracts = pipeline.bundle.manifest.contracts if pipeline.features.tokens.tracked else None
        summary = ScanSummary.of(
            self._volume,
            chain=pipeline.chain,
            sources=sources,
            skipped=self._job.source.skipped,
            notes=self._job.notes,
            bundle_version=pipeline.bundle.manifest.version,
            threshold=pipeline.bundle.manifest.threshold,
            contract_threshold=contracts.threshold if contracts else None,
            simulated=False,
        )
        return render_report(summary, self._cases)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
