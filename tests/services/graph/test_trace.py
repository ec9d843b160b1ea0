import json
import socket

import pytest

from tests.chains import DAY, ETH, a_chain
from tests.services.graph.graphs import ETHEREUM, hex_of, write_theft
from txhound.chain.networks import BSC

NAMES = {hex_of(name): name for name in ["a", "b", "c", "d", "e", "hub", *range(10), bytes(20)]}


def paying(*payments):
    """Each payment, as in "a b 5", is in a block of its own."""
    chain = a_chain()
    for payment in payments:
        chain.later().pay(*payment.split())
    return chain


def outline(step):
    """Each address with its branches, or with the reason that it has none."""
    branches = [outline(branch) for branch in step["branches"]]
    return NAMES[step["party"]["address"]], step["stop"] or branches


@pytest.fixture
def traced(graph, run_trace):
    def traced(chain, start, *flags):
        graph.write(chain)
        ending = run_trace(start, "--json", *flags)
        assert ending.code == 0, ending.err
        return json.loads(ending.out)["root"]

    return traced


def test_forward_a_hop_counts_only_after_the_funds_arrived(traced):
    root = traced(paying("b d 9", "b c 7", "a b 5", "b c 2"), "a")

    assert outline(root) == ("a", [("b", [("c", "end")])])
    assert root["branches"][0]["branches"][0]["hop"]["amount_exact"] == str(2 * ETH)


def test_backward_a_hop_counts_only_before_the_funds_left(traced):
    root = traced(paying("b a 1", "c b 5", "b a 1", "d b 9"), "a", "--backward")

    assert outline(root) == ("a", [("b", [("c", "end")])])


@pytest.mark.parametrize(
    ("place", "reached"),
    [({}, [("d", "end")]), ({"transaction_index": None}, [("c", "end"), ("d", "end")])],
    ids=["order known", "order unknown"],
)
def test_within_a_block_the_order_counts_where_the_source_gave_it(traced, place, reached):
    chain = a_chain().pay("b", "c", 2, **place).pay("a", "b", 5, **place).pay("b", "d", 1, **place)

    assert outline(traced(chain, "a")) == ("a", [("b", reached)])


def test_funds_are_followed_through_a_contract_within_one_transaction(traced):
    root = traced(a_chain().pay("a", "b", 5).internal("b", "c", 5), "a")

    assert outline(root) == ("a", [("b", [("c", "end")])])
    assert root["branches"][0]["party"]["contract"]


def test_a_cycle_is_shown_once_and_not_followed(traced):
    root = traced(paying("a a 9", "a b 5", "b a 4", "a b 3"), "a", "--depth", 9)

    assert outline(root) == ("a", [("b", [("a", "cycle")])])


def test_an_address_that_is_reached_again_later_is_followed_once(traced):
    root = traced(paying("a b 5", "a c 4", "c b 4", "b d 9"), "a")

    assert outline(root) == ("a", [("b", [("d", "end")]), ("c", [("b", "repeat")])])


def test_an_address_that_is_reached_sooner_by_a_longer_way_is_followed_again(traced):
    root = traced(paying("a c 4", "c b 4", "b e 4", "a b 5", "b d 5"), "a")

    again = ("b", [("d", "end"), ("e", "end")])
    assert outline(root) == ("a", [("b", [("d", "end")]), ("c", [again])])


def test_the_largest_branches_are_followed_and_the_rest_are_counted(traced):
    root = traced(paying("a b 3", "a c 5", "a d 1", "a b 3", "a e 2"), "a", "--branches", 2)

    assert outline(root) == ("a", [("b", "end"), ("c", "end")])
    assert root["left_out"] == 2


@pytest.mark.parametrize(
    ("flags", "stop"), [(("--depth", 1), "depth"), (("--max-nodes", 3), "node-limit")]
)
def test_a_limit_is_named_only_where_more_lies_beyond_it(traced, flags, stop):
    root = traced(paying("a b 5", "a c 4", "b d 1", "b e 1"), "a", *flags)

    assert outline(root) == ("a", [("b", stop), ("c", "end")])
    assert root["branches"][0]["left_out"] == 2


def test_a_hub_stops_a_trace_unless_it_is_the_start(traced):
    chain = paying("a hub 5", *(f"hub {customer} 1" for customer in range(4)))

    assert outline(traced(chain, "a", "--hub-degree", 4)) == ("a", [("hub", "hub")])
    assert len(traced(chain, "hub", "--hub-degree", 4)["branches"]) == 4


def test_dust_and_tokens_are_not_followed_and_make_no_hub(traced):
    chain = paying("a b 5", "b c 5", *(f"b {stranger} 0.0001" for stranger in range(4)))
    root = traced(chain.token("b", "d", 9).token("b", "e", 9), "a", "--hub-degree", 2)

    assert outline(root) == ("a", [("b", [("c", "end")])])


def test_one_token_is_followed_exactly_until_it_is_burnt_and_forgeries_are_marked(traced):
    chain = a_chain().pay("a", "token", 1).token("a", "b", 2**200).token("a", "b", 1)
    chain.token("a", "d", 7, token="other").token("b", bytes(20), 5).token(bytes(20), "e", 5)
    root = traced(
        chain.pay("forger", "token", 0).token("a", "c", 9), "a", "--token", hex_of("token")
    )

    assert outline(root) == ("a", [("b", [(bytes(20), "reserved")]), ("c", "end")])
    hops = [branch["hop"] for branch in root["branches"]]
    assert [(h["amount_exact"], h["unsigned"]) for h in hops] == [(str(2**200 + 1), 0), ("9", 1)]


def test_the_tree_shows_amounts_times_hashes_scores_alerts_and_stops(graph, run_trace):
    write_theft(graph)

    tree = run_trace("alice", "--hub-degree", 9, "--branches", 1, "--depth", 2).out

    for expected in (
        f"└─ 4 ETH to {hex_of('thief')}  [score 0.97]",
        f"9 ETH in 2 transfers to {hex_of('mule')}",
        f"2020-09-13 13:26:52 UTC  {graph.transfers()[1]['transaction_hash']}",
        "suspect in an alert (Medium, wallet-model)",
        "1 more recipient left out",
        "stopped at --depth: 1 recipient beyond",
    ):
        assert expected in tree


def test_a_trace_says_what_retention_has_removed(graph, new_graph, run_trace):
    graph.write(paying("a b 5").later(2 * DAY).pay("c", "a", 1).later().pay("c", "a", 1))
    new_graph(stream=graph.settings.stream, graph_retention_days=1).store.prune(ETHEREUM)

    tree = run_trace("a").out

    assert "sent none in this graph" in tree
    assert "Retention has removed the transfers up to block 1001" in tree


def test_the_chain_is_found_unless_one_is_named(graph, run_trace):
    graph.write(paying("a b 5"), BSC)

    assert "5 BNB" in run_trace("a").out
    assert "on Polygon" in run_trace("a", "--chain", "polygon").err


@pytest.mark.parametrize("arguments", [["e"], ["a", "--token", hex_of("e")]])
def test_an_address_or_token_that_is_not_in_the_graph_is_an_error(graph, run_trace, arguments):
    graph.write(paying("a b 5"))

    ending = run_trace(*arguments)

    assert (ending.code, ending.out) == (2, "")
    assert f"{hex_of('e')} is not in the graph" in ending.err


def test_neo4j_being_down_is_an_error_and_leaves_no_page(run_trace, monkeypatch, tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TXHOUND_NEO4J_URI", f"bolt://127.0.0.1:{unanswered.getsockname()[1]}")
        ending = run_trace("a", "--page", tmp_path / "trace.html")

    assert (ending.code, ending.out) == (2, "")
    assert "nothing was traced. Neo4j at" in ending.err
    assert list(tmp_path.iterdir()) == []
