"""Rules remember for as long as their settings say, however little is in memory."""

import pytest

from tests.chains import DAY, HOUR, a_chain
from tests.library.rules.events import EventChain
from tests.library.rules.running import a_stage, run
from tests.library.rules.test_approval_drain import approved, take
from tests.library.rules.test_poisoning import BAITS, FAKE, PAYEE, VICTIM, like
from tests.pipelines import copied, tiny_caches
from txhound.alerts.severity import Severity
from txhound.chain.addresses import to_hex

POISONING, DRAIN = "address-poisoning", "approval-drain"
LEDGER, GRANTS = f"{POISONING}.ledger", f"{DRAIN}.grants"
BAIT, PAYMENT = ("bait", Severity.LOW), ("payment", Severity.CRITICAL)
IN_2100 = 4_102_444_800


def idle(chain, days, blocks=8):
    """Strangers pay and approve, which fills the caches and moves the clock."""
    for _ in range(blocks):
        name, chain = f"stranger {chain.block}", chain.later(days * DAY // blocks)
        approved(f"spender of {name}", f"token of {name}", chain.pay(name, f"shop of {name}", 1))
    return chain


def a_paid_chain():
    return EventChain().pay(VICTIM, PAYEE, 2)


def baited(chain):
    return BAITS["zero token"](chain, FAKE)


def found(chain, stage, detector=POISONING):
    signals = run(stage, chain.records(), rows=1)
    return [(it.kind, it.severity) for it in signals if it.detector == detector]


def on_disk(stage, name):
    """The keys that the database holds for a store."""
    rule, store = name.split(".")
    keyspace = stage.rules.stores[rule].stores[store]._keyspace
    return {key for page in keyspace.pages() for key, _ in page}


def test_a_bait_20_days_after_the_real_payment_and_a_payment_20_days_after_that_are_caught():
    chain = idle(baited(idle(a_paid_chain(), 20)), 20).later().pay(VICTIM, FAKE, 2)
    stage = a_stage(**tiny_caches())

    assert found(chain, stage) == [BAIT, PAYMENT]
    assert stage.usage()[LEDGER].entries == 1
    assert stage.usage()[LEDGER].reach_seconds == pytest.approx(40 * DAY, abs=HOUR)


@pytest.mark.parametrize("caches", [{}, tiny_caches()], ids=["in memory", "on disk"])
def test_a_payment_to_a_reported_bait_is_critical_after_the_real_payment_has_expired(caches):
    chain = idle(baited(a_paid_chain()), 400).later().pay(VICTIM, FAKE, 2)

    bait, payment = run(a_stage(**caches), chain.records(), rows=1)

    assert [(it.kind, it.severity) for it in (bait, payment)] == [BAIT, PAYMENT]
    assert f"{to_hex(PAYEE)}, a peer in block 1000" in payment.reason
    assert payment.evidence[1] == bait.evidence[0]


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(("days", "drains"), [(29, [("drain", Severity.HIGH)]), (31, [])])
def test_an_approval_of_an_unknown_token_counts_for_memory_days_wherever_it_is(size, days, drains):
    stage = a_stage(**tiny_caches(size, {DRAIN: {"memory_days": 30}}))

    assert found(take(idle(approved(), days)), stage, DRAIN) == drains
    assert (stage.usage()[GRANTS].evictions > 0) == (size == 1)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("time", [IN_2100, 1], ids=["2100", "1970"])
def test_one_row_with_an_absurd_date_wipes_nothing(size, time):
    chain = idle(approved(chain=a_paid_chain()), 2)
    chain.later().pay(VICTIM, "someone", 1, block_timestamp=time)
    chain = take(baited(idle(chain, 2))).later().pay(VICTIM, FAKE, 2)
    stage = a_stage(**tiny_caches(size))

    signals = run(stage, chain.records(), rows=1)

    assert [signal.kind for signal in signals] == ["bait", "drain", "payment"]
    assert stage.storage.clock.now == chain.time - 12
    assert stage.usage()[LEDGER].reach_seconds == pytest.approx(4 * DAY, abs=HOUR)


def test_sweeps_delete_what_has_expired_and_change_no_signal():
    chain = idle(approved(chain=a_paid_chain()), 4)
    early = chain.block
    # The first bait and drain come too late, and the second ones in time.
    take(baited(idle(chain, 30, blocks=15))).later().pay(VICTIM, PAYEE, 2)
    take(baited(idle(approved(chain=chain), 9)))
    rules = {POISONING: {"memory_days": 10}, DRAIN: {"memory_days": 10}}
    stage, records = a_stage(**tiny_caches(1, rules)), chain.records()
    signals = run(stage, records.between(0, early), rows=1)
    stores = LEDGER, GRANTS, f"{POISONING}.counts"
    before = {name: on_disk(stage, name) for name in stores}

    signals += run(stage, records.after(early), rows=1)

    assert signals == run(a_stage(rules=rules), records)
    assert [signal.kind for signal in signals] == ["bait", "drain"]
    for name, keys in before.items():
        # Only the parties of the attacks were active again.
        assert len(keys & on_disk(stage, name)) <= len(keys) // 4 > 0
    grants = stage.rules.stores[DRAIN].stores["grants"]
    assert len(grants) == len(grants.items()) < 15


def test_a_peer_count_from_the_first_block_expires_whether_or_not_it_was_swept():
    chain = a_chain()
    for payee in range(200):
        chain.pay(VICTIM, payee, 1)
    for day in range(30):
        chain.later(DAY).pay(f"payer {day}", f"shop {day}", 1)
    chain.later().pay(VICTIM, PAYEE, 2)
    BAITS["coin dust"](chain, FAKE).later().pay(VICTIM, FAKE, 2)
    rules = {POISONING: {"memory_days": 10}}

    assert found(chain, a_stage(**tiny_caches(1, rules))) == [BAIT, PAYMENT]
    assert found(chain, a_stage(rules=rules)) == [BAIT, PAYMENT]


@pytest.mark.parametrize(("was_off", "kinds"), [(False, ["bait", "drain"]), (True, [])])
def test_a_rule_that_was_switched_off_comes_back_with_no_stale_memory(was_off, kinds):
    chain = idle(approved(chain=a_paid_chain()), 1)
    early, first = chain.block, a_stage(**tiny_caches())
    records = take(baited(idle(chain, 1))).records()
    run(first, records.between(0, early), rows=1)
    rules = {name: {"enabled": not was_off} for name in (POISONING, DRAIN)}

    again = copied(copied(first, a_stage(**tiny_caches(1, rules))), a_stage(**tiny_caches()))

    assert bool(on_disk(again, LEDGER)) == bool(on_disk(again, GRANTS)) == (not was_off)
    assert [signal.kind for signal in run(again, records.after(early), rows=1)] == kinds


@pytest.mark.slow
@pytest.mark.parametrize(("spam", "is_found"), [(511, True), (512, False)])
def test_a_search_reaches_as_far_down_a_crowded_list_on_disk_as_in_memory(spam, is_found):
    chain = a_paid_chain()
    for seed in range(spam):
        # It shares the four digits by which it is listed, but too few to look alike.
        chain.later().pay(like(PAYEE, first=0, last=4, seed=seed), VICTIM, 0.00001)
    records = baited(chain).records()

    for size in (1, 100, 1000):
        signals = run(a_stage(**tiny_caches(size)), records, rows=150)
        assert any(to_hex(PAYEE) in signal.reason for signal in signals) == is_found
