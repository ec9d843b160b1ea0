import numpy as np
import pytest

from txhound_training.retraining import token_gate as gate


def scores_of(fraud, benign, threshold=0.8, unlabelled=(0.1,), first_day=None):
    scores = np.array([*fraud, *benign])
    is_fraud, early = np.arange(len(scores)) < len(fraud), np.array(first_day or scores)
    return gate.TokenShowing(threshold, is_fraud, scores, scores, np.array(unlabelled), early)


CURRENT = scores_of([0.9, 0.6, 0.3], [0.5, 0.2, 0.1])
BETTER = [0.9, 0.8, 0.6], [0.5, 0.2, 0.1]


def failed(current, candidate):
    return [reason.split(" is ")[0] for reason in gate.shortfalls(gate.compare(current, candidate))]


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (scores_of(*BETTER), []),
        (CURRENT, [gate.ROC_AUC]),
        (scores_of(*BETTER, first_day=[0.5] * 6), [gate.FIRST_DAY]),
        (scores_of(*BETTER, threshold=1), [gate.CAUGHT]),
        (scores_of(*BETTER, unlabelled=[1.0]), [gate.UNLABELLED, gate.CAUGHT]),
    ],
)
def test_a_candidate_must_rank_better_and_be_no_worse_in_alerts(candidate, expected):
    assert failed(CURRENT, candidate) == expected


def test_the_threshold_rises_until_no_more_doubtful_tokens_are_flagged():
    figures = gate.compare(CURRENT, scores_of(*BETTER, threshold=0.4, unlabelled=[0.7]))

    assert figures[gate.THRESHOLD] == pytest.approx((0.8, 0.7))
    assert (figures[gate.BENIGN], figures[gate.UNLABELLED]) == ((0, 0), (0, 0))
    assert figures[gate.CAUGHT] == (1, 2)


def test_first_days_decide_between_perfect_models():
    perfect = scores_of(*BETTER)

    assert failed(perfect, perfect) == [gate.ROC_AUC]
    assert failed(scores_of(*BETTER, first_day=[0.5] * 6), perfect) == []


def test_no_model_is_beaten_only_by_one_that_is_clearly_better_than_chance():
    fraud, benign = [0.9, 0.6, 0.3], [0.85, 0.4, 0.1]
    many = scores_of(fraud * 30, benign * 30)

    assert failed(None, scores_of(fraud, benign)) == [gate.LOWER_BOUND]
    assert failed(None, many) == []
    assert gate.compare(None, many)[gate.THRESHOLD] == (1, 0.8)
    assert gate.compare(None, many)[gate.BENIGN] == (0, 30)
