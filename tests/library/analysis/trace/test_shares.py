import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.library.analysis.trace.tracing import (
    hex_of,
    mixed_chains,
    outline,
    paying,
    trace_of,
    traced,
)
from tests.library.labels.addresses import a_label
from tests.library.rules.events import USDT, usdt
from txhound.analysis.trace.walk import steps_of
from txhound.chain.networks import ETHEREUM, NETWORKS

WETH = NETWORKS[ETHEREUM].wrapped_coin
EXCHANGE = [a_label(hex_of("hub"), "service", name="An Exchange")]


def hops(trace):
    return [(it.hop.traced_text, it.hop.traced_usd) for it in steps_of(trace.root) if it.hop]


def test_funds_that_meet_other_funds_go_on_in_proportion():
    trace = trace_of(paying("e b 90", "a b 10", "b c 50", "b d 1000"), "a")

    assert hops(trace) == [("10 ETH", 30_000), ("5 ETH", 15_000), ("5 ETH", 15_000)]
    assert trace.traced_usd == 30_000


def test_a_remnant_among_other_funds_implicates_nobody():
    chain = paying("a b 10", "b c 9.9999", "e b 50", "b hub 50", "a d 0.002")

    trace = trace_of(chain, "a", EXCHANGE, coin_dollars=100)

    assert [dollars for _, dollars in hops(trace)] == [1000, 999.99, 0.2]
    assert trace.services == ()


def test_a_named_service_ends_the_trace_and_is_listed_even_beyond_the_branches():
    chain = paying("a b 9", "a hub 2", "b hub 9", "hub c 5000")

    trace = trace_of(chain, "a", EXCHANGE, branches=1)

    assert outline(traced(chain, "a", labels=EXCHANGE, branches=1)) == (
        "a",
        [("b", [("hub", "service")])],
    )
    (service,) = trace.services
    assert (service.name, service.amount_text, service.value_usd) == (
        "An Exchange",
        "11 ETH",
        33_000,
    )


def test_a_share_is_carried_through_a_swap_into_another_asset():
    chain = paying("e b 10", "a b 10").later().pay("b", "pool", 20)
    chain.token("pool", "b", usdt(58_000), USDT)
    chain.later().pay("b", USDT, 0).token("b", "c", usdt(58_000), USDT)

    trace = trace_of(chain, "a")

    assert hops(trace) == [("10 ETH", 30_000), ("29,000 USDT", 29_000)]
    assert [(swap.gave, swap.got) for swap in trace.swaps] == [("20 ETH", "58,000 USDT")]
    assert hops(trace_of(chain, "c", backward=True, branches=1))[1] == ("10 ETH", 29_000)


def test_wrapping_the_coin_is_no_hop():
    chain = paying("a b 5").later().pay("b", WETH, 5)
    chain.later().pay("b", WETH, 0).token("b", "c", 5 * 10**18, WETH)

    assert hops(trace_of(chain, "a")) == [("5 ETH", 15_000), ("5 WETH", 15_000)]


@pytest.mark.parametrize("change", [{"units": usdt(2), "token": USDT}, {"units": 10**30}])
def test_a_trifle_or_a_made_up_token_in_return_does_not_hide_a_payment(change):
    chain = paying("a b 100").later().pay("b", "c", 100).token("c", "b", **change)

    assert outline(traced(chain, "a")) == ("a", [("b", [("c", "end")])])


def test_an_unpriced_token_that_was_bought_at_a_market_is_followed():
    chain = paying("a b 5").later().pay("b", "hub", 5).token("hub", "b", 700)
    chain.later().pay("b", "token", 0).token("b", "c", 700)

    assert hops(trace_of(chain, "a", EXCHANGE))[1] == (
        f"700 base units of token {hex_of('token')}",
        15_000,
    )


def test_those_who_paid_the_start_are_its_victims_at_the_given_price():
    chain = paying("c a 1", "d a 4", "c a 2", "a b 7", "b a 1")

    trace = trace_of(chain, "a", coin_dollars=200)

    assert [(it.address, it.value_usd, len(it.transfers)) for it in trace.victims] == [
        (hex_of("d"), 800, 1),
        (hex_of("c"), 600, 2),
    ]
    assert trace.prices == {"ETH": 200}


@pytest.mark.slow
@given(mixed_chains(), st.booleans())
def test_no_hop_or_service_gets_more_than_left_the_start(chain, backward):
    pool = [a_label(hex_of("pool"), "service")]

    trace = trace_of(chain, "a", pool, backward=backward, depth=9)

    assert all(dollars <= trace.traced_usd for _, dollars in hops(trace))
    assert all(service.value_usd <= trace.traced_usd + 0.01 for service in trace.services)
    assert all(int(it.traced_exact) <= int(it.amount_exact) for it in trace.transfers)
