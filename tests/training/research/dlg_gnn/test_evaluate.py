"""The token models and `evaluate`, on simulated tokens."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from pygod.nn import DOMINANTBase
from sklearn.metrics import roc_auc_score

from tests.training.research.dlg_gnn.tokens import (
    dataset_of,
    simulate,
    write_download,
    write_folder,
)
from txhound_training.datasets.folders import HOLDOUT
from txhound_training.research.dlg_gnn import models, study
from txhound_training.research.dlg_gnn.models import DOMINANT, ROWS, TREES, Ablation, Baselines
from txhound_training.research.dlg_gnn.options import StudyOptions
from txhound_training.research.dlg_gnn.study import ModelMetrics
from txhound_training.research.dlg_gnn.trials import Horizon, fold_trials

TOKENS = simulate()


@pytest.fixture(autouse=True)
def _quick_baselines(monkeypatch):
    monkeypatch.setattr(models, "_DOMINANT_STEPS", 1)
    monkeypatch.setattr(models, "_TREE_ROUNDS", 5)


class Oracle:
    """Stands for the trees, and has a second, perverse row on the holdout."""

    def __init__(self, dataset, options):
        self.labels = dataset.labels

    def scores(self, trial):
        truth = np.array([self.labels[token] for token in trial.testing], float)
        return {TREES: truth} | ({"bundle": 1 - truth} if trial.part == HOLDOUT else {})


@pytest.fixture
def _oracle(monkeypatch):
    monkeypatch.setattr(study, "MODELS", (Oracle,))


@pytest.mark.training
def test_models_learn_a_planted_difference_and_never_see_test_labels():
    def scores_of(dataset):
        trial, options = fold_trials(dataset, Horizon.WHOLE)[0], StudyOptions(steps=25)
        return Baselines(dataset, options).scores(trial) | Ablation(dataset, options).scores(trial)

    dataset = dataset_of(TOKENS)
    tested = fold_trials(dataset, Horizon.WHOLE)[0].testing
    scores = scores_of(dataset)
    for row in (TREES, *ROWS.values()):
        assert roc_auc_score([dataset.labels[token] for token in tested], scores[row]) == 1, row
    flipped = [replace(t, is_fraud=t.is_fraud ^ (t.address in tested)) for t in TOKENS]
    np.testing.assert_equal(scores_of(dataset_of(flipped)), scores)


def test_dominant_by_rows_equals_pygod_on_the_whole_matrix():
    torch.manual_seed(0)
    model, nodes = DOMINANTBase(3), torch.randn(5, 3)
    links = torch.tensor([[0, 1, 4, 2], [1, 0, 3, 3]])
    adjacency = torch.zeros(5, 5).index_put((links[1], links[0]), torch.tensor(1.0))
    attributes, structure = model(nodes, links)
    rows = torch.tensor([3, 1])
    torch.testing.assert_close(
        models._errors(model, nodes, links, rows, known=5),
        model.loss_func(nodes, attributes, adjacency, structure)[rows],
    )


def test_best_f1_is_over_all_thresholds():
    is_fraud = np.array([False, True, True, False, True, False, False])
    assert ModelMetrics.of(is_fraud, -np.arange(7.0), seed=0).best_f1 == pytest.approx(0.75)


@pytest.mark.training
def test_one_command_gives_the_papers_table_for_a_download(txhound, tmp_path):
    root, page = write_download(tmp_path / "gog", polygon=TOKENS), tmp_path / "page.html"
    code, out, _ = txhound("evaluate", root, "--steps", 10, "--loss", "focal", "--report", page)
    assert code == 0
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in out.splitlines()]
    assert ["Polygon, published", "0.744", "0.884", "0.921", "0.905"] in cells
    names = [DOMINANT, TREES, *ROWS.values()]
    rows = [row for row in cells if row and row[0] in names]
    assert [row[0] for row in rows] == 4 * names
    assert ["Polygon, this run", *(rows[n][1][:5] for n in (0, 2, 3, 4))] in cells
    assert page.read_text().count("<img") == 4


@pytest.mark.usefixtures("_oracle")
def test_a_folder_of_tokens_is_recognised_and_a_holdout_row_gets_its_own_table(txhound, tmp_path):
    result = json.loads(txhound("evaluate", write_folder(tmp_path, TOKENS), "--json").out)
    outcomes = result["corpora"][0]["outcomes"]
    aucs = [{row: f["roc_auc"]["value"] for row, f in o["models"].items()} for o in outcomes]
    assert aucs == 2 * [{TREES: 1}, {TREES: 1, "bundle": 0}, {TREES: 1}]
    assert (outcomes[0]["fraud_tokens"], outcomes[0]["benign_tokens"]) == (15, 15)
    assert result["peak_ram_bytes"] > 10**8


@pytest.mark.usefixtures("_oracle")
def test_losers_and_splits_of_one_class_are_reported_as_such(txhound, tmp_path, simulated_folder):
    fraud_last = [replace(token, is_fraud=n >= 15) for n, token in enumerate(TOKENS)]
    folders = write_folder(tmp_path, fraud_last), simulated_folder
    code, out, _ = txhound("evaluate", *folders, "--contracts", "--device", "cpu")
    assert code == 0
    assert "Losing to XGBoost (ROC-AUC): bundle." in out
    assert "9 fraud, 0 benign. No figures" in out
    assert "not measured" in out


def test_temporary_files_go_where_the_setting_says(txhound, tmp_path, monkeypatch):
    monkeypatch.setenv("TXHOUND_TEMP_DIR", str(tmp_path / "absent"))
    code, _, err = txhound("evaluate", write_download(tmp_path, polygon=TOKENS))
    assert (code, "absent: cannot hold the temporary files" in err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tokens"], "has 3 fraud and 2 benign tokens"),
        (["tokens", "--attack"], "need folders of wallets"),
        (["gog", "tokens"], "evaluated by itself"),
        (["."], "beside other labelled folders"),
        (["wallets", "--contracts"], "none of the folders has labels of token contracts"),
        (["wallets", "--steps", 10], "add --contracts"),
    ],
)
def test_bad_usage_is_explained(
    txhound, tmp_path, monkeypatch, simulated_folder, arguments, message
):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "tokens", TOKENS[:5])
    write_download(tmp_path / "gog", polygon=TOKENS[:5])
    (tmp_path / "wallets").symlink_to(simulated_folder)
    code, _, err = txhound("evaluate", *arguments)
    assert (code, message in err) == (2, True), err
