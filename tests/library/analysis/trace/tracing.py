"""Small chains to trace, and a trace of one with no scan beside it."""

from unittest.mock import patch

import msgspec
from hypothesis import strategies as st

from tests.chains import a_chain, address
from tests.library.rules.events import USDT, usdt
from txhound.analysis.trace import files
from txhound.analysis.trace.results import TracedAddress, TraceRequest
from txhound.chain.addresses import to_hex
from txhound.chain.transfers import contracts_in
from txhound.settings import Settings
from txhound.sources.history import History


def hex_of(name):
    return to_hex(address(name))


NAMES = {hex_of(name): name for name in [*"abcde", "hub", "pool", *range(10), bytes(20)]}


def paying(*payments):
    """Each payment, as in "a b 5", is in a block of its own."""
    chain = a_chain()
    for payment in payments:
        chain.later().pay(*payment.split())
    return chain


def trace_of(chain, start, labels=(), settings=None, **request):
    records = chain.records()

    def unscored(_, addresses):
        return {it: TracedAddress(to_hex(it), it in contracts_in(records)) for it in addresses}

    with patch.object(files._FileLedger, "parties", unscored):
        asked = TraceRequest(hex_of(start), **request)
        return files.trace_history(History.of(records), None, asked, settings or Settings(), labels)


def traced(chain, start, **request):
    return msgspec.to_builtins(trace_of(chain, start, **request).root)


def outline(step):
    """Each address with its branches, or with the reason that it has none."""
    branches = [outline(branch) for branch in step["branches"]]
    return NAMES[step["party"]["address"]], step["stop"] or branches


@st.composite
def mixed_chains(draw):
    """Six wallets pay each other in the coin and in two tokens, in loops and in swaps."""
    chain = a_chain().pay("a", "b", 5).token("a", "b", 5)
    wallet = st.sampled_from([*"abcde", "pool"])
    for _ in range(draw(st.integers(1, 25))):
        if draw(st.booleans()):
            chain.later()
        one, other, amount = draw(wallet), draw(wallet), draw(st.sampled_from([1e-4, 1, 3, 40]))
        form = draw(st.sampled_from(["coin", "coin", "usdt", "token", "buy", "sell"]))
        chain.pay(one, other, amount * (form in ("coin", "buy")))
        if form in ("usdt", "sell"):
            chain.token(one, other, usdt(amount * 2000), USDT)
        if form == "token":
            chain.token(one, other, 7)
        if form == "buy":
            chain.token(other, one, usdt(amount * 2000), USDT)
        if form == "sell":
            chain.internal(other, one, amount)
    return chain
