import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tests.benchmarks.contract_memory import peak_megabytes
from tests.training.tokens.toys import a_graph, neighbourhoods, whole
from txhound_training.tokens.network import FitPlan, Loss, Variant, fit

CONTRACTS = 600
SEEN, UNSEEN = slice(400), slice(400, None)
QUICK = FitPlan(
    hidden=16, layers=1, steps=80, contracts_per_step=32, learning_rate=0.03, stale_steps=20
)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def wired(random, is_marked):
    """Four wallets, two of each kind. Only who pays whom tells: across kinds, or within them."""
    graph = a_graph(random, 4, 4)
    graph.nodes[:] = 0
    graph.nodes[:2, 0] = 1
    graph.edge_index[:] = [[0, 1, 2, 3], [2, 3, 0, 1] if is_marked else [1, 0, 3, 2]]
    return graph


def a_world(random, summary_features=0):
    is_marked = random.random(CONTRACTS) < 0.3
    graphs = whole(random, [wired(random, marked) for marked in is_marked], summary_features)
    return graphs, neighbourhoods(random, CONTRACTS, places=2), is_marked


def unseen_logits(graphs, examples, is_fraud, weights=None, **changes):
    weights = np.ones(CONTRACTS) if weights is None else weights
    plan = replace(QUICK, **changes)
    model = fit(graphs, examples.take(SEEN), is_fraud[SEEN], weights[SEEN], plan)
    return model.logits(graphs, examples.take(UNSEEN))


def unseen_auc(graphs, examples, is_fraud, **changes):
    return roc_auc_score(is_fraud[UNSEEN], unseen_logits(graphs, examples, is_fraud, **changes))


@pytest.mark.parametrize("loss", Loss)
def test_level_1_learns_what_shows_only_in_the_wiring(random, loss):
    assert unseen_auc(*a_world(random), variant=Variant.L1, loss=loss) > 0.98


def test_only_level_2_learns_what_shows_only_in_related_contracts(random):
    graphs, examples, is_marked = a_world(random)
    for (graph,), marked in zip(graphs.graphs, is_marked, strict=True):
        graph.nodes[:, 1] = marked
    is_fraud = (is_marked[examples.related] & (examples.related >= 0)).any(axis=1)
    assert unseen_auc(graphs, examples, is_fraud, variant=Variant.L1) < 0.65
    for variant in (Variant.L1_L2, Variant.FULL):
        assert unseen_auc(graphs, examples, is_fraud, variant=variant) > 0.95


def test_a_summary_is_learned_whatever_its_unit(random):
    graphs, examples, _ = a_world(random, summary_features=3)
    is_fraud = graphs.summaries[:, 0] > 2
    graphs.summaries[:] = graphs.summaries * [0.01, 1e6, 0] + 50
    assert unseen_auc(graphs, examples, is_fraud, steps=40) > 0.95


def test_examples_count_by_their_weights(random):
    graphs, examples, is_marked = a_world(random)
    is_mislabelled = (random.random(CONTRACTS) < 0.7) & (np.arange(CONTRACTS) < SEEN.stop)
    weights = np.where(is_mislabelled, 0.01, 1)
    labels = is_marked ^ is_mislabelled
    assert unseen_auc(graphs, examples, labels, weights=weights, variant=Variant.L1) > 0.98


def test_one_seed_gives_one_result_and_every_term_of_the_loss_changes_it(random):
    world = a_world(random, summary_features=2)
    first = unseen_logits(*world, steps=5)
    assert np.array_equal(first, unseen_logits(*world, steps=5))
    for change in ({"seed": 1}, {"lambda1": 2}, {"lambda2": 2}, {"eta": 0.1}, {"stale_steps": 0}):
        assert not np.allclose(first, unseen_logits(*world, steps=5, **change)), change


def test_a_small_memory_budget_trains_the_same_model(random):
    world = a_world(random)
    assert replace(QUICK, memory_bytes=200_000).most_nodes < 40
    np.testing.assert_allclose(
        unseen_logits(*world, steps=5, memory_bytes=200_000),
        unseen_logits(*world, steps=5),
        atol=1e-3,
    )


def test_a_contract_many_times_the_budget_is_trained_on_and_scored_within_it():
    plan = FitPlan(steps=1, contracts_per_step=2, memory_bytes=8_000_000)
    training, scoring = peak_megabytes(np.array([[plan.most_nodes, 40 * plan.most_nodes]]), plan)
    assert 2 < scoring < training < 8


def test_contracts_with_no_transfers_and_no_links_can_be_fitted(random):
    graphs = whole(random, [a_graph(random, 1, 0) for _ in range(CONTRACTS)])
    is_fraud = np.array([parts[0].nodes[0, 0] > 1 for parts in graphs.graphs])
    examples = neighbourhoods(random, CONTRACTS, places=0)
    assert unseen_auc(graphs, examples, is_fraud, steps=40) > 0.95


@pytest.mark.parametrize(("loss", "gamma"), [(Loss.WEIGHTED_BCE, 0), (Loss.FOCAL, 2)])
def test_a_rare_class_weighs_as_much_as_the_common_one(loss, gamma):
    # Every answer is 0.75, on one fraud and three others.
    found = loss.of(torch.full([4], math.log(3)), torch.tensor([1.0, 0, 0, 0]), fraud_share=0.25)
    on_fraud, on_others = 0.25**gamma * math.log(4 / 3), 0.75**gamma * math.log(4)
    assert found.item() == pytest.approx((on_fraud + on_others) / 2)


@pytest.mark.parametrize(
    ("change", "message"), [({"hidden": 30}, "4 heads cannot share"), ({"layers": 0}, "positive")]
)
def test_an_impossible_plan_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        FitPlan(**change)
