import pytest

from tests.chains import wei
from tests.library.rules.events import NOBODY, WETH, EventChain, hexes, with_role
from tests.library.rules.running import assert_invariant, signals_of
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role
from txhound.chain.events import ORDER_FULFILLED

SEAPORT = bytes.fromhex("0000000000000068f116a894984e2db1123eb395")
COIN, TOKEN, NFT = range(3)


def fill(chain, ids, consideration, *, offerer="owner", market=SEAPORT, to="thief"):
    """Log an order for some NFTs. An item of the consideration is type, asset, units, recipient."""
    offer = [len(ids), *(word for id_ in ids for word in (NFT, "apes", id_, 1))]
    asked = [word for kind, asset, *rest in consideration for word in (kind, asset, 0, *rest)]
    head = [1, to, 4 * 32, (4 + len(offer)) * 32]
    data = [*head, *offer, len(consideration), *asked]
    chain.log(market, ORDER_FULFILLED, [offerer, NOBODY], data)
    for id_ in ids:
        chain.token(offerer, to, id_, "apes", is_nft=True)
    return chain


def a_call(filler="thief", market=SEAPORT, **call):
    return EventChain().call(filler, market, **call)


def verdicts(chain):
    signals = signals_of(chain.records(), "approval-drain")
    return [(it.severity, set(it.suspects)) for it in signals]


@pytest.mark.parametrize(
    "consideration", [[], [(NFT, "apes", 1, "thief")], [(COIN, NOBODY, 1, "owner")]]
)
def test_nfts_sold_for_nothing_or_for_one_wei_are_a_drain(consideration):
    (signal,) = assert_invariant(fill(a_call(), [1, 2, 3], consideration).records())
    assert (signal.kind, signal.severity) == ("sale", Severity.HIGH)
    assert [with_role(signal, it) for it in (Role.SUSPECT, Role.VICTIM)] == [
        hexes("thief"),
        hexes("owner"),
    ]


def test_one_nft_may_be_a_gift_and_a_copy_of_seaport_may_be_lying():
    assert verdicts(fill(a_call(), [1], [])) == [(Severity.MEDIUM, hexes("thief"))]
    copy = fill(a_call(market="copy"), [1, 2], [], market="copy")
    assert verdicts(copy) == [(Severity.MEDIUM, hexes("thief"))]
    assert verdicts(fill(a_call(market="copy"), [1, 2], [], market="copy", to="bystander")) == []


def test_a_marketplaces_relayer_is_not_the_suspect():
    chain = fill(a_call("relayer", nonce=9000), [1, 2], [])
    assert verdicts(chain) == [(Severity.HIGH, hexes("thief"))]


HONEST = {
    "a sale for coins": lambda: fill(a_call(coins=2), [1, 2], [(COIN, NOBODY, wei(2), "owner")]),
    "a sale that pays the owner's other wallet": lambda: fill(
        a_call(), [1, 2], [(TOKEN, WETH, wei(2), "vault")]
    ),
    "a barter": lambda: fill(a_call(), [1, 2], [(NFT, "cats", 1, "owner")]),
    "the owner's own bulk transfer": lambda: fill(a_call("owner"), [1, 2], []),
}


@pytest.mark.parametrize("case", HONEST)
def test_an_honest_order_is_no_drain(case):
    assert verdicts(HONEST[case]()) == []
