import numpy as np
import pytest
from rich.progress import Progress

from tests.chains import a_chain
from tests.training.conftest import QUICK
from txhound.chain.networks import ETHEREUM
from txhound.errors import InputError
from txhound.simulator.chain import simulate
from txhound.wallets.features import NEIGHBOURS_TOPIC, WALLET_FEATURES
from txhound_training.datasets.background import Background
from txhound_training.datasets.folders import FOLDS, HOLDOUT
from txhound_training.datasets.replay import replay_folders

NAMES = list(WALLET_FEATURES)
OF_NEIGHBOURS = np.array([it.topic == NEIGHBOURS_TOPIC for it in WALLET_FEATURES.values()])


@pytest.fixture(scope="module")
def blocks():
    return simulate(seed=3, users=300, frauds=0).records


@pytest.fixture(scope="module")
def background(blocks, folders):
    return Background.of([blocks], folders, ETHEREUM, NAMES, QUICK)


def test_it_holds_no_labelled_wallet_and_none_of_the_holdout(folders):
    first = folders[0]
    about = Background.of([first.records], folders, ETHEREUM, NAMES, QUICK).examples.about
    assert first.labels.keys().isdisjoint(about["address"].tolist())
    assert HOLDOUT not in about["part"]


def test_a_wallet_gets_other_neighbours_and_keeps_its_own_features(background, folders):
    own = replay_folders(folders[:1], ETHEREUM, FOLDS[:1], NAMES, Progress(disable=True))
    before = own.examples.inputs.features

    after = background.as_neighbours_of(own.examples, seed=0).inputs.features

    np.testing.assert_array_equal(after[:, ~OF_NEIGHBOURS], before[:, ~OF_NEIGHBOURS])
    np.testing.assert_array_equal(np.isnan(after), np.isnan(before))
    column = NAMES.index("payers_mean_sent")
    lent = after[~np.isnan(after[:, column]), column]
    assert len(lent) > 50
    assert np.isin(lent, background.examples.inputs.features[:, column]).all()


@pytest.mark.parametrize("allowed", [0, 3])
def test_the_threshold_keeps_medium_findings_within_the_budget(background, allowed):
    about = background.examples.about
    scores = np.random.default_rng(0).random(len(about))

    threshold = background.threshold(scores, (allowed + 0.5) * 1e6 / background.transactions)

    assert (
        len(set(about["address"][(scores >= threshold) & about["may_be_medium"]].tolist()))
        == allowed
    )


def test_blocks_in_which_nobody_could_alert_are_refused(folders):
    with pytest.raises(InputError, match="no wallet in the background"):
        Background.of([a_chain().pay("a", "b", 1).records()], folders, ETHEREUM, NAMES, QUICK)


@pytest.mark.training
def test_only_a_bundle_with_a_background_reads_neighbours_and_has_two_thresholds(
    blocks, folders, trained
):
    from txhound_training.wallets.train import train

    manifest = train(folders, ETHEREUM, QUICK, Progress(disable=True), print, [blocks]).manifest

    assert manifest.medium_threshold >= manifest.threshold
    assert trained.manifest.medium_threshold is None
    added = set(manifest.feature_names) - set(trained.manifest.feature_names)
    assert added == set(np.array(NAMES)[OF_NEIGHBOURS])
