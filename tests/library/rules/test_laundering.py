from itertools import pairwise

import pytest
from hypothesis import given, settings

from tests.chains import DAY, HOUR, a_chain, address, chains
from tests.library.labels.addresses import a_label
from tests.library.rules.running import assert_invariant, findings_of, signals_of, still_open
from tests.library.rules.test_poisoning import FAKE, PAYEE, USDT, VICTIM
from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase
from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM, NETWORKS

NAME = "laundering"
POOL, ROUTER = min(NETWORKS[ETHEREUM].mixer_pools), min(NETWORKS[ETHEREUM].mixer_routers)


def hex_of(name):
    return to_hex(address(name))


def found_in(chain, **options):
    return signals_of(chain.records(), NAME, **options)


def relayed(relays, pause=60, peel=0, **columns):
    chain, coins = a_chain(), 100
    for sender, recipient in pairwise(range(relays + 2)):
        chain.later(pause).pay(sender, recipient, coins, **columns)
        if peel:
            chain.pay(recipient, f"cash {recipient}", peel)
        coins -= peel + 0.001
    return chain


def fanned(collector=lambda _: "collector", chain=None):
    chain = chain or a_chain()
    for relay in range(6):
        chain.later().pay("source", relay, 10)
    for relay in range(6):
        chain.later(HOUR).pay(relay, collector(relay), 9.99)
    return chain


def mixed(deposits, pause=600):
    chain = a_chain()
    for _ in range(deposits):
        chain.later(pause).pay("depositor", ROUTER, 10).internal(ROUTER, POOL, 10)
    return chain


def a_theft():
    chain = a_chain().pay(VICTIM, PAYEE, 50).later().pay(FAKE, VICTIM, 0)
    return chain.later().pay(VICTIM, FAKE, 50)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chain", "kind", "suspects"),
    [
        (relayed(4), "pass-through", [1]),
        (relayed(4, pause=5 * HOUR, peel=8), "peel-chain", [1]),
        (fanned(), "fan", ["collector"]),
        (mixed(5), "mixer-deposits", ["depositor"]),
    ],
)
def test_each_pattern_is_one_low_finding_against_one_address(chain, kind, suspects):
    assert {signal.kind for signal in assert_invariant(chain.records())} == {kind}

    (finding,) = still_open(findings_of(chain.records()))

    assert (finding.severity, finding.phases) == (Severity.LOW, [AttackPhase.LAUNDERING])
    assert set(finding.suspects) == set(map(hex_of, suspects))


@pytest.mark.parametrize("chain", [relayed(3), relayed(2, peel=8), mixed(4)])
def test_a_short_pattern_is_evidence_and_no_alert(chain):
    assert {signal.severity for signal in found_in(chain)} == {Severity.INFORMATIONAL}
    assert findings_of(chain.records()) == []


def swept(is_known):
    chain = a_chain()
    if is_known:
        chain.pay("exchange", "customer", 1, nonce=9000)
    for user in range(0 if is_known else 9):
        chain.later().pay(f"user {user}", f"deposit {user}", 5).pay(
            f"deposit {user}", "exchange", 5
        )
    return fanned(lambda _: "exchange", chain)


def bot_loop():
    chain = a_chain()
    for _ in range(9):
        chain.later().pay("bot", "helper", 50).later().pay("helper", "bot", 50)
    return chain


def routed():
    chain = a_chain()
    for sender, recipient in pairwise(range(8)):
        chain.token(sender, recipient, 10**11, USDT)
    return chain


def rolled_forward():
    """Each withdrawal wallet pays customers, takes in deposits, and hands the rest to the next."""
    chain, coins = a_chain().pay("cold", "wallet 0", 5000), 5000
    for turn in range(60):
        wallet = f"wallet {turn}"
        chain.later(600).pay(wallet, f"customer {turn}", 200, nonce=0)
        chain.pay(f"depositor {turn}", wallet, 150)
        coins -= 50
        chain.later(600).pay(wallet, f"wallet {turn + 1}", coins, nonce=1)
    return chain


def test_a_long_chain_with_no_theft_behind_it_names_no_crowd():
    (finding,) = still_open(findings_of(relayed(60, peel=1.5).records()))
    assert (finding.suspects, finding.severity) == ([hex_of(1)], Severity.LOW)


INNOCENT = {
    "an exchange that rolls its withdrawal wallet forward": rolled_forward(),
    "sweeps to a known exchange": swept(is_known=True),
    "sweeps to an exchange that has not signed yet": swept(is_known=False),
    "payroll": fanned(lambda employee: f"savings {employee}"),
    "withdrawals from an exchange": fanned(chain=a_chain().pay("source", "x", 1, nonce=9000)),
    "a bot's loop": bot_loop(),
    "a swap through pools": routed(),
    "seasoned traders": relayed(6, nonce=80),
    "slow moves": relayed(6, pause=3 * HOUR),
    "a privacy user": mixed(9, pause=7 * DAY),
}


@pytest.mark.parametrize("name", INNOCENT)
def test_these_are_innocent(name):
    assert found_in(INNOCENT[name]) == []


def test_forged_logs_make_nobody_a_depositor():
    chain = a_chain()
    for _ in range(9):
        chain.later().pay("forger", "token", 0).token("innocent", POOL, 10**20)

    assert found_in(chain) == []


@pytest.mark.slow
def test_proceeds_join_the_theft_through_hops_and_into_a_mixer():
    chain = a_theft().pay(FAKE, "mule", 50).later(2 * DAY).pay("mule", "second", 20)
    chain.later(2 * DAY).pay("second", ROUTER, 10).internal(ROUTER, POOL, 10)

    kinds = [it.kind for it in assert_invariant(chain.records()) if it.detector == NAME]
    _, theft = still_open(findings_of(chain.records()))

    assert kinds == ["proceeds", "proceeds", "proceeds-mixed"]
    assert theft.phases == [AttackPhase.EXPLOITATION, AttackPhase.LAUNDERING]
    assert set(theft.suspects) == set(map(hex_of, [FAKE, "mule", "second"]))


def test_the_trail_ends_at_a_service_and_passes_over_swaps_refunds_and_dust():
    chain = a_theft().later().pay(FAKE, "router", 10).token("pool", FAKE, 10**10, USDT)
    chain.later().pay(FAKE, VICTIM, 5).pay(FAKE, "innocent", 0.001)
    chain.later().pay(FAKE, "airdrop", 0).token(FAKE, "innocent", 10**30, "airdrop")
    chain.later().pay(FAKE, "exchange", 30).later().pay("exchange", "customer", 30)

    (signal,) = found_in(chain, labels=[a_label(hex_of("exchange"), "service")])

    assert dict(signal.parties) == {to_hex(FAKE): "suspect", hex_of("exchange"): "service"}


def test_a_stolen_token_is_followed_though_its_worth_is_not_known():
    chain = a_chain().pay(VICTIM, PAYEE, 50).later().pay(FAKE, VICTIM, 0)
    for sender, recipient in pairwise([VICTIM, FAKE, "mule", "second"]):
        chain.later().pay(sender, "token", 0).token(sender, recipient, 10**20)

    assert [it.suspects[-1] for it in found_in(chain)] == [hex_of("mule"), hex_of("second")]


def test_what_a_suspect_sent_before_the_theft_is_not_its_proceeds():
    chain = a_chain().pay(VICTIM, PAYEE, 50).later().pay(FAKE, VICTIM, 0)

    assert found_in(chain.later().pay(FAKE, "earlier", 5).pay(VICTIM, FAKE, 50)) == []


@pytest.mark.slow
@settings(max_examples=8, deadline=None)
@given(chains(wallets=12, most_blocks=10))
def test_batches_restarts_and_reorgs_change_nothing(chain):
    for sender, recipient in pairwise(["start", 20, 21, 22, 23, 0]):
        chain.later().pay(sender, recipient, 20)

    signals = assert_invariant(chain.records(), rules={NAME: {"max_entries": 4}})

    assert "pass-through" in {signal.kind for signal in signals}
