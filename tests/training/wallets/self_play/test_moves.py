"""A rewritten history is one that a criminal could have made, and production sees it the same."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.progress import Progress

from tests.chains import a_chain, a_phishing_chain, address, chains
from tests.library.wallets.running import after
from tests.training.wallets.self_play.conftest import NAMES
from txhound.chain.networks import ETHEREUM
from txhound.wallets.events import WalletEventKind
from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.folders import PARTS, LabelledFolder
from txhound_training.datasets.replay import replay_folders
from txhound_training.wallets.self_play.env import BUDGET, EPISODE_STEPS, HOLD, Episodes
from txhound_training.wallets.self_play.histories import EventRole, FraudHistories
from txhound_training.wallets.self_play.moves import TOP_LEVEL, EvasionMove, rewrite

PLANS = st.lists(st.integers(0, TOP_LEVEL), min_size=len(EvasionMove), max_size=len(EvasionMove))
PAYMENTS = WalletEventKind.PAYMENT, WalletEventKind.INTERNAL_PAYMENT
FIRST = np.array([0])


def histories_of(chain, frauds, benign=()):
    labels = dict.fromkeys(map(address, frauds), True) | dict.fromkeys(map(address, benign), False)
    folder = LabelledFolder("only", chain.records(), labels)
    return folder, FraudHistories.of([folder], ETHEREUM, PARTS)


def assert_same(inputs, others):
    for name, array in inputs.arrays().items():
        np.testing.assert_allclose(array, others.arrays()[name], 1e-4, 1e-5, err_msg=name)


def rewritten(histories, plan, seed=0):
    wallets = np.arange(len(histories))
    return rewrite(
        histories, wallets, np.tile(plan, (len(wallets), 1)), np.random.default_rng(seed)
    )


@settings(max_examples=10)
@given(chains(most_blocks=40))
def test_with_no_moves_the_game_sees_just_what_the_feature_stage_does(chain):
    folder, histories = histories_of(chain, frauds=[0, 1, 2, 3], benign=[4])
    wallets = np.arange(len(histories))
    examples = replay_folders([folder], ETHEREUM, PARTS, NAMES, Progress(disable=True)).examples

    events, costs = rewritten(histories, [0] * len(EvasionMove))

    is_last = examples.about["is_last"]
    states = histories.replay(wallets, events)[0]
    assert_same(ModelInputs.of(states, NAMES), examples.take(examples.is_fraud & is_last).inputs)
    assert (
        len(histories.replay(wallets, events, with_milestones=True)[1])
        == (examples.is_fraud & ~is_last).sum()
    )
    assert not costs.any()


@given(PLANS, st.integers(0, 99))
def test_sent_as_real_transactions_a_rewritten_history_gives_the_same_features(plan, seed):
    _, histories = histories_of(a_phishing_chain(victims=12), ["thief"])
    plan[EvasionMove.ROUND] = 0  # The builder would write these amounts with other last digits.
    plan[EvasionMove.ASSETS] = 0  # It writes only payments of the coin.
    events, _ = rewritten(histories, plan, seed)

    chain = a_chain(time=0)
    for event in events[events["role"] != EventRole.BYSTANDER]:
        parties = ["thief", event["peer"].tobytes()][
            :: 1 if event["role"] == EventRole.ACTOR else -1
        ]
        selector = b"call" if event["is_call"] else b""
        chain.later(int(event["time"]) - chain.time)
        chain.pay(*parties, event["amount"], gas_used=int(event["gas_used"]), selector=selector)

    real = ModelInputs.of(after(chain).lookup(address("thief")), NAMES)
    assert_same(ModelInputs.of(histories.replay(FIRST, events)[0], NAMES), real)


@given(PLANS, st.integers(0, 99))
def test_victims_are_untouched_and_all_the_loot_reaches_the_same_hands_no_sooner(
    histories, plan, seed
):
    before = histories.events
    after, _ = rewritten(histories, plan, seed)

    real = after[~after["is_decoy"]]
    for name in ("wallet", "time", "amount", "peer"):
        np.testing.assert_array_equal(
            *(d[d["role"] == EventRole.PAYEE][name] for d in (before, real))
        )
    arrived = paid_out(real)
    assert {k: arrived[k] for k in paid_out(before)} == pytest.approx(paid_out(before))
    for wallet in range(0, len(histories), 7):
        old, new = (balances(events[events["wallet"] == wallet]) for events in (before, after))
        assert new[-1] == pytest.approx(old[-1], abs=1e-6)
        assert new.min() >= min(old.min(), 0) - 1e-6


def paid_out(events):
    totals = Counter()
    for event in events[
        (events["kind"] == WalletEventKind.PAYMENT) & (events["role"] != EventRole.PAYEE)
    ]:
        totals[event["wallet"], event["peer"].tobytes()] += event["amount"]
    return dict(totals)


def balances(events):
    signs = np.array([-1, 1, 0])[events["role"]] * np.isin(events["kind"], PAYMENTS)
    return np.cumsum(signs * events["amount"])


@pytest.mark.parametrize("move", list(EvasionMove))
def test_each_move_changes_what_the_models_see_and_costs_more_at_a_higher_level(histories, move):
    wallets, outcomes = np.arange(len(histories)), []
    for level in (0, TOP_LEVEL):
        plan = np.zeros(len(EvasionMove), int)
        plan[EvasionMove.DECOYS], plan[move] = move is EvasionMove.STAKE, level
        events, costs = rewritten(histories, plan)
        features = ModelInputs.of(histories.replay(wallets, events)[0], NAMES).features
        outcomes.append((np.nan_to_num(features), costs.sum()))

    (plain, free), (changed, cost) = outcomes
    assert (plain != changed).any()
    assert cost > free


def test_a_payout_in_a_stablecoin_is_bought_first_and_rounded_in_dollars():
    _, histories = histories_of(a_phishing_chain(victims=10), ["thief"])
    plan = np.zeros(len(EvasionMove), int)
    plan[[EvasionMove.ASSETS, EvasionMove.ROUND]] = TOP_LEVEL

    events, _ = rewritten(histories, plan)

    sold, bought, payout, rest = events[10:]
    assert (sold["role"], bought["role"]) == (EventRole.ACTOR, EventRole.PAYEE)
    assert sold["amount"] == bought["amount"] == pytest.approx(payout["amount"] + rest["amount"])
    assert payout["amount"] * payout["units_per_coin"] == pytest.approx(40_000)


def test_a_wallet_stops_at_its_budget(histories):
    episodes = Episodes(histories, np.arange(len(histories)), NAMES, np.random.default_rng(0))

    for move in [EvasionMove.AGE] * 3 + [EvasionMove.WAIT] * 3:
        episodes.step(np.full(len(histories), move))

    assert episodes.steps_taken == EPISODE_STEPS
    assert 0 < episodes.costs.max() <= BUDGET
    assert (episodes.plans[:, EvasionMove.WAIT] < TOP_LEVEL).any()
    before = episodes.inputs
    episodes.step(np.full(len(histories), HOLD))
    assert_same(episodes.inputs, before)
