import pytest
from hypothesis import given, settings

from tests.chains import DAY, a_chain, address, chains
from tests.library.labels.addresses import a_label
from tests.library.rules.running import (
    a_stage,
    assert_invariant,
    findings_of,
    run,
    signals_of,
    still_open,
)
from txhound.alerts.severity import Severity
from txhound.chain.addresses import parse_address, to_hex
from txhound.labels.label import Withdrawal

NAME = "exposure"
USDT = parse_address("0xdac17f958d2ee523a2206206994597c13d831ec7")


def hex_of(name):
    return to_hex(address(name))


LISTED = [a_label(hex_of("thief"), source="scam-list")]


def exposures(chain, labels=LISTED, **options):
    return signals_of(chain.records(), NAME, labels=labels, **options)


def roles_of(signal, *names):
    return [dict(signal.parties).get(hex_of(name)) for name in names]


def a_trail(*names, coins=5):
    chain = a_chain()
    for sender, recipient in zip(names, names[1:], strict=False):  # noqa: RUF007
        chain.later().pay(sender, recipient, coins)
    return chain


def test_funds_from_a_listed_address_are_followed_with_the_list_and_the_hops_named():
    records = a_trail("thief", "a", "b", "c", "d").records()

    signals = [it for it in assert_invariant(records, labels=LISTED) if it.detector == NAME]

    assert [it.severity for it in signals] == [Severity.MEDIUM, *[Severity.LOW] * 3]
    for hops, signal in enumerate(signals, 1):
        assert f"{hops} hop" in signal.reason
        assert "scam-list" in signal.reason
    assert roles_of(signals[-1], "thief", "c", "d") == ["suspect"] * 3


def test_one_who_pays_is_a_victim_and_takes_no_taint_even_from_a_refund():
    signals = exposures(a_trail("employer", "payer", "thief", "payer", "shop"))

    assert [(it.kind, *roles_of(it, "payer", "thief")) for it in signals] == [
        ("payment", "victim", "suspect"),
        ("receipt", "victim", "suspect"),
    ]


def test_dust_and_spoofed_logs_are_nothing():
    chain = a_chain().pay("thief", "innocent", 0.001)
    chain.later().pay("thief", "airdrop", 0).token("thief", "innocent", 10**30, "airdrop")
    chain.token("innocent", "thief", 10**30, "airdrop").token("innocent", "thief", 0, USDT)

    assert exposures(chain.later().pay("innocent", "shop", 5)) == []


def test_tokens_count_when_they_are_known_or_the_payer_signed():
    chain = a_chain().pay("payer", "token", 0).token("payer", "thief", 5)
    chain.later().pay("thief", USDT, 0).token("thief", "mule", 10**9, USDT)

    assert [it.kind for it in exposures(chain)] == ["payment", "receipt"]


@pytest.mark.parametrize("stop", ["listed service", "hub", "contract"])
def test_the_trail_stops_at(stop):
    chain, labels = a_chain(), list(LISTED)
    if stop == "hub":
        chain.pay("stop", "customer", 1, nonce=9000)
    if stop == "listed service":
        labels.append(a_label(hex_of("stop"), "service"))
    if stop == "contract":
        chain.pay("team", None, 0, contract_address=address("stop"))
    chain.later().pay("thief", "stop", 5)
    if stop == "contract":
        chain.later().pay("trader", "stop", 0).internal("stop", "trader", 5)
    else:
        chain.later().pay("stop", "customer", 5)

    (signal,) = exposures(chain, labels)

    assert signal.suspects == (hex_of("thief"),)
    assert roles_of(signal, "stop") == ["contract" if stop == "contract" else "service"]


def test_no_more_is_passed_on_than_was_received_and_not_for_ever():
    chain = a_trail("thief", "rich", "first").later().pay("rich", "second", 5)
    chain.later(91 * DAY).pay("first", "late", 5)

    assert [it.suspects[-1] for it in exposures(chain)] == [hex_of("rich"), hex_of("first")]


def test_a_wrong_label_on_a_busy_address_makes_one_finding_of_few_signals():
    chain = a_chain()
    for customer in range(300):
        chain.later().pay(f"payer {customer}", "thief", 1).pay("thief", customer, 1)
        chain.pay(customer, f"shop {customer}", 0.01)
    chain.later().pay("thief", "whale", 900).pay("thief", "ours", 1)

    (finding,) = still_open(findings_of(chain.records(), LISTED, watch=[hex_of("ours")]))

    assert len(finding.rule_signals) + finding.omitted == 25 + 25 + 2
    assert {hex_of("whale"), hex_of("ours")} <= finding.parties.keys()


@pytest.mark.parametrize(
    "change",
    [
        {"source": "scam-list", "changed_at_ms": 2**46, "withdrawal": Withdrawal(by_analyst=False)},
        {"source": "verdict", "kind": "benign"},
    ],
)
def test_a_withdrawn_or_overruled_label_stops_its_taint(change):
    records = a_trail("thief", "a", "b").later().pay("thief", "c", 5).records()
    stage = a_stage(labels=[*LISTED, a_label(hex_of("another"))])
    assert len(run(stage, records.between(0, 1001))) == 1

    stage.label_index.update([a_label(hex_of("thief"), **change)])

    assert [it for it in run(stage, records.after(1001)) if it.detector == NAME] == []


def test_without_a_label_there_is_no_exposure():
    assert exposures(a_trail("payer", "thief", "a"), labels=[]) == []


@pytest.mark.slow
@settings(max_examples=8, deadline=None)
@given(chains(most_blocks=12))
def test_batches_restarts_and_reorgs_change_nothing(chain):
    rules = {NAME: {"max_entries": 2, "signals_per_day": 3}}

    assert_invariant(chain.records(), labels=[a_label(hex_of(0)), a_label(hex_of(1))], rules=rules)
