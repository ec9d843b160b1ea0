"""The arithmetic, on a chain and alerts that are small enough to count by hand."""

from types import SimpleNamespace

import pytest
from scipy.stats import binomtest

from tests.chains import DAY, HOUR, a_chain, address
from txhound.analysis import backtest as backtesting
from txhound.analysis.backtest import BacktestPeriod
from txhound.analysis.estimates import proportion
from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM

LABELS = {"thief": True, "drainer": True, "missed": True, "absent": True, "shop": False}


def an_alert(block, is_alert=True, **detectors):
    resources = [
        {"uid": to_hex(address(name)), "labels": ["suspect"], "data": {"detectors": own}}
        for name, own in detectors.items()
    ]
    victim = {"uid": to_hex(address("shop")), "labels": ["victim"], "data": {"detectors": []}}
    return {
        "is_alert": is_alert,
        "time": block * HOUR * 1000,
        "resources": [*resources, victim],
        "unmapped": {"block_number": block},
    }


ALERTS = [
    an_alert(2, thief=["wallet-model"]),
    an_alert(3, thief=["wallet-model", "drain"], drainer=["drain"], stranger=["drain"]),
    an_alert(4, shop=["wallet-model"]),
    an_alert(4, is_alert=False, missed=["drain"]),
]


@pytest.fixture
def run(monkeypatch, fixed_bundle):
    chain = a_chain(block=0, time=0)
    chain.later(HOUR).pay("a", "thief", 1).pay("a", "missed", 10).pay("a", "shop", 1)
    chain.later(HOUR).pay("b", "thief", 1).pay("funder", "drainer", 2)
    chain.later(HOUR).pay("c", "thief", 2).token("c", "drainer", 100)
    chain.later(HOUR).pay("d", "a", 1).internal("d", "thief", 4).pay("a", "shop", 1)
    chain.token("d", "drainer", 150).token("e", "drainer", 150).token("f", "drainer", 0)
    chain.pay("e", "thief", 99, succeeded=False).pay("thief", "thief", 99)
    chain.pay("duster", "missed", 1e-9)

    def process(batch):
        blocks = range(batch.first_block, batch.last_block + 1)
        return SimpleNamespace(
            findings=[a for a in ALERTS if a["unmapped"]["block_number"] in blocks]
        )

    monkeypatch.setattr(backtesting, "replay_alert", dict)
    pipeline = SimpleNamespace(
        chain=ETHEREUM, bundle=fixed_bundle, process=process, relabel=lambda labels: []
    )

    def run(labels=LABELS, rows=1000, holdout=None, **period):
        truth = {address(name): is_fraud for name, is_fraud in labels.items()}
        batches = chain.records().split(rows)
        return backtesting.backtest(
            pipeline, batches, truth, BacktestPeriod(**period), holdout=holdout
        )

    return run


def test_each_detector_answers_only_for_its_own_suspects(run):
    result = run()

    model, drain = result.detectors["wallet-model"], result.detectors["drain"]
    assert (result.frauds, result.benign, result.labels_unseen) == (3, 1, 1)
    assert (model.precision.value, model.recall.value) == (1 / 2, 1 / 3)
    assert (drain.precision.value, drain.least_precision.value) == (1, 2 / 3)
    assert (drain.unlabelled_suspects, drain.recall.value) == (1, 2 / 3)
    assert model.median_seconds_to_alert.value == HOUR
    assert drain.median_seconds_to_alert.value == 1.5 * HOUR
    assert result.together.median_seconds_to_alert.value == HOUR
    assert result.together.precision.value == 2 / 3
    assert result == run(rows=1)


def test_takings_are_real_payments_in_blocks_after_the_alert(run):
    result = run()

    thief, drainer = 6 / 8, (1 * 0 + 3 * 300 / 400) / 4
    assert result.detectors["wallet-model"].takings_after_alert.value == thief
    assert result.together.takings_after_alert.value == (thief + drainer) / 2
    assert result.together.all_coin_after_alert.value == pytest.approx(6 / 20)
    assert result.together.takings_after_alert.low is None


def test_an_alert_from_the_warm_up_still_protects_but_is_no_new_suspect(run):
    result = run(first_block=3)

    model = result.detectors["wallet-model"]
    assert (result.warm_up.last_block, result.period.first_block) == (2, 3)
    assert (model.caught, model.caught_before, model.fraud_suspects) == (1, 1, 0)
    assert (model.takings_after_alert.value, model.median_seconds_to_alert) == (1, None)
    assert result == run(first_time=3 * HOUR, rows=1)


def test_nothing_after_the_period_counts(run):
    result = run(last_time=2 * HOUR)
    assert list(result.detectors) == ["wallet-model"]
    assert (result.together.precision.value, result.together.takings_after_alert.value) == (1, 0)


def test_a_list_of_frauds_alone_gives_no_precision(run):
    together = run({"thief": True}).together
    assert (together.precision, together.least_precision.value) == (None, 1 / 4)


def test_addresses_outside_the_holdout_are_not_even_unlabelled(run):
    together = run(holdout={address("drainer"), address("shop")}.__contains__).together
    assert (together.fraud_suspects, together.unlabelled_suspects) == (1, 0)
    assert together.recall.value == 1


def test_a_date_is_a_whole_day_and_a_time_may_have_a_zone():
    assert BacktestPeriod.parsed(1, 2, "1970-01-02", "1970-01-02") == BacktestPeriod(
        1, 2, DAY, 2 * DAY - 1
    )
    assert BacktestPeriod.parsed(None, None, None, "1970-01-02T03:00+02:00").last_time == DAY + HOUR


@pytest.mark.parametrize(("count", "total"), [(0, 7), (3, 7), (7, 7), (500, 1343)])
def test_intervals_are_wilsons(count, total):
    ours, theirs = proportion(count, total), binomtest(count, total).proportion_ci(method="wilson")
    assert (ours.low, ours.high) == pytest.approx((theirs.low, theirs.high))
