"""`evaluate` and its page, on simulated folders."""

import json
import re
import shutil

import numpy as np
import pytest

from tests.training.research.gcn_ppo.conftest import QUICK
from txhound_training.research.gcn_ppo import graph
from txhound_training.research.gcn_ppo.pipelines import PaperPipeline

pytestmark = pytest.mark.training


@pytest.fixture(autouse=True)
def _quick_paper(monkeypatch):
    monkeypatch.setattr("txhound_services.cli.evaluate.PAPER", QUICK)
    monkeypatch.setattr(graph, "MAX_NODES", 100)


def test_the_paper_preset_prints_its_table_and_writes_a_page_that_needs_nothing_else(
    txhound, labelled_root, tmp_path, browser
):
    folder, report = tmp_path / "<img src=x>", tmp_path / "report.html"
    shutil.copytree(labelled_root / "first", folder)

    code, out, _ = txhound(
        "evaluate", folder, "--preset", "paper", "--seeds", 1, "--report", report
    )

    assert code == 0
    page, complaints = browser.new_page(offline=True), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda sent: sent.url == report.as_uri() or complaints.append(sent.url))
    page.goto(report.as_uri())
    assert complaints == []
    assert page.locator("h2").inner_text().startswith("<img src=x>: ")
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 5
    shown = page.locator("table").first.locator("td").all_inner_texts()
    printed = [cell.strip() for line in out.splitlines() for cell in line.split("|")[1:-1]]
    assert shown[::6] == list(PaperPipeline)
    assert shown == printed[12 : 12 + len(shown)]
    assert "give the crawl away" in page.locator(".caveat").last.inner_text()
    assert not re.search("0x[0-9a-f]{40}", report.read_text())


def test_json_holds_every_seeds_figure(txhound, labelled_root):
    arguments = ["--preset", "paper", "--seed", 7, "--seeds", 2, "--json"]

    comparison = json.loads(txhound("evaluate", labelled_root / "first", *arguments).out)

    assert (comparison["seeds"], comparison["preset"]["epochs"]) == ([7, 8], QUICK.epochs)
    spread = comparison["folders"][0]["pipelines"]["Hybrid"]["roc_auc"]
    first, second = spread["by_seed"]
    assert spread["mean"] == pytest.approx((first + second) / 2)
    assert spread["deviation"] == pytest.approx(abs(first - second) / 2**0.5)


def test_a_bundles_page_has_its_tables_and_the_curves_of_its_scores(
    txhound, labelled_root, tmp_path
):
    report = tmp_path / "report.html"

    code, out, _ = txhound("evaluate", labelled_root / "first", "--report", report, "--json")

    assert code == 0
    (folder,) = json.loads(out)["folders"]
    assert folder["curves"].keys() == folder["whole_history"].keys()
    for model, curves in folder["curves"].items():
        area = np.trapezoid(curves["true_positive_rate"], curves["false_positive_rate"])
        assert area == pytest.approx(folder["whole_history"][model]["roc_auc"]["value"])
        assert f"<td>{model}</td><td>{area:.3f} [" in report.read_text()
    assert report.read_text().count("data:image/png") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seeds", 2], "--seeds goes with --preset"),
        (["--preset", "paper", "--all-wallets"], "trains its own models"),
        (["--preset", "paper", "--model", "."], "trains its own models"),
        (["--report", "missing/report.html"], "cannot be written"),
        (["--report", "labels.csv"], "already an input"),
    ],
)
def test_bad_usage_is_refused(txhound, labelled_root, monkeypatch, arguments, message):
    monkeypatch.chdir(labelled_root / "first")

    code, out, err = txhound("evaluate", ".", *arguments)

    assert (code, out) == (2, "")
    assert message in err
