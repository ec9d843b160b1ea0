import pytest

from tests.chains import ETH, a_chain
from tests.library.analysis.trace.tracing import hex_of, outline, paying, traced
from txhound.analysis.trace import walk
from txhound.errors import InputError


def test_forward_a_hop_counts_only_after_the_funds_arrived():
    root = traced(paying("b d 9", "b c 7", "a b 5", "b c 2"), "a")

    assert outline(root) == ("a", [("b", [("c", "end")])])
    assert root["branches"][0]["branches"][0]["hop"]["amount_exact"] == str(2 * ETH)


def test_backward_a_hop_counts_only_before_the_funds_left():
    root = traced(paying("b a 1", "c b 5", "b a 1", "d b 9"), "a", backward=True)

    assert outline(root) == ("a", [("b", [("c", "end")])])


@pytest.mark.parametrize(
    ("place", "reached"),
    [({}, [("d", "end")]), ({"transaction_index": None}, [("c", "end"), ("d", "end")])],
    ids=["order known", "order unknown"],
)
def test_within_a_block_the_order_counts_where_the_source_gave_it(place, reached):
    chain = a_chain().pay("b", "c", 2, **place).pay("a", "b", 5, **place).pay("b", "d", 1, **place)

    assert outline(traced(chain, "a")) == ("a", [("b", reached)])


def test_funds_are_followed_through_a_contract_within_one_transaction():
    root = traced(a_chain().pay("a", "b", 5).internal("b", "c", 5), "a")

    assert outline(root) == ("a", [("b", [("c", "end")])])
    assert root["branches"][0]["party"]["contract"]


def test_a_cycle_is_shown_once_and_not_followed():
    root = traced(paying("a a 9", "a b 5", "b a 4", "a b 3"), "a", depth=9)

    assert outline(root) == ("a", [("b", [("a", "cycle")])])


def test_an_address_that_is_reached_again_later_is_followed_once():
    root = traced(paying("a b 5", "a c 4", "c b 4", "b d 9"), "a")

    assert outline(root) == ("a", [("b", [("d", "end")]), ("c", [("b", "repeat")])])


def test_an_address_passes_on_the_funds_of_every_way_that_reaches_it():
    root = traced(paying("a c 4", "c b 4", "b e 4", "a b 5", "b d 5"), "a")

    assert outline(root) == ("a", [("b", [("d", "end"), ("e", "end")]), ("c", [("b", "repeat")])])


def test_the_largest_branches_are_followed_and_the_rest_are_counted():
    root = traced(paying("a b 3", "a c 5", "a d 1", "a b 3", "a e 2"), "a", branches=2)

    assert outline(root) == ("a", [("b", "end"), ("c", "end")])
    assert root["left_out"] == 2


@pytest.mark.parametrize(
    ("flags", "stop"), [({"depth": 1}, "depth"), ({"max_nodes": 3}, "node-limit")]
)
def test_a_limit_is_named_only_where_more_lies_beyond_it(flags, stop):
    root = traced(paying("a b 5", "a c 4", "b d 1", "b e 1"), "a", **flags)

    assert outline(root) == ("a", [("b", stop), ("c", "end")])
    assert root["branches"][0]["left_out"] == 2


def test_a_hub_stops_a_trace_unless_it_is_the_start():
    chain = paying("a hub 5", *(f"hub {customer} 1" for customer in range(4)))

    assert outline(traced(chain, "a", hub_degree=4)) == ("a", [("hub", "hub")])
    assert len(traced(chain, "hub", hub_degree=4)["branches"]) == 4


def test_dust_and_unpriced_tokens_are_not_followed_and_make_no_hub():
    chain = paying("a b 5", "b c 5", *(f"b {stranger} 0.0001" for stranger in range(4)))
    root = traced(chain.token("b", "d", 9).token("b", "e", 9), "a", hub_degree=2)

    assert outline(root) == ("a", [("b", [("c", "end")])])


def test_one_token_is_followed_exactly_until_it_is_burnt_and_forgeries_are_marked():
    chain = a_chain().pay("a", "token", 1).token("a", "b", 2**200).token("a", "b", 1)
    chain.token("a", "d", 7, token="other").token("b", bytes(20), 5).token(bytes(20), "e", 5)
    root = traced(chain.pay("forger", "token", 0).token("a", "c", 9), "a", token=hex_of("token"))

    assert outline(root) == ("a", [("b", [(bytes(20), "reserved")]), ("c", "end")])
    hops = [branch["hop"] for branch in root["branches"]]
    assert [(h["amount_exact"], h["unsigned"]) for h in hops] == [(str(2**200 + 1), 0), ("9", 1)]


def test_blocks_bound_what_leaves_the_start_and_nothing_later():
    chain = paying("a d 9", "a b 5", "a e 1", "b c 5")

    root = traced(chain, "a", first_block=1002, last_block=1002)

    assert outline(root) == ("a", [("b", [("c", "end")])])


def test_too_many_transfers_stop_a_branch_and_refuse_a_start(monkeypatch):
    monkeypatch.setattr(walk, "MAX_TRANSFERS", 3)
    chain = paying("a b 5", *["b c 1"] * 3)

    assert outline(traced(chain, "a")) == ("a", [("b", "busy")])
    with pytest.raises(InputError, match="narrow them with --from-block"):
        traced(chain, "b")


def test_an_address_that_the_files_lack_is_not_called_clean():
    with pytest.raises(InputError, match="does not make it clean"):
        traced(paying("a b 5"), "e")
