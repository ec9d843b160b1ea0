import pytest

from tests.chains import DAY, address, wei
from tests.library.rules.events import USDT, WETH, EventChain, hexes, with_role
from tests.library.rules.running import (
    a_quiet_pipeline,
    assert_invariant,
    findings_of,
    signals_of,
    still_open,
)
from tests.ocsf_schema import validate_ocsf
from txhound.alerts.ocsf import replay_alert
from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role
from txhound.chain.events import APPROVAL, BURN, MINT, PAIR_CREATED, SWAP, SYNC


class Pool:
    """Logs what a Uniswap v2 pair would, less its fee."""

    def __init__(self, chain, name="pool", token="token", money=WETH):
        self.chain, self._name = chain, name
        self._tokens = sorted([address(token), address(money)])
        self._money_side, self._reserves = self._tokens.index(address(money)), [0, 0]

    def open(self, signer):
        self.chain.call(signer, "factory").log(
            "factory", PAIR_CREATED, self._tokens, [self._name, 1]
        )
        return self

    def provide(self, signer, coins=10):
        amounts = self._sided(wei(100 * coins), wei(coins))
        return self._shift(signer, amounts, MINT, amounts)

    def remove(self, signer, percent=100):
        amounts = [units * percent // 100 for units in self._reserves]
        return self._shift(signer, [-units for units in amounts], BURN, amounts)

    def swap(self, signer, coins=0, tokens=0):
        paid = self._sided(wei(tokens), wei(coins))
        got = [
            self._reserves[s] * paid[1 - s] // (self._reserves[1 - s] + paid[1 - s]) for s in (0, 1)
        ]
        return self._shift(signer, [paid[0] - got[0], paid[1] - got[1]], SWAP, paid + got)

    def _sided(self, tokens, coins):
        return [tokens, coins] if self._money_side else [coins, tokens]

    def _shift(self, signer, gains, signature, data):
        self.chain.call(signer, "router")
        for side, units in enumerate(gains):
            parties = (signer, self._name) if units > 0 else (self._name, signer)
            self.chain.token(*parties, abs(units), self._tokens[side])
            self._reserves[side] += units
        self.chain.log(self._name, SYNC, [], self._reserves).log(
            self._name, signature, ["router"], data
        )
        return self


def a_launch(**pool):
    chain = EventChain().create("founder", "token")
    return Pool(chain, **pool).open("founder").provide("founder").swap("buyer", coins=2)


def signals(pool, first_block=0, **options):
    records = pool.chain.records().between(first_block, None)
    return signals_of(records, "rug-pull", rules={"rug-pull": options})


def verdicts(pool, **options):
    return [(it.severity, *it.suspects) for it in signals(pool, **options)]


@pytest.mark.slow
@pytest.mark.parametrize("money", [WETH, "unknown money"])
def test_the_deployers_removal_is_told_once_with_every_role(money):
    pool = a_launch(money=money).swap("seller", tokens=5).remove("founder", 90).remove("founder")
    (signal,) = (it for it in assert_invariant(pool.chain.records()) if it.detector == "rug-pull")
    roles = [with_role(signal, role) for role in (Role.SUSPECT, Role.VICTIM, Role.CONTRACT)]
    assert roles == [hexes("founder"), hexes("buyer"), hexes("token", "pool")]
    assert (signal.severity, signal.phase) == (Severity.HIGH, AttackPhase.EXPLOITATION)
    assert "took 90% of the money" in signal.reason


def test_the_launchs_liquidity_counts_in_other_hands():
    assert verdicts(a_launch().remove("heir")) == [(Severity.MEDIUM, *hexes("heir"))]
    pool = a_launch()
    pool.chain.call("founder", "heir", coins=1)
    assert verdicts(pool.remove("heir")) == [(Severity.HIGH, *hexes("heir"))]


def test_a_dump_in_steps_is_caught_and_an_outsiders_is_not():
    pools = {seller: a_launch() for seller in ("founder", "whale")}
    for seller, pool in pools.items():
        for _ in range(5):
            pool.swap(seller, tokens=1000)
    assert [signal.kind for signal in signals(pools["founder"])] == ["dump"]
    assert signals(pools["whale"]) == []


def test_without_buyers_it_is_low():
    pool = Pool(EventChain().create("founder", "token")).provide("founder").remove("founder")
    assert verdicts(pool) == [(Severity.LOW, *hexes("founder"))]


def test_an_unknown_provider_is_no_stage_of_an_attack():
    pool = a_launch().remove("founder")
    (signal,) = signals(pool, first_block=pool.chain.block - 1)
    assert (signal.severity, signal.phase) == (Severity.MEDIUM, None)
    assert verdicts(pool, first_block=pool.chain.block) == [(Severity.LOW, *hexes("founder"))]


def slowly(pool):
    for _ in range(4):
        pool.remove("founder", 50).chain.later(2 * DAY)


def to_a_pool_that_is_already_filled(pool):
    Pool(pool.chain, "next").open("founder").provide("founder", 11)
    pool.remove("founder")


@pytest.mark.parametrize(
    "deed",
    [
        slowly,
        to_a_pool_that_is_already_filled,
        lambda pool: pool.swap("founder", coins=500),
        lambda pool: pool.provide("provider", 500).remove("provider", 97),
        lambda pool: pool.remove("founder", 60).provide("founder", 7).remove("founder", 60),
    ],
)
def test_a_look_alike_is_no_rug_pull(deed):
    deed(pool := a_launch())
    assert signals(pool) == []


@pytest.mark.slow
@pytest.mark.parametrize(("coins", "count"), [(11, 0), (1, 1)])
def test_a_grace_period_waits_for_most_of_the_money_to_return(coins, count):
    pool = a_launch().remove("founder")
    Pool(pool.chain, "next").provide("founder", coins)
    pool.chain.later(300).token("someone", "another", 1).call("someone", "shop")
    found = assert_invariant(pool.chain.records(), rules={"rug-pull": {"grace_seconds": 300}})
    blocks = [signal.block_number for signal in found if signal.detector == "rug-pull"]
    assert blocks == [pool.chain.block - 1] * count


@pytest.mark.slow
def test_a_migration_in_a_later_block_closes_the_finding_and_ends_the_trail():
    pool = a_launch().remove("founder")
    pool.chain.call("founder", "designer", coins=1)
    Pool(pool.chain, "next").open("founder").provide("founder", 11)
    migrated = pool.chain.block
    pool.chain.call("founder", "auditor", coins=1).call("designer", "landlord", coins=0.5)
    records = pool.chain.records()
    assert_invariant(records)
    *_, closure = findings = findings_of(records)
    assert findings[0].severity is Severity.HIGH
    assert (still_open(findings), closure.block_number) == ([], migrated)
    validate_ocsf(alert := replay_alert(closure))
    assert alert["unmapped"]["closure_reason"] == "withdrawn"


def test_a_reorg_of_the_migration_reopens_the_finding():
    pool = a_launch().remove("founder")
    removed, pipeline = pool.chain.block, a_quiet_pipeline(undo_blocks=64)
    Pool(pool.chain, "next").provide("founder", 11)
    assert still_open(pipeline.process(pool.chain.records()).findings) == []
    pipeline.rollback(removed)
    assert [it.severity for it in still_open(pipeline.alerter.settle())] == [Severity.HIGH]


@pytest.mark.parametrize(
    ("token", "coins", "seconds"), [("next scam", 11, 0), ("token", 1, 0), ("token", 11, 601)]
)
def test_another_token_too_little_or_too_late_takes_nothing_back(token, coins, seconds):
    pool = a_launch().remove("founder")
    Pool(pool.chain.later(seconds), "next", token).open("founder").provide("founder", coins)
    assert len(still_open(findings_of(pool.chain.records()))) == 1


def test_opening_another_pool_only_delays_the_alert():
    pool = a_launch()
    Pool(pool.chain, "next").open("founder")
    assert signals(pool.remove("founder")) == []
    pool.chain.later(600).call("someone", "shop")
    assert verdicts(pool) == [(Severity.HIGH, *hexes("founder"))]


def test_forged_logs_accuse_only_who_signed_and_hide_nothing():
    pool = a_launch()
    pool.chain.call("forger", "fake").log("fake", PAIR_CREATED, ["a", "b"], ["pool", 1])
    pool.chain.log("fake", SYNC, [], [0, 0]).log("fake", BURN, ["bystander"] * 2, [9, 9])
    assert verdicts(pool.remove("founder")) == [(Severity.HIGH, *hexes("founder"))]


def test_the_only_provider_of_two_established_tokens_may_leave():
    chain = EventChain()
    Pool(chain, "older").open("team").provide("team").chain.later(2 * DAY)
    listed = Pool(chain).open("provider").provide("provider").swap("buyer", coins=2)
    (signal,) = signals(listed.remove("provider"))
    assert (signal.severity, signal.phase) == (Severity.LOW, None)
    trusted = Pool(EventChain(), token=USDT).open("provider").provide("provider")
    assert signals(trusted.swap("buyer", coins=2).remove("provider")) == []


def test_a_deployer_cannot_make_its_new_token_established_through_an_accomplices_pool():
    chain = EventChain().create("founder", "token")
    Pool(chain, "older").open("accomplice").provide("accomplice").chain.later(2 * DAY)
    pool = Pool(chain).open("founder").provide("founder").swap("buyer", coins=2)
    assert verdicts(pool.remove("founder")) == [(Severity.HIGH, *hexes("founder"))]


def failed_sales(buyers, sellers=0, selector="791ac947", is_approved=False, days=0):
    pool = a_launch()
    for trader in range(buyers + sellers):
        pool.swap(trader, coins=0.1)
    for seller in range(buyers, buyers + sellers):
        pool.swap(seller, tokens=1)
    chain = pool.chain.later(days * DAY).call("someone", "shop").call("someone", "shop")
    for buyer in range(buyers):
        if is_approved:
            chain.call(buyer, "token").log("token", APPROVAL, [address(buyer), "router"], [1])
        chain.call(buyer, "router", selector, succeeded=False)
    return pool


@pytest.mark.slow
@pytest.mark.parametrize("sale", [{}, {"selector": "3593564c", "is_approved": True}])
def test_a_token_whose_buyers_cannot_sell_is_reported_once(sale):
    (signal,) = assert_invariant(failed_sales(5, sellers=1, **sale).chain.records())
    assert (signal.kind, signal.severity) == ("honeypot", Severity.MEDIUM)
    assert (set(signal.suspects), with_role(signal, Role.VICTIM)) == (
        hexes("founder"),
        hexes(0, 1, 2),
    )


@pytest.mark.parametrize(
    "sales",
    [
        {"buyers": 2},
        {"buyers": 5, "sellers": 3},
        {"buyers": 5, "selector": "12345678"},
        {"buyers": 5, "days": 8},
    ],
)
def test_a_few_failed_sales_or_other_failures_make_no_honeypot(sales):
    assert signals(failed_sales(**sales)) == []
