import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.chains import DAY
from txhound.analysis.calibration.calibrator import PeakScores, ReplayCoverage, choose_thresholds
from txhound.models.drift import ModelKind

WALLET, CONTRACT = ModelKind.WALLET, ModelKind.CONTRACT
FLOORS = dict.fromkeys(ModelKind, 0.5)
SCORES = st.sampled_from([0, 0.3, 0.5, 0.6, 0.7, 0.9, 0.99])


def peaks_of(*overall):
    return PeakScores(np.zeros(len(overall)), np.array(overall))


@given(st.lists(st.tuples(SCORES, SCORES), min_size=1), st.integers(0, 5))
def test_no_higher_threshold_passes_the_budget_and_the_next_lower_one_does(pairs, most):
    def findings(threshold):
        return sum(early < threshold <= max(early, late) for early, late in pairs)

    peaks = PeakScores(np.array(pairs)[:, 0], np.array(pairs).max(axis=1))

    threshold = peaks.threshold_for(most, floor=0.5)

    levels = [0.5, *np.ravel(pairs)]
    assert peaks.findings(threshold) == findings(threshold) <= most
    assert all(findings(level) <= most for level in levels if level >= threshold)
    assert threshold == 0.5 or findings(max(x for x in levels if x < threshold)) > most


def test_a_tie_is_left_out_whole_and_the_threshold_lies_between_scores():
    assert peaks_of(0.9, 0.8, 0.8, 0.8).threshold_for(3, floor=0.5) == (0.8 + 0.9) / 2


def test_a_tie_at_a_score_of_one_cannot_be_split():
    peaks = peaks_of(1, 1, 1, 0.9)
    assert peaks.findings(peaks.threshold_for(2, floor=0.5)) == 3


def test_each_kind_gets_its_share_and_what_the_other_leaves():
    many, few = peaks_of(*np.linspace(0.6, 0.99, 50)), peaks_of(0.9, 0.1)

    def spent(**peaks):
        peaks = {ModelKind(kind): own for kind, own in peaks.items()}
        return [
            peaks[kind].findings(t)
            for kind, t in choose_thresholds(20, 0.25, peaks, FLOORS).items()
        ]

    assert spent(wallet=many, contract=many) == [15, 5]
    assert spent(wallet=many, contract=few) == [19, 1]
    assert spent(wallet=few, contract=many) == [1, 19]
    assert spent(wallet=many) == spent(contract=many) == [20]


def test_missing_blocks_are_a_gap_but_a_chain_that_stood_still_is_not():
    steps = np.arange(1000)
    times = 12 * steps + DAY * (steps >= 500)

    cut, halted = ReplayCoverage(steps + 7200 * (steps >= 500), times), ReplayCoverage(steps, times)

    assert (cut.gaps, cut.seconds, cut.share_of_blocks) == (1, 998 * 12, 1)
    assert cut.block_at(500 * 12) == 7200 + 501
    assert (halted.gaps, halted.seconds) == (0, 999 * 12 + DAY)
