import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import DAY, a_chain, address
from tests.library.rules.events import EventChain, hexes, usdt, with_role
from tests.library.rules.running import (
    a_stage,
    assert_invariant,
    findings_of,
    run,
    signals_of,
    still_open,
)
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.addresses import parse_address, to_hex
from txhound.chain.columns import address_words
from txhound.rules.lookalikes import shared_digits

NAME = "address-poisoning"
USDT = parse_address("0xdac17f958d2ee523a2206206994597c13d831ec7")
VICTIM, PAYEE, OPERATOR = map(address, ("victim", "payee", "operator"))


def like(real, first=3, last=4, seed=0):
    """Shares exactly so many digits."""
    digits, own = real.hex(), list(address(f"{real.hex()} {seed}").hex())
    for place in (first, 39 - last):
        own[place] = f"{int(digits[place], 16) ^ 1:x}"
    return bytes.fromhex(digits[:first] + "".join(own[first : 40 - last]) + digits[40 - last :])


FAKE = like(PAYEE)


def send(chain, sender, recipient, units, token=USDT, signer=None):
    return chain.later().pay(signer or sender, token, 0).token(sender, recipient, units, token)


DEALINGS = {
    "coins out": lambda c, peer: c.later().pay(VICTIM, peer, 2),
    "coins in": lambda c, peer: c.later().pay(peer, VICTIM, 2),
    "dollars out": lambda c, peer: send(c, VICTIM, peer, 5 * 10**9),
    "dollars in": lambda c, peer: send(c, peer, VICTIM, 5 * 10**9),
    "unknown out": lambda c, peer: send(c, VICTIM, peer, 10**20, "token"),
    "unknown in": lambda c, peer: send(c, peer, VICTIM, 10**20, "token"),
}
BAITS = {
    "zero token": lambda c, peer: send(c, VICTIM, peer, 0, signer=OPERATOR),
    "zero coins": lambda c, peer: c.later().pay(peer, VICTIM, 0),
    "coin dust": lambda c, peer: c.later().pay(peer, VICTIM, 0.00001),
    "a few dollars": lambda c, peer: send(c, peer, VICTIM, 5 * 10**6),
    "unknown dust": lambda c, peer: send(c, peer, VICTIM, 1000, "token"),
    "counterfeit": lambda c, peer: send(c, VICTIM, peer, 777, "counterfeit", OPERATOR),
}


def records_of(chain, has_signers=True):
    if not has_signers:
        logged = {row["transaction_hash"] for row in chain.rows["token_transfers"]}
        rows = chain.rows["transactions"]
        rows[:] = [row for row in rows if row["transaction_hash"] not in logged]
    return chain.records()


def kinds_of(chain, **options):
    return [signal.kind for signal in signals_of(chain.records(), NAME, **options)]


def a_paid_chain():
    return a_chain().pay(VICTIM, PAYEE, 2)


@pytest.mark.parametrize("has_signers", [True, False])
@pytest.mark.parametrize("real", DEALINGS)
def test_every_bait_is_caught_and_then_the_payment_that_it_wins(real, has_signers):
    chain, fakes = a_chain(), [like(PAYEE, seed=name) for name in BAITS]
    DEALINGS[real](chain, PAYEE)
    for bait, fake in zip(BAITS.values(), fakes, strict=True):
        bait(chain.later(8 * DAY), fake)
        DEALINGS[real](chain, PAYEE)
        chain.later().pay(VICTIM, fake, 3)

    signals = signals_of(records_of(chain, has_signers), NAME)

    assert [(it.severity, it.suspects[0]) for it in signals] == [
        (severity, to_hex(fake)) for fake in fakes for severity in (Severity.LOW, Severity.CRITICAL)
    ]
    innocent = {(to_hex(VICTIM), Role.VICTIM), (to_hex(PAYEE), Role.IMPERSONATED)}
    assert all(innocent <= set(signal.parties) for signal in signals)


@pytest.mark.parametrize("has_signers", [True, False])
@pytest.mark.parametrize("bait", BAITS)
def test_the_real_payee_is_no_suspect_when_the_bait_or_the_mistake_is_seen_first(bait, has_signers):
    for is_fooled in (False, True):
        chain = BAITS[bait](a_chain(), FAKE)
        if is_fooled:
            chain.later().pay(VICTIM, FAKE, 3)
        for real in ("dollars out", "coins out", "coins in", "dollars out"):
            BAITS[bait](DEALINGS[real](chain, PAYEE), FAKE)

        signals = signals_of(records_of(chain, has_signers), NAME)

        assert to_hex(PAYEE) not in {it for signal in signals for it in signal.suspects}


def test_a_counterfeit_names_its_token_and_its_signer():
    (signal,) = signals_of(BAITS["counterfeit"](a_paid_chain(), FAKE).records(), NAME)

    assert dict(signal.parties) == {
        to_hex(FAKE): Role.SUSPECT,
        to_hex(OPERATOR): Role.SUSPECT,
        to_hex(VICTIM): Role.VICTIM,
        to_hex(PAYEE): Role.IMPERSONATED,
        to_hex(address("counterfeit")): Role.CONTRACT,
    }


@pytest.mark.parametrize("first", range(8))
def test_seven_digits_are_enough_however_they_are_split_and_six_are_not(first):
    chain, fake = a_paid_chain(), like(PAYEE, first, 7 - first)
    for peer in (like(PAYEE, max(first - 1, 0), 6 - max(first - 1, 0)), fake, "stranger"):
        BAITS["zero token"](chain, peer)

    assert [it.suspects[0] for it in signals_of(chain.records(), NAME)] == [to_hex(fake)]


@given(st.binary(min_size=20, max_size=20), st.integers(0, 18), st.integers(0, 18))
def test_shared_digits_equal_those_of_the_text(middle, first, last):
    real = PAYEE[:2] + middle[2:18] + PAYEE[18:]
    texts = [real.hex(), like(real, first, last).hex()]
    ends = (os.path.commonprefix([text[::way] for text in texts]) for way in (1, -1))  # noqa: RUF071

    assert shared_digits(*address_words(list(map(bytes.fromhex, texts)))) == sum(map(len, ends))


@pytest.mark.parametrize(
    ("start", "end"), [("0000000000", ""), ("dead", "beef"), ("8888", "88888"), ("0000", "0000")]
)
def test_vanity_addresses_are_not_look_alikes(start, end):
    one, other = (
        bytes.fromhex(start + address(name).hex()[len(start) + len(end) :] + end) for name in "ab"
    )
    chain = a_chain().pay(VICTIM, one, 2)
    BAITS["coin dust"](BAITS["zero token"](chain, other), other).later().pay(VICTIM, other, 2)

    assert kinds_of(chain) == []


def test_a_scaled_copy_is_dust_but_a_like_sum_is_not():
    chain = send(a_chain(), VICTIM, PAYEE, 2_000_000 * 10**6)
    send(chain, like(PAYEE, seed=1), VICTIM, 500_000 * 10**6)

    assert kinds_of(send(chain, FAKE, VICTIM, 200 * 10**6)) == ["bait"]


def test_sending_the_dust_back_is_no_loss():
    chain = send(send(a_paid_chain(), FAKE, VICTIM, 2_000_100), VICTIM, FAKE, 2_000_100)

    assert kinds_of(chain) == ["bait"]


def test_a_bait_is_caught_on_either_side_of_the_payment_in_its_block():
    chain = a_chain().pay(OPERATOR, USDT, 0).token(VICTIM, FAKE, 0, USDT).pay(VICTIM, PAYEE, 2)
    chain.pay(like(PAYEE, seed=1), VICTIM, 0.00001).later().pay(VICTIM, FAKE, 2)

    assert [it.kind for it in assert_invariant(chain.records())] == ["bait", "bait", "payment"]


def test_without_a_bait_neither_of_two_payees_is_accused_and_a_typing_slip_is_nothing():
    chain = a_paid_chain().later().pay(VICTIM, like(PAYEE, 19, 20), 2)

    (signal,) = signals_of(chain.later().pay(VICTIM, like(PAYEE, 4, 5), 2).records(), NAME)

    assert (signal.kind, signal.severity, signal.suspects) == ("twins", Severity.MEDIUM, ())


def test_a_look_alike_that_baited_another_victim_is_known_without_a_bait():
    chain = BAITS["zero token"](a_paid_chain(), FAKE)
    chain.later().pay("second", PAYEE, 1).later().pay("second", FAKE, 1)

    assert kinds_of(chain) == ["bait", "payment"]


def test_an_account_with_many_peers_needs_a_closer_likeness_for_dust():
    chain = a_paid_chain()
    for customer in range(2000):
        chain.pay(VICTIM, customer, 1)
    for fake in (FAKE, like(PAYEE, 4, 5)):
        BAITS["coin dust"](chain, fake)

    (signal,) = signals_of(chain.records(), NAME)

    assert signal.suspects == (to_hex(like(PAYEE, 4, 5)),)


def test_a_busy_address_cannot_be_framed_by_paying_a_look_alike_of_it():
    chain = a_chain().pay(PAYEE, "customer", 1, nonce=9000).later().pay(VICTIM, FAKE, 1)

    assert kinds_of(BAITS["zero token"](chain, PAYEE).later().pay(VICTIM, PAYEE, 1)) == []


def test_a_payment_is_forgotten_with_age_but_not_when_the_cache_is_full():
    def baited_after(days, payments=0):
        chain = a_paid_chain()
        for payer in range(payments):
            chain.pay(payer, "shop", 1)
        return BAITS["zero token"](chain.later(days * DAY), FAKE)

    small = {"rules": {NAME: {"max_entries": 10}}}
    assert [kinds_of(baited_after(days)) for days in (89, 91)] == [["bait"], []]
    for count in (9, 10, 100):
        (signal,) = run(a_stage(**small), baited_after(1, count).records(), rows=1)
        assert signal.kind == "bait"


def test_the_cache_stays_within_its_bound():
    chain, stage = a_chain(), a_stage(rules={NAME: {"max_entries": 50}})
    for payer in range(3000):
        chain.later().pay(payer, "shop", 1)

    run(stage, chain.records(), rows=200)

    assert 48 <= stage.usage()[f"{NAME}.ledger"].entries <= 50


def test_a_campaign_is_one_finding_that_shows_every_bait_and_a_loss_is_another():
    chain, fakes = a_chain(), [like(address(f"payee {n}")) for n in range(400)]
    for n in range(400):
        chain.pay(n, f"payee {n}", 1)
    chain.later().pay(OPERATOR, "batcher", 0)
    for n, fake in enumerate(fakes):
        chain.token(n, fake, 0, USDT)

    findings = findings_of(chain.later().pay(0, fakes[0], 1).records())

    assert [it.severity for it in still_open(findings)] == [Severity.LOW, Severity.CRITICAL]
    campaign = [finding for finding in findings if finding.severity is Severity.LOW]
    assert {it for finding in campaign for it in finding.suspects} >= set(map(to_hex, fakes))
    assert len(findings) == 5


@pytest.mark.slow
@settings(max_examples=8, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([*DEALINGS.values(), *BAITS.values()]),
            st.sampled_from([FAKE, PAYEE, like(PAYEE, 5, 4), address("stranger")]),
            st.sampled_from([0, 0, 20 * DAY]),
        ),
        min_size=4,
        max_size=12,
    ),
    st.sampled_from([2, 5, 1000]),
)
def test_batches_restarts_and_reorgs_change_nothing(steps, entries):
    chain = a_paid_chain()
    for step, peer, pause in steps:
        step(chain.later(pause), peer)

    signals = assert_invariant(chain.records(), rules={NAME: {"max_entries": entries}})

    assert all(to_hex(VICTIM) not in signal.suspects for signal in signals)


def test_calling_two_contracts_of_one_brand_is_nothing():
    first = address("first")
    second, chain = like(first, first=8, last=0), EventChain().create("team", first)
    chain.create("team", second).call(VICTIM, first, coins=2).call(VICTIM, second)
    assert kinds_of(chain.call(VICTIM, second, coins=2)) == []


@pytest.mark.parametrize("selector", [b"call", None])
def test_a_call_with_no_value_to_a_contract_is_no_bait(selector):
    chain = EventChain().create("team", VICTIM).call(PAYEE, VICTIM, coins=2)
    assert kinds_of(chain.later().pay(FAKE, VICTIM, 0, selector=selector)) == []


@pytest.mark.parametrize(
    ("dollars", "severities"),
    [(0.0003, []), (5, [Severity.MEDIUM]), (20, [Severity.CRITICAL])],
)
def test_only_real_money_makes_a_payment_critical(dollars, severities):
    chain = send(a_paid_chain().later().pay(FAKE, VICTIM, 0), VICTIM, FAKE, usdt(dollars))
    assert [it.severity for it in signals_of(chain.records())] == [Severity.LOW, *severities]


def test_baits_from_unrelated_senders_make_one_finding_for_each_victim():
    chain, victims = a_chain(), range(4)
    for victim in victims:
        chain.later().pay(victim, PAYEE, 2)
    for seed in range(40):
        chain.later(DAY // 4).pay(like(PAYEE, 4, 5, seed), victims[seed % 4], 0.00001)

    findings = still_open(findings_of(chain.records()))

    assert [len(it.suspects) for it in findings] == [10] * 4
    assert [with_role(it, Role.VICTIM) for it in findings] == [hexes(it) for it in victims]
