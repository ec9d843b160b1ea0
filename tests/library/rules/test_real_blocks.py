"""Ordinary real traffic, through every rule and both models."""

import json
from operator import itemgetter

import polars as pl
import pytest

from tests.library.rules.running import assert_invariant, still_open
from tests.pipelines import a_pipeline, findings_of
from txhound.alerts.severity import Severity
from txhound.chain.networks import ETHEREUM, POLYGON
from txhound.sources.history import read_history
from txhound.sources.nodes.blocks import decode_results, records_of

POISONING = "address-poisoning"
FILES = [
    "rpc/ethereum-4369999-*",
    "rpc/ethereum-18000000-*",
    "rpc/ethereum-224310*",
    "rpc/bsc-*",
    "rpc/polygon-50000000-*",
    "ethereum-etl/stream-17173049",
    "bigquery",
    "cryo/*traces*",
]


def cryo_logs(samples, folder):
    numbers = pl.int_range(18426253, 18426304, eager=True)
    times = 1_698_220_000 + 12 * (numbers - numbers[0])
    blocks = pl.DataFrame({"block_number": numbers, "timestamp": times, "chain_id": 1})
    blocks.write_parquet(folder / "blocks.parquet")
    return read_history([folder / "blocks.parquet", *samples.glob("cryo/*logs*")]).records


def polled_blocks(path):
    """The chain that won."""
    calls = map(itemgetter("request", "response"), map(json.loads, path.read_text().splitlines()))
    results = [(request, reply["result"]) for request, reply in calls if reply.get("result")]
    logs = {q["params"][0]["blockHash"]: r for q, r in results if q["method"] == "eth_getLogs"}
    blocks = {r["hash"]: r for q, r in results if q["method"] != "eth_getLogs"}
    block, decoded = max(blocks.values(), key=lambda block: int(block["number"], 16)), []
    while block:
        decoded.append(decode_results([block, *logs.get(block["hash"], [])]))
        block = blocks.get(block["parentHash"])
    return records_of(decoded[::-1])


def real_streams(samples, folder):
    streams = {"cryo logs": (ETHEREUM, cryo_logs(samples, folder))}
    for pattern in FILES:
        history = read_history(sorted(samples.glob(pattern)))
        streams[pattern] = history.chain or ETHEREUM, history.records
    for path in sorted(samples.glob("rpc/polygon-polling-*")):
        streams[path.name] = POLYGON, polled_blocks(path)
    return streams


def count_transactions(records):
    hashes = {it for table in records.tables for it in table["transaction_hash"].to_pylist()}
    return len(hashes - {None})


@pytest.fixture(scope="module")
def streams(real_data, tmp_path_factory):
    return real_streams(real_data / "samples", tmp_path_factory.mktemp("times"))


def test_ordinary_blocks_raise_few_alerts_and_page_nobody(streams, bundle):
    alerts, transactions = [], 0
    for chain, records in streams.values():
        findings = findings_of(a_pipeline(bundle, chain, max_addresses=50_000), records)
        others = [finding for finding in findings if finding.detectors != [POISONING]]
        assert [it.signals[0] for it in others if it.severity >= Severity.HIGH] == []
        alerts += still_open(others)
        transactions += count_transactions(records)
    assert len(streams) == 11
    assert transactions > 8000
    assert len(alerts) <= transactions / 1000


def test_real_blocks_give_the_same_signals_however_they_are_batched(streams):
    chain, records = streams["polygon-polling-1.jsonl"]
    assert len(records.logs) > 1000
    assert_invariant(records, chain=chain)
