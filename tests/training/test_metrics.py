import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics

from tests.chains import DAY, a_chain, address
from tests.training.examples import examples_about
from txhound.analysis.estimates import proportion
from txhound.models.scorers import sigmoid
from txhound_training.datasets.folders import LabelledFolder
from txhound_training.evaluation.bias import date_scores
from txhound_training.metrics import Logistic, alert_threshold, measure
from txhound_training.recipe import Recipe


@given(st.integers(0, 1000), st.integers(2, 600), st.sampled_from([1, 3]))
def test_metrics_equal_scikit_learns_with_and_without_ties(seed, size, places):
    rng = np.random.default_rng(seed)
    is_fraud = rng.random(size) < 0.3
    assume(0 < is_fraud.sum() < size)
    scores = sigmoid(rng.normal(size=size) + 2 * is_fraud - 1).round(places)

    ours = {name: e.value for name, e in measure(is_fraud, scores, seed, resamples=2).items()}

    false_rates, recalls, _ = metrics.roc_curve(is_fraud, scores, drop_intermediate=False)
    per_class = metrics.precision_recall_fscore_support(is_fraud, scores > 0.5, zero_division=0)
    expected = {
        "roc_auc": metrics.roc_auc_score(is_fraud, scores),
        "pr_auc": metrics.average_precision_score(is_fraud, scores),
        "recall_at_1pct_fpr": recalls[false_rates <= 0.01].max(),
        "accuracy": metrics.accuracy_score(is_fraud, scores > 0.5),
    }
    for name, (benign, fraud) in zip(["precision", "recall", "f1"], per_class[:3], strict=True):
        expected |= {f"benign_{name}": benign, f"fraud_{name}": fraud}
    assert ours == pytest.approx(expected)


def test_an_interval_is_as_wide_as_sampling_theory_says():
    is_fraud = np.arange(2000) < 1000
    scores = np.where(np.arange(2000) < 800, 0.9, 0.1)

    recall = measure(is_fraud, scores, seed=0)["fraud_recall"]

    assert recall.high - recall.low == pytest.approx(2 * 1.96 * (0.8 * 0.2 / 1000) ** 0.5, rel=0.15)
    assert proportion(0, 100).high == pytest.approx(0.037, abs=1e-3)
    assert measure(is_fraud[:5], scores[:5], seed=0) == {}


def test_calibration_recovers_true_odds_and_gives_a_contrary_model_no_say():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(40_000, 2))
    is_fraud = rng.random(40_000) < sigmoid(2 * logits[:, 0] - 0.1 * logits[:, 1] - 1)

    fitted = Logistic.fit(logits, is_fraud, np.ones(40_000))

    assert [*fitted.slopes, fitted.intercept] == pytest.approx([2, 0, -1], abs=0.06)


def test_the_threshold_holds_the_worst_folder_to_the_budget_at_any_milestone():
    def moment(wallet, folder, received=9, is_last=False):
        return address(wallet), folder, 1, 0, 5, received, is_last

    moments = [(moment(n, folder), 0.6) for folder in (0, 1) for n in range(100)]
    moments += [(moment(n, 1), score) for n, score in [(0, 0.99), (0, 0.98), (1, 0.9), (2, 0.8)]]
    moments += [(moment(3, 1, received=1), 0.97), (moment(4, 1, is_last=True), 0.97)]
    examples = examples_about([about for about, _ in moments])
    peaks = examples.peaks(
        np.array([score for _, score in moments]), Recipe(least_received=2, least_payment=0)
    )

    threshold = alert_threshold(examples, peaks, [0, 0], budget=0.02)

    assert 0.8 < threshold < 0.80001


@pytest.mark.parametrize(
    ("is_fraud", "auc"), [(lambda n: n > 200, 1), (lambda n: address(n)[0] % 2, 0.5)]
)
def test_the_date_baseline_exposes_a_crawl_by_period_and_no_other(is_fraud, auc):
    chain = a_chain()
    for number in range(400):
        chain.later(DAY).pay("exchange", number, 1)
    labels = {address(number): bool(is_fraud(number)) for number in range(400)}

    scores = date_scores(LabelledFolder("crawl", chain.records(), labels), with_last_date=True)

    measured = metrics.roc_auc_score(list(labels.values()), [scores[a] for a in labels])
    assert measured == pytest.approx(auc, abs=0.1)
