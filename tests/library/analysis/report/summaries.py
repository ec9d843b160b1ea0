"""Builders of scan summaries."""

import pyarrow as pa

from tests.findings import TIMESTAMP
from txhound.analysis.report.summary import ScanSummary, VolumeCounter
from txhound.chain.networks import ETHEREUM
from txhound.chain.records import TRANSACTIONS, ChainBatch


def transactions_at(*timestamps):
    rows = [{"block_number": t // 12, "block_timestamp": t, "value": bytes(32)} for t in timestamps]
    return ChainBatch(transactions=pa.Table.from_pylist(rows, TRANSACTIONS))


def a_summary(records=None, **changes):
    settings = {
        "chain": ETHEREUM,
        "sources": ["history.csv"],
        "skipped": 0,
        "notes": [],
        "bundle_version": "test-bundle",
        "threshold": 0.9,
        "token_threshold": 0.8,
        "simulated": False,
    }
    records = records or transactions_at(TIMESTAMP - 7200, TIMESTAMP, TIMESTAMP + 86_400)
    return ScanSummary(VolumeCounter([records]), **settings | changes)
