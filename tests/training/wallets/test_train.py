"""Simulated data proves that training learns and repeats, and says nothing of accuracy."""

import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
from rich.progress import Progress

from tests.pipelines import a_pipeline, findings_of, scores_of
from tests.training.conftest import QUICK, quick_bundle
from txhound.chain.addresses import parse_address
from txhound.chain.networks import ETHEREUM
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.models.bundle import load_bundle, save_bundle, with_code_model_of, with_token_model_of
from txhound_training.datasets.folders import HOLDOUT, part_of, read_labels
from txhound_training.evaluation.evaluate import evaluate
from txhound_training.wallets.train import usable_features


def measured(bundle, folders, **options):
    return evaluate(bundle, folders, ETHEREUM, Progress(disable=True), **options)


def test_each_model_learns_the_simulated_task_and_dates_do_not(trained, folders):
    by_model = measured(trained, folders, across_folders=False).pooled.whole_history

    aucs = {name: by_model[name]["roc_auc"].value for name in ("xgboost", "gcn", "ppo", "combined")}
    assert min(aucs.values()) > 0.95, aucs
    assert by_model["date only"]["roc_auc"].value < by_model["combined"]["roc_auc"].value


def test_a_column_that_one_folder_lacks_is_left_out(trained, folders):
    bare = replace(folders[1], records=ChainBatch(folders[1].records.transactions))

    names = usable_features([folders[0], bare], note=print)

    assert set(trained.manifest.feature_names) - set(names) == {"tokens_sent", "tokens_obtained"}
    assert "mean_gas" in names


def test_evaluate_reports_what_a_scan_does(trained, folders):
    folder = folders[0]
    pipeline = a_pipeline(trained)
    findings = findings_of(pipeline, folder.records)
    flagged = {parse_address(flag.suspect) for f in findings for flag in f.model_signals}
    scores = scores_of(pipeline)
    frauds = [address for address, is_fraud in folder.labels.items() if is_fraud]

    (result,) = measured(trained, [folder], all_wallets=True).folders

    assert result.fraud_wallets == len(frauds)
    # Not exactly: evaluate hides the histories of labelled neighbours from the graph model.
    recall = np.mean([scores[address] > 0.5 for address in frauds])
    assert result.whole_history["combined"]["fraud_recall"].value == pytest.approx(recall, abs=0.05)
    alerted = len(flagged.intersection(frauds)) / len(frauds)
    assert alerted > 0.5
    assert result.ever_flagged["fraud"].value == pytest.approx(alerted, abs=0.05)


def test_too_few_frauds_are_refused(folders):
    frauds = [address for address, is_fraud in folders[0].labels.items() if is_fraud]
    labels = {a: y for a, y in folders[0].labels.items() if a not in frauds[5:]}

    with pytest.raises(InputError, match=r"only \d fraud wallets.*at least 20"):
        quick_bundle([replace(folders[0], labels=labels)])


def test_the_command_makes_the_same_bundle_whatever_the_holdouts_labels_are(
    txhound, trained, labelled_root, tmp_path
):
    out, flipped = tmp_path / "bundle", shutil.copytree(labelled_root, tmp_path / "flipped")
    for path in flipped.glob("*/labels.csv"):
        rows = [
            f"0x{a.hex()},{'fraud' if is_fraud != (part_of(a) == HOLDOUT) else 'benign'}"
            for a, is_fraud in read_labels(path).items()
        ]
        path.write_text("\n".join(["address,label", *rows]))
    quick = [f"--{name.replace('_', '-')}={value}" for name, value in asdict(QUICK).items()]

    code, _, err = txhound("train", flipped / "second", flipped / "first", "--out", out, *quick)

    assert code == 0
    made, shipped = load_bundle(out).manifest, load_bundle()
    wanted = with_code_model_of(shipped, with_token_model_of(shipped, trained)).manifest
    # The provenance counts the labels, and the version is a digest of that too.
    for name in ("sha256", "features", "models", "intercept", "threshold"):
        assert getattr(made, name) == getattr(wanted, name)
    version = made.version
    assert f"Wrote bundle {version}" in err
    alerts = txhound("scan", labelled_root / "first", "--model", out).out.splitlines()
    assert version in {json.loads(a)["finding_info"]["analytic"].get("version") for a in alerts}
    assert "already exists" in txhound("train", labelled_root, "--out", out).err


def test_evaluate_prints_every_view_beside_the_date_baseline(
    txhound, trained, labelled_root, tmp_path
):
    save_bundle(trained, tmp_path / "bundle")

    code, out, _ = txhound("evaluate", labelled_root, "--model", tmp_path / "bundle")
    as_json = txhound("evaluate", labelled_root / "first", "--model", tmp_path / "bundle", "--json")

    assert code == 0
    for heading in ("## first", "## second", "pooled", "Across folders", "After 5 transactions"):
        assert heading in out
    assert out.count("| date only") == 7
    assert out.count("| joined midway") == out.count("| columns masked") == 3
    estimate = json.loads(as_json.out)["folders"][0]["first_transactions"]["gcn"]["pr_auc"]
    assert estimate["low"] <= estimate["value"] <= estimate["high"]
