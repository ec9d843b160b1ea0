import numpy as np
import pytest

from txhound_training.retraining import gate


def scores_of(fraud, benign, threshold=0.8, unlabelled=(0.1,), first_day=None):
    scores = np.array([*fraud, *benign])
    is_fraud, early = np.arange(len(scores)) < len(fraud), np.array(first_day or scores)
    return gate.TokenHoldoutScores(threshold, is_fraud, scores, scores, np.array(unlabelled), early)


CURRENT = scores_of([0.9, 0.6, 0.3], [0.5, 0.2, 0.1])
BETTER = [0.9, 0.8, 0.6], [0.5, 0.2, 0.1]


def failed(current, candidate):
    return [
        reason.split(" is ")[0]
        for reason in gate.token_shortfalls(gate.compare_tokens(current, candidate))
    ]


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (scores_of(*BETTER), []),
        (CURRENT, [gate.TOKEN_ROC_AUC]),
        (scores_of(*BETTER, first_day=[0.5] * 6), [gate.TOKEN_FIRST_DAY]),
        (scores_of(*BETTER, threshold=1), [gate.TOKEN_CAUGHT]),
        (scores_of(*BETTER, unlabelled=[1.0]), [gate.TOKEN_UNLABELLED, gate.TOKEN_CAUGHT]),
    ],
)
def test_a_candidate_must_rank_better_and_be_no_worse_in_alerts(candidate, expected):
    assert failed(CURRENT, candidate) == expected


def test_the_threshold_rises_until_no_more_doubtful_tokens_are_flagged():
    figures = gate.compare_tokens(CURRENT, scores_of(*BETTER, threshold=0.4, unlabelled=[0.7]))

    assert figures[gate.TOKEN_THRESHOLD] == pytest.approx((0.8, 0.7))
    assert (figures[gate.TOKEN_BENIGN], figures[gate.TOKEN_UNLABELLED]) == ((0, 0), (0, 0))
    assert figures[gate.TOKEN_CAUGHT] == (1, 2)


def test_first_days_decide_between_perfect_models():
    perfect = scores_of(*BETTER)

    assert failed(perfect, perfect) == [gate.TOKEN_ROC_AUC]
    assert failed(scores_of(*BETTER, first_day=[0.5] * 6), perfect) == []


def test_no_model_is_beaten_only_by_one_that_is_clearly_better_than_chance():
    fraud, benign = [0.9, 0.6, 0.3], [0.85, 0.4, 0.1]
    many = scores_of(fraud * 30, benign * 30)

    assert failed(None, scores_of(fraud, benign)) == [gate.TOKEN_LOWER_BOUND]
    assert failed(None, many) == []
    assert gate.compare_tokens(None, many)[gate.TOKEN_THRESHOLD] == (1, 0.8)
    assert gate.compare_tokens(None, many)[gate.TOKEN_BENIGN] == (0, 30)
