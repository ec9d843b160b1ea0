"""On simulated wallets, which prove the method and say nothing of accuracy."""

from dataclasses import replace

import numpy as np
import pytest
from rich.progress import Progress

from tests.training.conftest import QUICK
from txhound.chain.networks import ETHEREUM
from txhound_training.datasets.folders import FOLDS, HOLDOUT, part_of
from txhound_training.evaluation.cross_validation import evaluate_folds, report, reshuffle_folds
from txhound_training.evaluation.report import to_markdown
from txhound_training.wallets.train import TrainingSet

pytestmark = pytest.mark.training


@pytest.fixture(scope="module")
def training_set(folders):
    recipe = replace(QUICK, self_play_rounds=0, false_positive_budget=0)
    return TrainingSet.of(folders, ETHEREUM, recipe, Progress(disable=True), print)


def test_reshuffling_keeps_all_of_a_wallet_in_one_fold_and_leaves_out_the_holdout(training_set):
    self_play = replace(
        training_set.self_play, attacks=(training_set.self_play.clean.take(np.arange(500)),)
    )

    reshuffled = reshuffle_folds(self_play, salt=1)

    about = np.concatenate(
        [reshuffled.training_examples()[0].about, reshuffled.population.histories.about]
    )
    assert len(np.unique(about[["address", "part"]])) == len(np.unique(about["address"]))
    assert set(about["part"]) == set(FOLDS)
    assert HOLDOUT not in {part_of(address) for address in about["address"].tolist()}
    assert 0.6 < np.mean(reshuffled.clean.about["part"] != self_play.clean.about["part"]) < 0.9


def test_a_fold_has_no_say_in_the_threshold_that_it_is_judged_by(training_set):
    about = training_set.self_play.clean.about
    logits = np.where(about["label"] == 1, 3.0, -3.0)
    could_alert = ~about["is_last"] & (about["received"] >= QUICK.least_received)
    logits[np.argmax(could_alert & (about["label"] == 0))] = 4

    figures = evaluate_folds(training_set, np.tile(logits[:, None], 3))

    whole = figures[0]["whole"]
    assert whole.roc_auc.value == pytest.approx(1, abs=0.02)
    # Its own fold flags the one high benign wallet. In the others it has shut out every fraud.
    assert 0 < whole.benign_flagged.value < 0.02
    assert 0 < whole.fraud_flagged.value < 0.5
    text = to_markdown(report(["first", "second"], [figures, figures]))
    assert [text.count(row) for row in ("joined midway", "columns masked", "repeat 2")] == [2] * 3
