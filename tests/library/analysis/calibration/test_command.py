"""`txhound calibrate`, as a user types it."""

import json
import math

import pytest

from tests.library.analysis.backtests.listed_payee import only_listed_payee
from tests.library.sources.nodes.fake_node import FakeNode
from tests.library.tokens.tokens import eager_for_tokens
from tests.pipelines import a_pipeline, changed, findings_of
from tests.simulated_folders import write_folder
from txhound.alerts.ocsf import replay_alert
from txhound.analysis.backtest import accusations
from txhound.analysis.calibration.calibrator import Calibrator
from txhound.analysis.calibration.results import AlertBudget
from txhound.analysis.calibration.wording import caveats
from txhound.chain.addresses import to_hex
from txhound.chain.records import ChainBatch
from txhound.models.bundle import load_bundle, save_bundle
from txhound.models.manifest import Pin
from txhound.models.smoke_test import smoke_test
from txhound.models.store import BundleStore
from txhound.settings import Settings
from txhound.simulator.chain import simulate
from txhound_training.recipe import Recipe
from txhound_training.retraining.job import within_budget_of


@pytest.fixture(scope="module")
def busy():
    return simulate(seed=5, users=300, days=10, frauds=30)


@pytest.fixture(scope="module")
def history(busy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("busy")
    write_folder(busy, folder)
    return folder


@pytest.fixture
def calibrate(txhound, history, fixed_bundle, tmp_path):
    def run(*options, out="new", model=fixed_bundle.folder):
        return txhound("calibrate", history, "--model", model, "--out", tmp_path / out, *options)

    return run


def calibrated(bundle, records, rows=10**6, allow=(), **budget):
    pipeline = a_pipeline(bundle, allow=list(allow))
    calibrator = Calibrator(pipeline, AlertBudget(**budget))
    for batch in records.split(rows):
        calibrator.add(batch, pipeline.process(batch))
    return calibrator.finish()


def newly_accused(alerts, first_block, detector="wallet-model"):
    blocks = {}
    for alert in alerts:
        for accuser, suspect in accusations(alert):
            if accuser == detector:
                blocks.setdefault(suspect, alert["unmapped"]["block_number"])
    return [suspect for suspect, block in blocks.items() if block >= first_block]


def alerts_of(bundle, records, **settings):
    return list(map(replay_alert, findings_of(a_pipeline(bundle, **settings), records)))


@pytest.mark.slow
def test_a_scan_with_the_new_bundle_gets_the_budget(calibrate, txhound, history, tmp_path):
    result = json.loads(calibrate("--alerts-per-day", 1.5, "--json").out)

    scan = txhound("scan", history, "--model", tmp_path / "new")

    alerts = [json.loads(line) for line in scan.out.splitlines()]
    found = newly_accused(alerts, result["first_counted_block"])
    wallet = result["models"]["wallet"]
    assert len(found) == wallet["findings"] == math.floor(1.5 * result["counted_days"])
    assert wallet["old_findings"] > wallet["findings"]


@pytest.mark.slow
def test_rules_are_counted_apart_and_stored_labels_apply(
    calibrate, txhound, history, fixed_bundle, busy, tmp_path, monkeypatch
):
    only_listed_payee(monkeypatch)
    monkeypatch.setenv("TXHOUND_STATE_DIR", str(tmp_path / "state"))
    listed = [to_hex(address) for address, is_fraud in busy.labels.items() if not is_fraud]
    (tmp_path / "listed.txt").write_text("\n".join(listed))
    txhound("labels", "import", tmp_path / "listed.txt", "--as", "fraud")
    options = "--alerts-per-day", 1.5, "--json"

    result = json.loads(calibrate(*options).out)
    without = json.loads(calibrate(*options, "--no-labels", out="other").out)

    blocks = {}
    scan = txhound("scan", history, "--model", fixed_bundle.folder)
    for alert in map(json.loads, scan.out.splitlines()):
        if alert["is_alert"] and "listed-payee" in alert["finding_info"]["types"]:
            blocks.setdefault(alert["finding_info"]["uid"], alert["unmapped"]["block_number"])
    counted = sum(block >= result["first_counted_block"] for block in blocks.values())
    assert 0 < counted < len(blocks)
    assert (result["rule_findings"], without["rule_findings"]) == ({"listed-payee": counted}, {})
    assert result["models"] == without["models"]
    assert any("the rules alone pass" in caveat for caveat in result["caveats"])


@pytest.mark.slow
def test_tokens_share_the_budget(bundle, fixed_bundle):
    records = simulate(seed=5, users=150, days=10, frauds=20, rugs=25, honest_tokens=5).records

    new, result = calibrated(eager_for_tokens(bundle), records, alerts_per_day=1.5, floor=0.5)

    alerts = alerts_of(new, records)
    for kind, model in result.models.items():
        found = newly_accused(alerts, result.first_counted_block, f"{kind}-model")
        assert len(found) == model.findings
    assert result.models["contract"].findings
    assert result.findings <= 1.5 * result.counted_days
    assert new.manifest.contracts.reference


@pytest.mark.slow
def test_the_new_bundle_says_where_it_is_from_and_claims_no_more(
    calibrate, fixed_bundle, busy, tmp_path
):
    ending = calibrate("--alerts-per-day", 1.5, "--chain", "bsc")

    new, old = load_bundle(tmp_path / "new"), fixed_bundle.manifest
    manifest, text = new.manifest, (tmp_path / "new/manifest.json").read_text()
    assert "not validated on BSC" in ending.err
    assert manifest.validated_chains == old.validated_chains
    assert manifest.version != old.version
    assert new.files == fixed_bundle.files
    assert manifest.provenance["calibration"]["from_bundle"] == old.version
    assert "flagged" in str(old.metrics)
    assert ("flagged" in text, "roc_auc" in text) == (False, True)
    assert not any(address.hex() in text for address in busy.roles)
    assert within_budget_of(manifest, Recipe()) == within_budget_of(old, Recipe())
    smoke_test(new)
    store = BundleStore(Settings(state_dir=tmp_path / "state"))
    store.publish(new)
    assert store.get(Pin.of(manifest)).manifest == manifest


@pytest.mark.slow
def test_calibrating_again_prints_the_drift_and_remembers_the_trained_threshold(
    calibrate, fixed_bundle, tmp_path
):
    first = calibrate("--alerts-per-day", 1.5)

    again = calibrate("--alerts-per-day", 2, out="newer", model=tmp_path / "new")

    assert "drift" not in first.out
    assert "PSI of scores 0.00; 0 of" in again.out
    stored = load_bundle(tmp_path / "newer").manifest.provenance["calibration"]
    assert stored["trained_threshold"] == fixed_bundle.manifest.threshold


@pytest.mark.slow
def test_batch_size_changes_nothing(fixed_bundle, busy):
    whole, cut = (calibrated(fixed_bundle, busy.records, n, alerts_per_day=2) for n in (10**6, 700))
    assert whole == cut


@pytest.mark.slow
def test_allowed_addresses_spend_none_of_the_budget(fixed_bundle, busy):
    first, result = calibrated(fixed_bundle, busy.records, alerts_per_day=1.5)
    start = result.first_counted_block
    allow = list(map(to_hex, newly_accused(alerts_of(first, busy.records), start)[:3]))

    second, _ = calibrated(fixed_bundle, busy.records, allow=allow, alerts_per_day=1.5)

    assert second.manifest.threshold < first.manifest.threshold
    assert (
        len(newly_accused(alerts_of(second, busy.records, allow=allow), start)) == result.findings
    )


@pytest.mark.slow
def test_a_generous_budget_stops_at_the_floor(calibrate, fixed_bundle, tmp_path):
    save_bundle(changed(fixed_bundle, threshold=0.99), tmp_path / "strict")

    ending = calibrate("--alerts-per-day", 1000, model=tmp_path / "strict")

    assert load_bundle(tmp_path / "new").manifest.threshold == 0.9
    assert "would flag ordinary wallets" in ending.err
    assert "under the 0.9900 that training chose" in ending.err


@pytest.mark.slow
def test_a_gap_earns_no_alerts(fixed_bundle, busy):
    records = busy.records
    first, fifth = records.first_block, (records.last_block - records.first_block) // 5
    cut = ChainBatch.joined(
        [records.between(0, first + 2 * fifth), records.after(first + 3 * fifth)]
    )

    whole, gapped = (calibrated(fixed_bundle, r, alerts_per_day=2)[1] for r in (records, cut))

    assert gapped.gaps == whole.gaps + 1
    assert gapped.counted_days == pytest.approx(0.8 * whole.counted_days, rel=0.05)
    assert any("gaps in the blocks" in caveat for caveat in caveats(gapped))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--alerts-per-day", 0.5], "replay 25.0 days or more"),
        (["--warm-up-hours", 1000], "too short"),
        (["--warm-up-hours", "nan"], "--warm-up-hours"),
        (["--alerts-per-day", 0], "above 0"),
        (["--alerts-per-day", "nan"], "above 0"),
        (["--floor", 0.1], "--floor must be from 0.5"),
        (["--contract-share", 2], "--contract-share"),
        (["--to-block", 5], "no records in that range"),
    ],
)
def test_bad_input_writes_no_bundle(calibrate, tmp_path, options, cause):
    ending = calibrate(*options)
    assert (ending.code, (tmp_path / "new").exists()) == (2, False)
    assert cause in ending.err


def test_it_never_overwrites_a_bundle(calibrate, fixed_bundle):
    assert "already exists" in calibrate(out=fixed_bundle.folder).err


def test_a_range_of_a_node_can_be_calibrated_on(txhound, fixed_bundle, tmp_path):
    with FakeNode() as node:
        node.grow(2).phish().grow(5)
        source = ["--node", node.url, "--from-block", 0, "--model", fixed_bundle.folder]
        ending = txhound("calibrate", *source, "--alerts-per-day", 10**4, "--out", tmp_path / "new")
    assert ending.code == 0, ending.err
    assert load_bundle(tmp_path / "new").manifest.provenance["calibration"]["findings"] == 1
