from dataclasses import replace

import numpy as np
import pytest

from tests.training.research.gcn_ppo.conftest import QUICK, compared
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound_training.datasets.folders import HOLDOUT, part_of
from txhound_training.research.gcn_ppo.compare import Comparison
from txhound_training.research.gcn_ppo.pipelines import PaperPipeline
from txhound_training.research.gcn_ppo.report import comparison_report

pytestmark = pytest.mark.training
LEARNT = [p for p in PaperPipeline if p not in (PaperPipeline.DATE_ONLY, PaperPipeline.FLAG_ALL)]


def test_fraud_is_the_positive_class_and_only_the_holdout_is_tested(two_seeds, folders):
    result, _ = two_seeds
    tested = [y for address, y in folders[0].labels.items() if part_of(address) == HOLDOUT]
    share = np.mean(tested)

    assert (result.fraud_wallets, result.benign_wallets) == (sum(tested), tested.count(False))
    assert result.pipelines[PaperPipeline.XGBOOST]["roc_auc"].mean > 0.8
    flag_all = result.pipelines[PaperPipeline.FLAG_ALL]
    assert flag_all["accuracy"].mean == pytest.approx(share)
    assert flag_all["mean_reward"].mean == pytest.approx(share - 0.5 * (1 - share))


def test_the_calibrated_classifier_ranks_as_its_trees_do_and_flags_more(two_seeds):
    trees, cut = (
        two_seeds[0].pipelines[p] for p in (PaperPipeline.XGBOOST, PaperPipeline.CALIBRATED)
    )

    assert cut["roc_auc"].by_seed == pytest.approx(trees["roc_auc"].by_seed)
    assert cut["benign_recall"].mean < trees["benign_recall"].mean


def test_one_seed_gives_one_result_whatever_the_test_labels_are(two_seeds, folders):
    flipped = {a: y != (part_of(a) == HOLDOUT) for a, y in folders[0].labels.items()}
    other, same = two_seeds[1].runs

    _, plot_data = compared(replace(folders[0], labels=flipped), [1])

    (again,) = plot_data.runs
    assert np.array_equal(plot_data.is_fraud, ~two_seeds[1].is_fraud)
    assert all(np.array_equal(again.scores[p], same.scores[p]) for p in PaperPipeline)
    assert (again.rewards, again.gan_coverage) == (same.rewards, same.gan_coverage)
    assert not any(np.array_equal(other.scores[p], same.scores[p]) for p in LEARNT)
    assert again.embeddings.shape == (len(plot_data.is_fraud), 32)


def test_too_few_frauds_are_refused(folders):
    frauds = [address for address, is_fraud in folders[0].labels.items() if is_fraud]
    labels = {a: y for a, y in folders[0].labels.items() if a not in frauds[5:]}

    with pytest.raises(InputError, match=r"first has \d fraud wallets.*at least 10"):
        compared(replace(folders[0], labels=labels), [0])


def test_a_folder_with_next_to_no_history_is_compared_at_chance_and_drawn(folders):
    folder = replace(folders[0], records=ChainBatch(folders[0].records.transactions[:1]))

    result, plot_data = compared(folder, [0])

    assert result.pipelines[PaperPipeline.XGBOOST]["roc_auc"].mean == 0.5
    (section,) = comparison_report(Comparison(QUICK, [0], [result]), [plot_data]).sections
    assert len(section.pictures) == 5
