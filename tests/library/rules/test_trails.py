"""How traced money is followed, by `exposure` and by `laundering` alike."""

from itertools import pairwise

import pytest

from tests.chains import DAY, address, wei
from tests.library.labels.addresses import a_label
from tests.library.rules.events import USDT, WETH, EventChain, hexes, usdt, with_role
from tests.library.rules.running import assert_invariant, findings_of, signals_of, still_open
from tests.library.rules.test_poisoning import like
from txhound.alerts.signal import Role

THIEF = like(address("payee"))


class Trail:
    """A chain on which THIEF holds 1,000 coins, and is listed or has just stolen them."""

    def __init__(self, detector):
        self.chain, self._detector = EventChain(), detector
        self.labels = [a_label(*hexes(THIEF))] if detector == "exposure" else []
        if detector == "laundering":
            self.pay("victim", "payee", 1000).pay(THIEF, "victim", 0).pay("victim", THIEF, 1000)

    def pay(self, sender, recipient, coins, **columns):
        self.chain.call(sender, recipient, "", coins, **columns)
        return self

    def signals(self, **settings):
        return signals_of(self.chain.records(), self._detector, labels=self.labels, **settings)

    def named(self, **settings):
        return {it for signal in self.signals(**settings) for it in signal.suspects} - hexes(THIEF)


@pytest.fixture(params=["exposure", "laundering"])
def trail(request):
    return Trail(request.param)


@pytest.mark.slow
def test_money_is_followed_through_splits_and_long_waits(trail):
    trail.pay(THIEF, "a", 100).chain.later(60 * DAY)
    trail.pay("a", "b", 60).pay("a", "c", 40).chain.later(60 * DAY)
    trail.pay("b", "d", 60).pay("c", "d", 40).pay("d", "e", 100)
    assert trail.named() == hexes(*"abcde")
    assert_invariant(trail.chain.records(), labels=trail.labels)


def test_a_trail_ends_after_twelve_hops_or_ninety_idle_days(trail):
    for sender, recipient in pairwise([THIEF, *range(1, 20)]):
        trail.pay(sender, recipient, 10, nonce=50)
    trail.pay(THIEF, "idle", 10).chain.later(91 * DAY)
    assert trail.pay("idle", "late", 10).named() == hexes(*range(1, 13), "idle")


def test_a_payment_carries_the_traced_share_and_a_small_share_ends_the_trail(trail):
    trail.pay(THIEF, "half", 10).pay("employer", "half", 10).pay("half", "next", 8)
    trail.pay(THIEF, "rich", 10).pay("employer", "rich", 500).pay("rich", "shop", 400)
    assert trail.named() == hexes("half", "next", "rich")
    (mixed,) = [it for it in trail.signals() if hexes("next") & {*it.suspects}]
    assert "(50%) is the traced money" in mixed.reason


@pytest.mark.parametrize("bought", [USDT, "unlisted"])
def test_money_is_followed_through_a_swap_and_the_pool_is_not_named(trail, bought):
    trail.chain.call(THIEF, WETH).token(THIEF, "a", wei(10), WETH)
    trail.chain.call("a", "router").swap("a", "pool", (WETH, wei(10)), (bought, usdt(20_000)))
    trail.chain.call("a", bought).token("a", "b", usdt(20_000), bought)
    trail.chain.call("trader", "router").swap("trader", "pool", (bought, 9), (WETH, wei(10)))
    assert trail.named() == hexes("a", "b")


def test_money_is_followed_through_a_contract_that_passes_it_straight_on(trail):
    trail.pay(THIEF, "disperser", 20).chain.internal("disperser", "a", 10).internal(
        "disperser", "b", 10
    )
    assert trail.pay("b", "c", 10).named() == hexes(*"abc")


def test_a_trail_ends_at_a_bridge(trail):
    trail.chain.create("team", "bridge")
    trail.pay(THIEF, "a", 10).pay("a", "bridge", 10)
    trail.chain.call("traveller", "bridge").internal("bridge", "traveller", 10)
    assert trail.named() == hexes("a")
    assert with_role(trail.signals()[-1], Role.CONTRACT) == hexes("bridge")


def test_the_quota_of_signals_does_not_stop_the_trail(trail):
    for wallet in range(40):
        trail.pay(THIEF, wallet, 5)
    last = trail.pay(39, "ours", 5).signals(watch=[*hexes("ours")])[-1]
    assert hexes(39, "ours") <= {*dict(last.parties)}
    assert len(trail.signals()) < 40


@pytest.mark.slow
def test_an_address_where_many_unrelated_thieves_cash_out_is_a_service():
    chain, thieves = EventChain(), 600
    for number in range(thieves):
        victim, thief = f"victim {number}", like(payee := address(f"payee {number}"))
        chain.call(victim, USDT).token(victim, payee, usdt(5000), USDT)
        chain.also_call(thief, victim, "")
        chain.call(victim, USDT).token(victim, thief, usdt(5000), USDT)
        chain.also_call(thief, USDT).token(thief, "exchange", usdt(5000), USDT)

    findings = still_open(findings_of(chain.records()))

    thefts = [it for it in findings if "laundering" in it.detectors]
    assert len(thefts) == thieves
    assert [it for it in findings if hexes("exchange") & {*it.suspects}] == []
    assert all(with_role(it, Role.SERVICE) == hexes("exchange") for it in thefts)


def test_a_thiefs_own_collector_is_no_service_however_many_of_its_wallets_pay_it(trail):
    for wallet in range(60):
        trail.pay(THIEF, wallet, 5).pay(wallet, "collector", 5)
    assert hexes("collector", "next") <= trail.pay("collector", "next", 300).named()
