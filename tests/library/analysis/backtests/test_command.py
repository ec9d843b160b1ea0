"""`txhound evaluate --backtest`, as a user types it."""

import json
import subprocess
import sys

import pytest

from tests.library.analysis.backtests.listed_payee import only_listed_payee
from txhound.analysis.backtest import accusations
from txhound.chain.addresses import to_hex
from txhound_training.datasets.folders import HOLDOUT, part_of


@pytest.fixture
def backtest(txhound, simulated_folder, fixed_bundle, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TXHOUND_MODEL", str(fixed_bundle.folder))
    return lambda *options: txhound("evaluate", simulated_folder, "--backtest", *options)


def figures(ending):
    assert ending.code == 0, ending.err
    return json.loads(ending.out)


def suspects(counts):
    return [counts[f"{kind}_suspects"] for kind in ("fraud", "benign", "unlabelled")]


def a_list(path, addresses):
    path.write_text("\n".join(map(to_hex, addresses)))
    return path


@pytest.mark.slow
def test_it_counts_the_alerts_of_a_scan(backtest, txhound, simulation, simulated_folder, tmp_path):
    result = figures(backtest("--json", "--report", "page.html"))

    alerts = map(json.loads, txhound("scan", simulated_folder).out.splitlines())
    accused = {pair for alert in alerts for pair in accusations(alert)}
    for detector, own in result["detectors"].items():
        labels = [simulation.labels.get(suspect) for name, suspect in accused if name == detector]
        assert suspects(own) == [labels.count(label) for label in (True, False, None)]
    delay = result["together"]["median_seconds_to_alert"]
    assert 0 < delay["low"] <= delay["value"] <= delay["high"]
    assert "flatter" in result["caveats"][0]
    assert "<td>all together</td>" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_labels_change_no_alert_even_when_they_are_in_the_store(
    backtest, txhound, simulation, tmp_path
):
    honest = figures(backtest("--json"))
    listed = a_list(tmp_path / "cleared.txt", simulation.labels)
    assert txhound("labels", "import", listed, "--as", "benign").code == 0

    cleared = figures(backtest("--json", "--labels", listed, "--as", "benign"))

    fraud, benign, unlabelled = suspects(honest["together"])
    assert fraud
    assert suspects(cleared["together"]) == [0, fraud + benign, unlabelled]


@pytest.mark.slow
def test_a_rule_knows_only_the_known_lists_and_gets_no_credit_for_them(
    backtest, txhound, simulation, tmp_path, monkeypatch
):
    only_listed_payee(monkeypatch)
    frauds = [address for address, is_fraud in simulation.labels.items() if is_fraud]
    everyone = a_list(tmp_path / "all.txt", frauds)
    assert txhound("labels", "import", everyone, "--as", "fraud").code == 0

    blind = figures(backtest("--json"))
    ending = backtest(
        "--json", "--known", a_list(tmp_path / "two.txt", frauds[:2]), "--as", "fraud"
    )

    told = figures(ending)
    assert suspects(blind["detectors"]["listed-payee"]) == [0, 0, 0]
    assert told["detectors"]["listed-payee"]["caught"] == 0
    assert sum(suspects(told["detectors"]["listed-payee"])) > 0
    assert (told["frauds"], told["labels_known"]) == (blind["frauds"] - 2, 2)
    assert "with 2 fraud" in ending.err
    assert "accused none: listed-payee." in backtest().out


@pytest.mark.slow
def test_lists_add_up_and_a_disputed_address_is_unlabelled(backtest, simulation, tmp_path):
    frauds = [address for address, is_fraud in simulation.labels.items() if is_fraud]
    (tmp_path / "ours.csv").write_text(f"address,label\n{to_hex(frauds[0])},benign\n")
    lists = ["--labels", a_list(tmp_path / "thieves.txt", frauds), "--labels", "ours.csv"]

    ending = backtest(*lists, "--as", "fraud")

    assert f"{len(frauds) - 1} fraud and 0 benign" in ending.out
    assert "precision is unknown" in ending.out
    assert "both fraud and benign count as unlabelled: 1" in ending.err


@pytest.mark.slow
def test_the_holdout_is_that_of_training(backtest, simulation, tmp_path):
    known = a_list(tmp_path / "known.txt", list(simulation.labels)[:50])
    result = figures(backtest("--json", "--holdout", "--known", known, "--as", "service"))
    held = [address for address in simulation.labels if part_of(address) == HOLDOUT]
    assert sum(result[key] for key in ("frauds", "benign", "labels_unseen", "labels_known")) == len(
        held
    )
    assert not any("flatter" in caveat for caveat in result["caveats"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--since", "yesterday"], "is not a date"),
        (["--since", "2024-02-02", "--until", "2024-02-01"], "is after --until"),
        (["--since", "2999-01-01"], "no records in that period: before it are blocks"),
        (["--until", "1999-01-01"], "no records in that period"),
        (["--labels", "missing.csv"], "missing.csv"),
        (["--labels", "other.txt"], "pass --as"),
        (["--labels", "other.txt", "--as", "fraud"], "none of the 1 labelled addresses appears"),
        (["--labels", "other.txt", "--as", "fraud", "--report", "other.txt"], "already an input"),
        (["--labels", "other.txt", "--known", "other.txt", "--as", "fraud"], "none is left"),
        (["--attack"], "--backtest goes with none of"),
    ],
)
def test_bad_input_is_explained(backtest, tmp_path, options, cause):
    a_list(tmp_path / "other.txt", [b"\x11" * 20])
    ending = backtest(*options)
    assert ending.code == 2
    assert cause in ending.err


def test_options_are_not_silently_ignored(txhound, simulated_folder):
    file = simulated_folder / "transactions.parquet"
    assert "go with --backtest" in txhound("evaluate", simulated_folder, "--holdout").err
    assert "a backtest needs labels" in txhound("evaluate", file, "--backtest").err


@pytest.mark.slow
def test_it_and_calibrate_need_no_train_extra(simulated_folder, fixed_bundle, tmp_path):
    common = [str(simulated_folder), "--model", str(fixed_bundle.folder)]
    script = f"""
import sys
from txhound_training.recipe import _MODULES
sys.modules.update(dict.fromkeys([*_MODULES, "scipy", "onnx"]))
from txhound_services.cli.app import build_app
app = build_app()
app(["evaluate", *{common}, "--backtest", "--holdout", "--report", "p.html"], standalone_mode=False)
app(["calibrate", *{common}, "--out", "new"], standalone_mode=False)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert {path.name for path in tmp_path.iterdir()} >= {"p.html", "new"}
