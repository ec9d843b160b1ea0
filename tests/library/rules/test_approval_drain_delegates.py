import pytest

from tests.chains import address
from tests.library.labels.addresses import a_label
from tests.library.rules.events import NOBODY, USDT, WETH, EventChain, hexes, usdt, with_role
from tests.library.rules.running import assert_invariant, signals_of
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.delegations import Authorization, pack_authorizations

SUM = usdt(5000)


def delegate(chain, owner, code="sweeper", sponsor="sponsor", nonce=40):
    signed = pack_authorizations([Authorization(address(owner), address(code), nonce)])
    return chain.call(sponsor, owner, authorizations=signed)


def swept(owners, collector=lambda _: "collector", nonce=40, chain=None):
    """Each has another sponsor, so that only the crowd gives the delegate away."""
    chain = chain or EventChain()
    for owner in owners:
        delegate(chain, owner, sponsor=f"sponsor of {owner}", nonce=nonce)
        chain.token(owner, collector(owner), SUM, USDT)
    return chain


def signals(chain, **settings):
    return signals_of(chain.records(), "approval-drain", **settings)


@pytest.mark.parametrize("has_authorization", [True, False])
def test_a_stranger_that_empties_a_delegating_account_is_high(has_authorization):
    chain = EventChain().call("owner", "shop", nonce=39)
    if has_authorization:
        delegate(chain, "owner", sponsor="thief")
    else:
        chain.call("thief", "owner")
    chain.token("owner", "thief", SUM, USDT).internal("owner", "thief", 3)

    (signal,) = assert_invariant(chain.records())

    assert (signal.kind, signal.severity) == ("sweep", Severity.HIGH)
    assert (set(signal.suspects), with_role(signal, Role.VICTIM)) == (
        hexes("thief"),
        hexes("owner"),
    )


def test_a_delegate_that_pays_one_collector_for_many_strangers_is_a_sweeper():
    assert signals(swept("ab")) == []

    third, fourth = assert_invariant(swept("abcd").records())

    assert [with_role(it, Role.VICTIM) for it in (third, fourth)] == [hexes(*"abc"), hexes("d")]
    assert (third.severity, set(third.suspects)) == (Severity.HIGH, hexes("collector"))
    assert with_role(third, Role.CONTRACT) == hexes("sweeper")


def test_coins_that_a_sweeper_passes_on_as_they_arrive_are_reported_and_the_payer_is_not():
    chain = swept("abc").call("friend", "a", "", coins=2).internal("a", "collector", 2)
    assert set(signals(chain)[-1].suspects) == hexes("collector")
    assert with_role(signals(chain)[-1], Role.VICTIM) == hexes("a")


def test_a_delegation_to_an_accused_or_listed_delegate_is_warned_of_once():
    accused = delegate(delegate(swept("abc"), "next"), "next")
    listed = delegate(EventChain(), "next")
    for found in (signals(accused)[1:], signals(listed, labels=[a_label(*hexes("sweeper"))])):
        (warning,) = found
        assert (warning.kind, warning.severity, warning.phase) == (
            "delegation",
            Severity.MEDIUM,
            None,
        )
        assert with_role(warning, Role.VICTIM) == hexes("next")
    assert signals(listed) == []


def deposit_wallets():
    chain = EventChain().call("exchange", "customer", coins=1, nonce=9000)
    return swept("abcdef", lambda _: "exchange", nonce=0, chain=chain)


HONEST = {
    "sponsored payments to different shops": lambda: swept("abcdef", lambda it: f"shop of {it}"),
    "an exchange's deposit wallets": deposit_wallets,
    "a sponsored swap": lambda: (
        delegate(EventChain(), "owner")
        .token("owner", "sponsor", SUM, USDT)
        .token("sponsor", "owner", 2 * 10**18, WETH)
    ),
    "a busy relayer's fee": lambda: delegate(
        EventChain().call("sponsor", "shop", nonce=9000), "owner"
    ).token("owner", "sponsor", usdt(80), USDT),
    "the owner's own batch": lambda: delegate(EventChain(), "owner", sponsor="owner").token(
        "owner", "shop", SUM, USDT
    ),
    "an ended delegation": lambda: delegate(swept("ab"), "c", NOBODY).token(
        "c", "collector", SUM, USDT
    ),
}


@pytest.mark.parametrize("case", HONEST)
def test_an_honest_use_of_a_delegate_is_no_sweep(case):
    assert signals(HONEST[case]()) == []
