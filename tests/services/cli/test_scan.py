import csv
import io
import json
import re
import shutil

import polars as pl
import pytest

import txhound as api
from tests.library.sources.unknown_source import UnknownSource
from tests.ocsf_schema import validate_ocsf
from txhound.chain.addresses import to_hex
from txhound.chain.records import ChainBatch
from txhound.scan_job import ScanJob
from txhound.settings import Settings
from txhound_services.cli.scan_results import ScanResults


def alerts_in(text):
    alerts = [json.loads(line) for line in text.splitlines()]
    for alert in alerts:
        del alert["metadata"]["processed_time"]
    return alerts


def suspects_of(alerts):
    return {alert["resources"][0]["uid"] for alert in alerts}


def accused_by(detector, alerts):
    named = (resource for alert in alerts for resource in alert["resources"])
    return {resource["uid"] for resource in named if detector in resource["data"]["detectors"]}


def rows_of(path, kind="wallet"):
    rows = csv.DictReader(io.StringIO(path.read_text()))
    return {row["address"]: row for row in rows if row["kind"] == kind}


@pytest.fixture
def transactions(simulated_folder):
    return pl.read_parquet(simulated_folder / "transactions.parquet")


@pytest.mark.slow
def test_alerts_go_to_standard_output_as_valid_ocsf(txhound, simulated_folder, simulation):
    code, out, err = txhound("scan", simulated_folder)

    alerts = [json.loads(line) for line in out.splitlines()]
    for alert in alerts:
        validate_ocsf(alert)
    planted = {to_hex(address) for address, is_fraud in simulation.labels.items() if is_fraud}
    assert code == 0
    assert len(suspects_of(alerts) & planted) >= len(planted) / 2
    assert len({alert["metadata"]["uid"] for alert in alerts}) == len(alerts)
    assert all(alert["unmapped"]["replay"] for alert in alerts)
    assert "device c" in err
    is_open = {alert["finding_info"]["uid"]: alert["is_alert"] for alert in alerts}
    assert f"Raised {len(alerts)} alerts on {sum(is_open.values())} findings" in err


@pytest.mark.slow
def test_the_python_api_gives_the_commands_alerts(txhound, simulated_folder):
    expected = alerts_in(txhound("scan", simulated_folder).out)

    alerts = api.scan(str(simulated_folder), chain="Ethereum")

    assert alerts_in("\n".join(map(json.dumps, alerts))) == expected
    functions = ["explain", "features", "scan", "scores", "trace"]
    assert api.__all__ == ["InputError", "__version__", *functions]
    with pytest.raises(api.InputError, match="is not a chain"):
        api.scan([simulated_folder], chain="solana")


@pytest.mark.parametrize("max_addresses", [100, 100_000])
@pytest.mark.slow
def test_scores_has_a_row_for_every_address_evicted_or_not(
    txhound, simulated_folder, transactions, tmp_path, max_addresses
):
    scores, alerts = tmp_path / "scores.csv", tmp_path / "alerts.jsonl"
    flags = ["--scores", scores, "--alerts", alerts, "--max-addresses", max_addresses]

    code, out, _ = txhound("scan", simulated_folder, *flags)

    rows = rows_of(scores)
    assert (code, out) == (0, "")
    assert scores.read_text().startswith("address,kind,score,flagged,xgboost,gcn,ppo,token_trees,")
    assert len(scores.read_text().splitlines()) == len(rows) + len(rows_of(scores, "contract")) + 1
    assert set(transactions["to_address"].drop_nulls()) <= rows.keys()
    assert all(0 <= float(row["score"]) <= 1 for row in rows.values())
    assert all(rows[sender]["score"] != "0.500000" for sender in transactions["from_address"])
    flagged = {address for address, row in rows.items() if row["flagged"] == "true"}
    assert flagged == accused_by("wallet-model", alerts_in(alerts.read_text()))


@pytest.mark.slow
def test_input_larger_than_memory_gives_the_same_outputs(
    txhound, simulated_folder, tmp_path, monkeypatch
):
    scores, report = tmp_path / "scores.csv", tmp_path / "report.html"

    def outputs():
        flags = ["--scores", scores, "--report", report, "--max-addresses", 200]
        _, out, err = txhound("scan", simulated_folder, *flags)
        summary = re.sub(r"in [\d.]+ s|evicted [\d,]+", "", err)
        return alerts_in(out), scores.read_text(), report.read_bytes(), summary

    expected = outputs()
    monkeypatch.setenv("TXHOUND_MEMORY_ROWS", "1000")

    assert expected[0]
    assert outputs() == expected
    monkeypatch.setenv("TXHOUND_TEMP_DIR", str(tmp_path / "missing"))
    assert txhound("scan", simulated_folder).code == 2
    assert txhound("explain", to_hex(bytes(20)), simulated_folder).code == 2
    with pytest.raises(api.InputError, match="temporary files"):
        api.scan(simulated_folder)


def test_a_source_that_knows_nothing_in_advance_is_scanned_in_one_pass(simulation, capsys):
    transfers = simulation.records.token_transfers
    source = UnknownSource(ChainBatch(token_transfers=transfers))
    alerts, scores, report = io.BytesIO(), io.BytesIO(), io.BytesIO()
    job = ScanJob(lambda _: source, Settings(batch_size=200))
    results = ScanResults(job, alerts=alerts, scores=scores, report=report)

    results.run(sources=["a node"])

    err = capsys.readouterr().err
    assert err.count("note: a block was odd") == err.count("there are no transactions") == 1
    assert f"{len(transfers):,} token transfers in 1.0 s; skipped 7" in results.totals_line(1)
    assert to_hex(transfers["to_address"][0].as_py()).encode() in scores.getvalue()
    assert b"a block was odd" in report.getvalue()


@pytest.mark.slow
def test_labels_in_a_scanned_folder_change_nothing(txhound, simulated_folder, tmp_path):
    shutil.copytree(
        simulated_folder, tmp_path / "bare", ignore=shutil.ignore_patterns("labels.csv")
    )

    outputs = [txhound("scan", folder).out for folder in (simulated_folder, tmp_path / "bare")]

    assert alerts_in(outputs[0]) == alerts_in(outputs[1])


@pytest.mark.parametrize("memory_rows", ["", "1000"])
@pytest.mark.slow
def test_a_resumed_scan_goes_on_as_if_it_had_not_stopped(
    txhound, transactions, tmp_path, monkeypatch, memory_rows
):
    monkeypatch.setenv("TXHOUND_MEMORY_ROWS", memory_rows)
    early = transactions.filter(pl.col("block_number") <= pl.col("block_number").median())
    early.write_parquet(tmp_path / "early.parquet")
    transactions.write_parquet(everything := tmp_path / "all.parquet")
    state = tmp_path / "state.npz"
    whole = txhound("scan", everything, "--scores", tmp_path / "whole.csv")

    first = txhound("scan", tmp_path / "early.parquet", "--save-state", state)
    second = txhound(
        "scan",
        everything,
        "--state",
        state,
        "--save-state",
        state,
        "--scores",
        tmp_path / "resumed.csv",
    )

    assert first.out
    assert alerts_in(first.out + second.out) == alerts_in(whole.out)
    assert rows_of(tmp_path / "resumed.csv") == rows_of(tmp_path / "whole.csv")
    assert f"passed over {len(early):,} records" in second.err
    assert (
        "of ethereum, not bsc"
        in txhound("scan", everything, "--state", state, "--chain", "bsc").err
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-100],
        lambda b: b"",
        lambda b: b[:5000] + b"\xaa" * 9 + b[5009:],
        lambda b: b"a,b\n",
    ],
    ids=["truncated", "empty", "overwritten", "another file"],
)
@pytest.mark.slow
def test_a_damaged_state_is_refused(txhound, simulated_folder, tmp_path, damage):
    state = tmp_path / "state.npz"
    txhound("scan", simulated_folder, "--save-state", state)
    state.write_bytes(damage(state.read_bytes()))

    code, out, err = txhound("scan", simulated_folder, "--state", state)

    assert (code, out) == (2, "")
    assert f"{state}: is damaged" in err


def test_a_bad_row_stops_the_scan_and_leaves_earlier_output_alone(txhound, transactions, tmp_path):
    path, alerts = tmp_path / "transactions.csv", tmp_path / "alerts.jsonl"
    transactions[5, "to_address"] = "0x123"
    transactions.write_csv(path)
    alerts.write_text("yesterday's alerts")

    code, _, err = txhound("scan", path, "--alerts", alerts)

    assert code == 2
    assert f"{path}, row 7: " in err
    assert "0x123" in err
    assert alerts.read_text() == "yesterday's alerts"
    assert {file.name for file in tmp_path.iterdir()} == {path.name, alerts.name}
    assert "skipped 1 row" in txhound("scan", path, "--skip-bad-rows").err


@pytest.mark.parametrize("flag", ["--alerts", "--scores", "--report", "--save-state"])
def test_an_output_that_cannot_be_written_is_a_usage_error(
    txhound, simulated_folder, tmp_path, flag
):
    for path in (tmp_path / "missing" / "out", tmp_path):
        code, out, err = txhound("scan", simulated_folder, flag, path)

        assert (code, out) == (2, "")
        assert f"{path}: cannot be written" in err


def test_an_output_never_replaces_an_input(txhound, transactions, tmp_path):
    transactions.write_csv(path := tmp_path / "transactions.csv")
    before = path.read_bytes()

    for scanned in (path, tmp_path):
        assert txhound("scan", scanned, "--scores", path).code == 2

    assert path.read_bytes() == before


@pytest.mark.slow
def test_token_transfers_alone_are_not_passed_off_as_clean(txhound, simulated_folder):
    code, out, err = txhound("scan", simulated_folder / "token_transfers.parquet")

    assert (code, accused_by("wallet-model", alerts_in(out))) == (0, set())
    assert "does not mean that these wallets are clean" in err


@pytest.mark.slow
def test_the_report_holds_every_suspect(txhound, simulated_folder, tmp_path):
    _, out, _ = txhound("scan", simulated_folder, "--report", tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert out
    assert all(suspect in page for suspect in suspects_of(alerts_in(out)))


@pytest.mark.slow
def test_the_demo_says_that_it_is_simulated_and_writes_its_report(txhound, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    code, out, err = txhound("demo")

    assert code == 0
    kinds = re.findall(r"^[A-Z][a-z]+ +([a-z-]+)", out, re.M)
    assert sorted(kinds) == [
        *("address-poisoning", "approval-drain", "contract-model", "control-change", "exploit"),
        *("outflow", "rug-pull", "sanctions", "wallet-model"),
    ]
    assert len(out.splitlines()) <= 2 * len(kinds) + 2
    assert re.search(r"address-poisoning \+ laundering.* and 3 more findings", out), "two campaigns"
    assert "txhound console --demo" in err
    assert "simulated" in err
    assert "imulated" in (tmp_path / "txhound-demo.html").read_text(encoding="utf-8")
