"""The rules on real attacks: the results page's figures, and the same alerts in every run."""

import csv
import json
import os
import subprocess
import sys

import pytest

from tests.library.rules.events import with_role
from tests.library.rules.running import signals_of
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.networks import POLYGON
from txhound.sources.history import read_history

pytestmark = pytest.mark.slow


def backtest(txhound, *arguments):
    return json.loads(txhound("evaluate", *arguments, "--backtest", "--json").out)


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_drainers_are_accused_and_sweepers_are_not(txhound, real_data):
    figures = backtest(txhound, real_data / "attacks/drains-ethereum")
    accused = {level: own["senders_accused"] for level, own in figures["levels"].items()}
    assert accused["medium"]["attack"] >= 0.95 * figures["senders"]["attack"] > 0
    assert accused["low"]["benign"] == 0 < figures["senders"]["benign"]


def test_few_honest_pools_are_named(txhound, real_data):
    figures = backtest(txhound, real_data / "attacks/pools-polygon", "--chain", "polygon")
    named = figures["levels"]["medium"]["contracts_named"]
    assert named["benign"] <= 0.05 * figures["contracts"]["benign"]
    assert named["attack"] >= 60


def test_clear_pulls_are_found(real_data):
    """A clear pull is by the launcher of a new token's pool, which others had traded in."""
    records = read_history([real_data / "attacks/pools-polygon"]).records
    signals = signals_of(records, "rug-pull", chain=POLYGON)
    named = {
        pool
        for it in signals
        if it.severity > Severity.LOW
        for pool in with_role(it, Role.CONTRACT)
    }
    rows = rows_of(real_data / "attacks/pools-polygon.csv")
    notes = [json.loads(row["note"]) for row in rows if row["label"] == "attack"]
    clear = {
        note["pool"]
        for note in notes
        if note["by_launcher"] and note["traders"] and note["days_listed_before"] < 1
    }
    assert len(clear & named) >= 60


def test_most_layers_of_real_heists_are_named(txhound, real_data, tmp_path):
    rows = rows_of(real_data / "attacks/laundering-ethereum.csv")
    sources = {row["sender"] for row in rows if row["kind"] == "laundering-source"}
    (known := tmp_path / "sources.txt").write_text("\n".join(sources))
    folder = real_data / "attacks/laundering-ethereum"
    figures = backtest(txhound, folder, "--known", known, "--as", "fraud")
    accused = figures["levels"]["low"]["senders_accused"]["attack"]
    assert accused >= 0.75 * figures["senders"]["attack"] > 0


@pytest.mark.parametrize("day", [16, 29])
def test_rules_name_few_suspects_in_ordinary_traffic(txhound, real_data, tmp_path, day):
    (no_attacks := tmp_path / "none.csv").write_text("transaction_hash,label\n")
    folder = real_data / f"traffic/ethereum-run-2017-03-{day}"
    figures = backtest(txhound, folder, "--labels", no_attacks)
    assert figures["ordinary_transactions"] > 150_000
    assert figures["levels"]["low"]["other_suspects_per_million"] <= 150
    assert figures["levels"]["high"]["false_alarms"] == 0


@pytest.mark.parametrize(
    ("name", "chain"), [("exploits-ethereum", "ethereum"), ("exploits-derived-bsc", "bsc")]
)
def test_alerts_do_not_depend_on_the_order_of_sets(real_data, tmp_path, name, chain):
    def alerts_with(hash_seed):
        path, folder = tmp_path / f"{hash_seed}.jsonl", real_data / "attacks" / name
        scan = "scan", folder, "--chain", chain, "--no-labels", "--alerts", path
        command = [sys.executable, "-m", "txhound_services", *scan]
        variables = os.environ | {"PYTHONHASHSEED": hash_seed}
        subprocess.run(command, env=variables, capture_output=True, check=True)
        alerts = [json.loads(line) for line in path.read_text().splitlines()]
        for alert in alerts:
            del alert["metadata"]["processed_time"]
        return alerts

    assert alerts_with("1") == alerts_with("2") == alerts_with("3") != []
