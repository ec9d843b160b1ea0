import numpy as np
import pytest

from tests.chains import decoded
from tests.library.wallets.running import a_stage
from txhound.models.reasons import Forest
from txhound.models.runtime import open_sessions
from txhound.models.scorers import WalletScorer, run_model
from txhound.settings import Device
from txhound.wallets.layout import WALLET
from txhound.wallets.tensors import ModelInputs


@pytest.fixture(scope="module")
def wallets(simulation):
    return a_stage(max_addresses=10_000).process(decoded(simulation.records))


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2, 3, 7, 50, 129, 1000])
def test_a_score_is_the_same_to_the_last_bit_in_any_batch(bundle, wallets, size):
    scorer = WalletScorer(bundle)

    together = scorer.score(wallets).combined

    for start in range(0, 30 * 11, 11):
        rows = slice(start, start + size)
        assert np.array_equal(scorer.score(wallets[rows]).combined, together[rows])


def test_an_address_with_no_history_gets_even_odds_from_every_model(bundle):
    scores = WalletScorer(bundle).score(np.zeros(1, WALLET))

    assert {p[0] for p in (scores.combined, *scores.by_model.values())} == {0.5}


def test_attributions_add_up_to_the_trees_logit(bundle, wallets):
    forest = Forest.from_bytes(bundle.files["attributions.npz"])
    inputs = ModelInputs.of(wallets[:600], bundle.manifest.feature_names)
    (trees,) = open_sessions([bundle.files["xgboost.onnx"]], Device.CPU).sessions

    explained = (
        forest.attributions(inputs.features).sum(axis=1) + forest.expected[forest.roots].sum()
    )

    assert explained == pytest.approx(run_model(trees, inputs), abs=1e-4)
