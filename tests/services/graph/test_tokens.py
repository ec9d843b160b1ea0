import json
from dataclasses import replace
from itertools import permutations
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from tests.chains import DAY, a_chain, address
from tests.findings import a_token_finding
from tests.pipelines import scored_batch
from tests.services.graph.graphs import ETHEREUM, alert_of, hex_of, token_score, write_theft
from txhound.alerts.signal import TokenEvidence
from txhound.chain.networks import BSC
from txhound_services.graph.service import GraphService
from txhound_services.kafka.batches import BatchHeader, RevertHeader
from txhound_services.kafka.bodies import encode_scores
from txhound_services.kafka.messages import Message
from txhound_services.kafka.topics import Topic, partition_of

LINKS = """
MATCH (a:Address {stream: $stream, chain: $chain})-[link:RELATED_TO]->(b)
WHERE a.address IS NOT NULL
RETURN link {.*, from: a.address, to: b.address} AS link ORDER BY a.address, link.weight DESC
"""
RUG = a_token_finding(
    suspect=hex_of("rug"), token=TokenEvidence(token_score("rug", 1, "twin").related, ())
)


def linked(graph, **scope):
    return [row["link"]["to"] for row in graph.query(LINKS, **scope)]


def kind(graph, name):
    node = graph.node(name)
    return node and "".join(set(node["labels"]) - {"Address"})


def test_the_scores_handler_writes_a_token_with_its_links_and_a_revert_removes_them(graph):
    scored = scored_batch()
    tokens = np.zeros(1, scored.token_scores.dtype)
    tokens["address"], tokens["block"], tokens["score"] = address("rug"), 1001, 0.9
    # An address may end in zero bytes, which numpy's strings would drop.
    twin = address("twin")[:-1] + b"\0"
    tokens["related"][0, 0] = twin, 3, True, 0.3
    body = encode_scores(replace(scored, token_scores=tokens))
    context = SimpleNamespace(outage_retry=SimpleNamespace(retry=lambda action, _: action()))
    handler = GraphService(graph.settings).open(context, Topic.SCORES, partition_of(ETHEREUM))
    header = BatchHeader("v7", 1001, 1001, False, 0, chain=ETHEREUM, sequence=0)

    handler.handle(Message(0, msgspec.json.encode(header), body))

    rug = graph.node("rug")
    assert [rug[f"contract_score{part}"] for part in ("", "_block", "_bundle")] == [0.9, 1001, "v7"]
    ends = {"from": hex_of("rug"), "to": hex_of(twin)}
    scope = {"stream": graph.settings.stream, "chain": "ethereum", "block": 1001}
    facts = {"shared_wallets": 3, "same_creator": True, "weight": 0.3}
    assert graph.query(LINKS) == [{"link": ends | scope | facts}]
    assert kind(graph, "rug") == kind(graph, twin) == "Contract"

    handler.handle(
        Message(1, msgspec.json.encode(RevertHeader(1000, chain=ETHEREUM, sequence=1)), b"")
    )

    assert graph.contents() == []


def test_the_highest_sequence_replaces_the_links_and_leaves_the_wallet_score(graph):
    graph.score("rug", 0.2, sequence=9)
    for sequence, related in ((2, "old"), (3, "new"), (1, "older"), (3, "new"), (2, "old")):
        graph.score_token("rug", sequence / 10, related, "twin", sequence=sequence)

    assert (graph.node("rug")["contract_score"], graph.node("rug")["score"]) == (0.3, 0.2)
    assert linked(graph) == [hex_of("new"), hex_of("twin")]
    assert [kind(graph, name) for name in ("rug", "old", "older")] == ["Contract", None, None]


def test_in_one_call_the_later_row_wins_and_a_token_may_gain_a_link_that_another_loses(graph):
    graph.score_token("a", 0.1, "c")
    rows = [token_score("b", 0.1, "d"), token_score("a", 0.2), token_score("b", 0.3, "c")]
    graph.store.write_token_scores(ETHEREUM, 2, rows, "v1")

    assert graph.node("b")["contract_score"] == 0.3
    assert linked(graph) == [hex_of("c")]
    assert kind(graph, "c") == "Contract"


@pytest.mark.parametrize("order", list(permutations(["score", "revert blocks", "revert scores"])))
def test_in_any_order_a_reorg_leaves_no_trace_of_a_token_of_the_old_fork(graph, order):
    graph.write(a_chain().pay("alice", "rug", 1).later().token("alice", "bob", 5, "rug"))
    graph.score_token("elder", 0.7, "cousin", sequence=0)
    steps = {
        "score": lambda: graph.score_token("rug", 0.9, "twin", "elder", block=1001, sequence=1),
        "revert blocks": lambda: graph.store.revert(ETHEREUM, 1000),
        "revert scores": lambda: graph.store.revert_scores(ETHEREUM, 2, 1000),
    }
    for step in order:
        steps[step]()

    assert [kind(graph, name) for name in ("rug", "twin", "elder")] == ["Wallet", None, "Contract"]
    assert "contract_score" not in graph.node("rug")
    assert linked(graph) == [hex_of("cousin")]


def test_a_late_revert_of_blocks_or_scores_spares_the_tokens_of_the_new_fork(graph):
    graph.write(a_chain().later().token("alice", "bob", 5, "heir"))
    graph.score_token("heir", 0.8, "twin", block=1001, sequence=3)
    graph.store.revert(ETHEREUM, 1000)
    graph.store.revert_scores(ETHEREUM, 2, 1000)

    assert (graph.node("heir")["contract_score"], kind(graph, "heir")) == (0.8, "Contract")
    assert linked(graph) == [hex_of("twin")]


def test_retention_removes_old_scores_with_their_links(new_graph, small_transactions):
    graph = new_graph(graph_retention_days=1)
    chain = a_chain().token("alice", "bob", 5, "old").later(2 * DAY).pay("carol", "dave", 1)
    graph.write(chain.later().pay("carol", "dave", 1))
    for name in ("old", *range(4)):
        graph.score_token(name, 0.9, "twin", "new")
    graph.score_token("new", 0.1, "old", block=chain.block)

    graph.store.prune(ETHEREUM)

    assert "contract_score" not in graph.node("old")
    assert linked(graph) == [hex_of("old")]
    assert graph.store.counts()["addresses"] == len(["old", "new", "carol", "dave"])


def test_links_and_reverts_keep_to_their_stream_and_chain(new_graph):
    graph, other = new_graph(), new_graph()
    graph.score_token("rug", 0.9, "twin")
    graph.score_token("rug", 0.9, "cousin", chain=BSC)
    other.score_token("rug", 0.9, "stranger")
    graph.store.revert_scores(ETHEREUM, 2, 999)

    assert linked(graph) == []
    assert linked(graph, chain="bsc") == [hex_of("cousin")]
    assert linked(other) == [hex_of("stranger")]


def test_a_graph_from_before_contract_scores_opens_whole_and_gains_their_index(graph):
    write_theft(graph)
    graph.query("DROP INDEX txhound_contract_score")
    before = graph.contents()

    graph.store.prepare()
    graph.score_token("token", 0.9, "twin", block=10**6)
    graph.store.revert_scores(ETHEREUM, 2, 10**6 - 1)

    assert graph.contents() == before


def test_an_alert_makes_contracts_of_its_tokens_until_a_revision_drops_them(graph):
    graph.store.write_alerts([alert_of(RUG)])
    graph.score_token("rug", 0.9, "twin")
    graph.store.revert_scores(ETHEREUM, 2, 999)
    assert kind(graph, "rug") == kind(graph, "twin") == "Contract"

    graph.store.write_alerts(
        [
            alert_of(
                replace(
                    RUG,
                    revision=2,
                    model_signals=(replace(RUG.top_model_signal, token=TokenEvidence((), ())),),
                )
            )
        ]
    )
    assert (kind(graph, "rug"), kind(graph, "twin")) == ("Contract", None)


def test_a_trace_accuses_the_suspect_token_once_and_a_related_token_never(
    graph, run_trace, tmp_path
):
    graph.write(a_chain().pay("alice", "rug", 2).pay("alice", "twin", 1))
    graph.score_token("rug", 0.9, "twin")
    graph.score("rug", 0.1)
    graph.store.write_alerts([alert_of(RUG)])

    lines = [line.strip("│├└─ ") for line in run_trace("alice").out.splitlines()]
    root = json.loads(run_trace("rug", "--json").out)["root"]["party"]
    run_trace("twin", "--page", tmp_path / "trace.html")

    alert = f"in an alert (Medium, contract-model) {RUG.uid}"
    assert [line for line in lines if "alert" in line] == [
        f"! suspect {alert}",
        f"- related contract, not accused, {alert}",
    ]
    assert f"2 ETH ($6,000) to {hex_of('rug')}  [token score 0.90, wallet score 0.10]" in lines
    assert (root["contract_score"], root["score"]) == (0.9, 0.1)
    page = (tmp_path / "trace.html").read_text(encoding="utf-8").partition("<body>")[2]
    assert "not accused" in page
    assert "suspect" not in page
    assert 'class="role"' not in page
