import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import DAY
from tests.library.analysis.trace.tracing import mixed_chains, paying, trace_of
from tests.services.graph.graphs import ETHEREUM, hex_of, write_theft
from txhound.analysis.trace.results import TraceRequest
from txhound.chain.networks import BSC
from txhound_services.graph.ledger import trace_graph


@settings(max_examples=12)
@given(mixed_chains(), st.booleans(), st.sampled_from([None, "token"]), st.integers(2, 6))
def test_the_graph_and_the_files_give_the_same_trace(new_graph, chain, backward, token, hub_degree):
    graph = new_graph()
    graph.write(chain)
    asked = {"backward": backward, "token": token and hex_of(token), "hub_degree": hub_degree}

    through_graph = trace_graph(None, TraceRequest(hex_of("a"), **asked), graph.settings, [])

    assert through_graph == trace_of(chain, "a", settings=graph.settings, **asked)


def test_the_tree_shows_amounts_times_hashes_scores_alerts_and_stops(graph, run_trace):
    write_theft(graph)

    tree = run_trace("alice", "--hub-degree", 9, "--branches", 1, "--depth", 2).out

    for expected in (
        f"└─ 4 ETH ($12,000) to {hex_of('thief')}  [score 0.97]",
        f"2.87 ETH ($8,606) in 2 transfers to {hex_of('mule')}",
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

    assert "sent none in this history" in tree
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
