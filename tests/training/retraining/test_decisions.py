"""When the trainer retrains, and what it makes of a candidate."""

import numpy as np
import pytest

from tests.pipelines import changed
from tests.training.retraining.jobs import a_job
from txhound.chain.networks import ETHEREUM
from txhound.errors import InputError
from txhound.settings import Settings
from txhound_training.retraining import gate
from txhound_training.retraining.archive import Archive
from txhound_training.retraining.data import RetrainingData, shortage
from txhound_training.retraining.job import RetrainingOutcome, recipe_with, within_budget_of
from txhound_training.retraining.schedule import Attempt, Drift, TrainerState, next_step

HOUR = 3_600_000
LABELS = {str(number): number % 2 == 0 for number in range(60)}


def step(hours, outcome=None, labels=LABELS, failures=0, psi=0, raw_offset=0, **settings):
    last = outcome and Attempt(0, "the schedule", "a", 0, 0, outcome, "why")
    state = TrainerState(
        since_ms=0, last=last, failures=failures, labels=LABELS, drift=Drift(psi=psi)
    )
    found = next_step(state, labels, raw_offset, hours * HOUR, Settings(**settings))
    return f"due: {found.reason}" if found.is_due else found.reason


def test_each_trigger_fires_at_its_limit_and_can_be_turned_off():
    revised = {**LABELS, "0": False, "new": True}
    del revised["1"]

    assert step(167).startswith("waiting for 100 new labels (has 0), or a PSI of 0.25, or 1970")
    assert step(168) == "due: the schedule"
    assert step(0, labels=revised, trainer_new_labels=3) == "due: 3 new labels"
    assert "(has 3)" in step(0, labels=revised, trainer_new_labels=4)
    assert step(0, psi=0.25).startswith("due: drift")
    off = {"trainer_schedule_hours": 0, "trainer_new_labels": 0, "trainer_drift_psi": 0}
    assert step(999, labels=revised, psi=9, **off) == "every trigger is off"


def test_with_too_few_labels_it_waits_unless_there_is_base_data():
    assert step(999, labels={"a": True}).startswith("too few labels: 1 fraud and 0 benign")
    assert step(999, labels={"a": True}, trainer_data="data") == "due: the schedule"


def test_a_rejection_is_not_tried_again_and_no_trigger_cuts_the_rest_short():
    assert step(0.9, RetrainingOutcome.REJECTED, psi=9).startswith("resting")
    assert step(100, RetrainingOutcome.REJECTED).startswith("waiting for")


@pytest.mark.parametrize(("failures", "hours"), [(1, 1), (2, 2), (4, 8), (50, 32)])
def test_failures_are_tried_again_ever_more_rarely(failures, hours):
    assert step(hours - 0.01, RetrainingOutcome.FAILED, failures=failures).startswith("resting")
    assert (
        step(hours, RetrainingOutcome.FAILED, failures=failures) == "due: the last attempt failed"
    )


def test_a_shortage_is_tried_again_only_with_more_data():
    assert step(2, RetrainingOutcome.WAITING) == "why"
    assert step(2, RetrainingOutcome.WAITING, raw_offset=1) == "due: more data"


def test_psi_tells_a_shift_from_noise():
    rng, drift, found = np.random.default_rng(0), Drift(), []

    for mean in (-3, -3, -1):
        for _ in range(2):
            drift.add(1 / (1 + np.exp(-rng.normal(mean, 2, 2500))), window_scores=5000)
        found.append(drift.psi)

    assert found[0] == 0 < found[1] < 0.02 < 0.5 < found[2]


def scores_of(threshold, fraud, benign, unlabelled=(0.1,)):
    scores = np.array([*fraud, *benign])
    is_fraud = np.arange(len(scores)) < len(fraud)
    return gate.HoldoutScores(threshold, is_fraud, scores, scores, np.array(unlabelled))


CURRENT = scores_of(0.8, [0.9, 0.6, 0.3], [0.5, 0.2, 0.1])


def test_a_better_candidate_passes_only_if_it_also_wins_under_attack():
    figures = gate.compare(CURRENT, scores_of(0.7, [0.9, 0.8, 0.6], [0.5, 0.2, 0.1]), 0.005)

    assert gate.shortfalls(figures | {gate.ATTACKED: (0.3, 0.4)}) == []
    assert gate.shortfalls(figures | {gate.ATTACKED: (0.3, 0.3)}) == [
        "recall under attack is 0.3, against 0.3"
    ]


def test_the_same_bundle_again_does_not_pass():
    assert "ROC-AUC" in gate.shortfalls(gate.compare(CURRENT, CURRENT, 0.005))[0]
    assert gate.shortfalls({gate.ROC_AUC: (1, 1), gate.ATTACKED: (1, 1)}) != []


def test_a_threshold_that_the_operator_raised_holds_the_candidate_back_too():
    candidate = scores_of(0.6, [0.99, 0.98, 0.9], [0.5, 0.2, 0.1], unlabelled=[0.95, 0.7, 0.1])

    found = [
        gate.compare(scores_of(edited, [0.9], [0.1], [0.85, 0.75, 0.1]), candidate, budget=1)
        for edited in (0.7, 0.8, 0.9)
    ]

    assert [f[gate.THRESHOLD][1] for f in found] == pytest.approx([0.6, 0.7, 0.95])
    assert [f[gate.UNLABELLED] for f in found] == [(2, 2), (1, 1), (0, 0)]


def test_a_candidate_that_ranks_well_but_cannot_keep_the_budget_does_not_pass():
    def shortfalls(unlabelled):
        candidate = scores_of(0.7, [0.9, 0.8, 0.6], [0.5, 0.2, 0.1], [unlabelled])
        return gate.shortfalls(gate.compare(CURRENT, candidate, 0.005))

    assert shortfalls(0.95) == ["fraud flagged is 0, against 1"]
    assert "unlabelled flagged is 1, against 0" in shortfalls(1.0)


def test_a_bundle_that_flags_everybody_is_not_unbeatable():
    drifted = scores_of(0.05, [0.9, 0.6, 0.3], [0.5, 0.2, 0.1])

    figures = gate.compare(drifted, scores_of(0.7, [0.9, 0.8, 0.6], [0.5, 0.2, 0.1]), 0.005)

    assert (figures[gate.CAUGHT], figures[gate.BENIGN]) == ((3, 2), (3, 0))
    assert gate.shortfalls(figures) == []


def test_the_recipe_takes_overrides_but_its_budget_is_the_current_bundles(bundle):
    current = changed(bundle, least_received=7, provenance={"recipe": {"false_positive_budget": 0}})

    recipe = within_budget_of(current.manifest, recipe_with({"tree_rounds": 3}))

    assert (recipe.tree_rounds, recipe.false_positive_budget, recipe.least_received) == (3, 0, 7)
    for overrides in ({"leaves": 3}, {"least_received": 0}, {"tree_rounds": 0.5}, {"seed": -1}):
        with pytest.raises(InputError, match="trainer_recipe"):
            recipe_with(overrides)


def test_the_streams_labels_overrule_the_base_data_and_need_history_to_count(
    tmp_path, simulation, simulated_folder
):
    Archive(tmp_path / "archive", ETHEREUM).add(simulation.records)
    cleared = next(wallet for wallet, is_fraud in simulation.labels.items() if is_fraud)
    labels = {cleared: False, b"\x12" * 20: True}
    job = a_job(tmp_path, labels, base_data=[str(simulated_folder)])

    base, archive = RetrainingData(job, tmp_path / "scratch", print).wallets()

    assert (base.labels[cleared], archive.labels[cleared]) == (False, False)
    assert (sum(archive.labels.values()), archive.records.rows) == (7, simulation.records.rows)
    assert "fraud outside the holdout, of 20 needed" in shortage(
        base.labels.items(), min_training=20, min_holdout=0
    )
    assert shortage(base.labels.items(), min_training=1, min_holdout=0) is None
