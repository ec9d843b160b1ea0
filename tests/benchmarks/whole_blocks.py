"""python -m tests.benchmarks.whole_blocks FOLDER...

Counts the wallet model's findings in whole blocks of Ethereum, with and without their call data.
"""

import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from tests.pipelines import a_pipeline
from txhound.alerts.severity import Severity
from txhound.alerts.signal import WALLET_DETECTOR
from txhound.chain.networks import ETHEREUM
from txhound.models.bundle import load_bundle
from txhound.sources.history import read_history


def without_call_data(records):
    table = records.transactions
    for name in ("selector", "code"):
        blank = pa.nulls(len(table), table.field(name).type)
        table = table.set_column(table.column_names.index(name), table.field(name), blank)
    return replace(records, transactions=table)


def accused(records, bundle):
    """The highest severity at which the wallet model names each wallet."""
    pipeline, severities = a_pipeline(bundle), {}
    findings = [it for batch in records.split(20_000) for it in pipeline.process(batch).findings]
    for finding in findings + pipeline.alerter.flush():
        for signal in (it for it in finding.signals if it.detector == WALLET_DETECTOR):
            before = severities.get(signal.suspect, Severity.LOW)
            severities[signal.suspect] = max(before, signal.severity)
    return severities


def main(folders):
    bundle = load_bundle()
    for folder in map(Path, folders):
        records = read_history([folder], chain=ETHEREUM).records
        count = len(records.transactions)
        for view, seen in (("as it is", records), ("no call data", without_call_data(records))):
            named = accused(seen, bundle)
            medium = sorted(wallet for wallet, it in named.items() if it >= Severity.MEDIUM)
            print(
                f"{folder.name}, {view}: {len(medium)} Medium and {len(named) - len(medium)} Low "
                f"in {count:,} transactions, or {1e6 * len(medium) / count:.0f} Medium a million",
                *medium,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
