"""On simulated wallets, which prove the method and say nothing of accuracy."""

from dataclasses import replace

import numpy as np
import pytest
from rich.progress import Progress
from sklearn.metrics import roc_auc_score

from tests.training.conftest import QUICK
from txhound.chain.networks import ETHEREUM
from txhound.simulator.chain import simulate
from txhound_training.datasets.examples import Examples
from txhound_training.evaluation.ablation import own_feature_rows, report, served_rows
from txhound_training.evaluation.graph_variants import Variant, VariantNetwork
from txhound_training.wallets.train import TrainingSet

pytestmark = pytest.mark.training


@pytest.fixture(scope="module")
def training_set(folders):
    recipe = replace(QUICK, self_play_rounds=0, detector_steps=1, gcn_steps=20)
    blocks = [simulate(seed=3, users=300, frauds=0).records]
    return TrainingSet.of(folders[:1], ETHEREUM, recipe, Progress(disable=True), print, blocks)


@pytest.mark.parametrize(("switch", "column"), [("direction", "edge_inflow"), ("time", "edge_age")])
def test_only_the_variant_with_a_switch_learns_a_label_that_is_on_its_edges(
    training_set, switch, column
):
    clean, names = training_set.self_play.clean, training_set.self_play.population.feature_names
    examples = clean.take(np.flatnonzero(clean.inputs.neighbour_weight.sum(axis=1) > 0.5)[:2000])
    about = examples.about.copy()
    about["label"] = np.random.default_rng(0).integers(2, size=len(about))
    about[column] = about["label"][:, None] * (1 if switch == "direction" else 15)
    seen, tested = (
        Examples(examples.inputs, about).take(np.arange(n, len(about), 2)) for n in (0, 1)
    )

    def auc(variant):
        network = VariantNetwork.fit(
            seen, np.ones(len(seen)), seen, names, variant, steps=60, seed=0
        )
        return roc_auc_score(tested.is_fraud, network.logits(tested))

    assert auc(Variant(**{switch: True})) > 0.9
    assert auc(Variant()) < 0.6


def test_every_row_is_reported_in_both_views(training_set):
    rows = dict([*served_rows(training_set), *own_feature_rows(training_set)])

    whole, busy = (it.blocks[0].rows for it in report(["first"], training_set, rows).sections)

    assert len(whole) == len(busy) == len({logits.tobytes() for logits in rows.values()}) == 13
    assert float(dict(whole)["All three"]) > 0.9
    assert (
        len(training_set.busy_rows)
        == training_set.self_play.clean.is_labelled[training_set.rows["whole"]].sum()
    )
