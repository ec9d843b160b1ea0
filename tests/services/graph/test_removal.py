from itertools import permutations

import pytest

from tests.chains import DAY, a_chain, a_phishing_chain, address, through
from tests.findings import a_finding
from tests.services.graph.graphs import ETHEREUM, alert_of, hex_of
from txhound.chain.networks import BSC, NETWORKS
from txhound_services.graph import removal

pytestmark = pytest.mark.usefixtures("small_transactions")


def test_a_revert_leaves_the_graph_as_if_the_fork_had_never_been(new_graph):
    chain = a_chain().pay("alice", "vault", 1).token("alice", "bob", 5)
    chain.later().pay("founder", None, 1, contract_address=address("vault"))
    for payee in range(7):
        chain.pay("alice", payee, 1).token("bob", payee, 5).token("bob", payee, 5, f"coin {payee}")
    forked, straight = new_graph(), new_graph()
    forked.write(chain)
    forked.score("stranger", 0.9, block=1001)
    straight.store.write_blocks(ETHEREUM, through(chain.records(), 1000))
    for graph in (forked, straight):
        graph.score("alice", 0.1, block=1000)

    straight.store.revert_scores(ETHEREUM, 99, 1000)

    for _ in range(2):
        forked.store.revert(ETHEREUM, 1000)
        forked.store.revert_scores(ETHEREUM, 99, 1000)

    assert forked.contents() == straight.contents() != []


@pytest.mark.parametrize("order", list(permutations(["orphaned", "revert", "final"])))
def test_in_any_order_a_revert_voids_the_old_forks_scores_and_no_others(graph, order):
    steps = {
        "orphaned": lambda: graph.score("orphan", 0.9, block=1001, sequence=1),
        "revert": lambda: graph.store.revert_scores(ETHEREUM, 2, 1000),
        "final": lambda: graph.score("heir", 0.8, block=1001, sequence=3),
    }
    for step in order:
        steps[step]()
    graph.score("elder", 0.7, block=1000, sequence=0)

    assert graph.node("orphan") is None
    assert (graph.node("heir")["score"], graph.node("elder")["score"]) == (0.8, 0.7)


def test_a_revert_keeps_alerts_and_the_addresses_that_they_name(graph):
    graph.write(a_chain().pay("alice", "thief", 1))
    graph.store.write_alerts([alert_of(a_finding(suspect=hex_of("thief")))])

    graph.store.revert(ETHEREUM, 999)

    expected = {"addresses": 1, "contracts": 0, "transfers": 0, "scored": 0, "alerts": 1}
    assert graph.store.counts() == expected


def test_retention_removes_old_transfers_and_scores_and_keeps_alerts_and_contracts(new_graph):
    graph = new_graph(graph_retention_days=30)
    chain = a_phishing_chain(victims=10).token("mule", "bob", 5)
    graph.score("mule", 0.7, block=chain.block)
    chain.later(DAY).pay("alice", "bob", 1).later(30 * DAY).pay("bob", "carol", 1)
    chain.later().pay("bob", "carol", 0)
    graph.write(chain)
    graph.score("carol", 0.1, block=chain.block)
    graph.store.write_alerts([alert_of(a_finding(suspect=hex_of("thief")))])

    assert (graph.store.prune(ETHEREUM), graph.store.prune(ETHEREUM)) == (12, 0)

    expected = {"addresses": 5, "contracts": 1, "transfers": 2, "scored": 1, "alerts": 1}
    assert graph.store.counts() == expected
    assert graph.node("mule") is None


def test_old_blocks_and_scores_that_come_again_are_pruned_again(new_graph):
    graph = new_graph(graph_retention_days=1)
    chain = a_chain().pay("alice", "bob", 1).later(2 * DAY).pay("carol", "dave", 1)
    graph.write(chain.later().pay("carol", "dave", 1))
    graph.store.prune(ETHEREUM)
    pruned = graph.contents()

    graph.store.write_blocks(ETHEREUM, through(chain.records(), 1000))
    assert graph.store.prune(ETHEREUM) == 1
    graph.score("alice", 0.5, block=1000)
    graph.store.prune(ETHEREUM)

    assert graph.contents() == pruned


def test_retention_counts_from_the_newest_block_of_each_chain_not_from_today(new_graph):
    graph = new_graph(graph_retention_days=1)
    assert graph.store.prune(ETHEREUM) == 0
    for chain, time in ((ETHEREUM, 1_550_000_000), (BSC, 1_750_000_000)):
        graph.write(a_chain(time=time).pay("alice", "bob", 1).later().pay("bob", "carol", 1), chain)

    assert [graph.store.prune(chain) for chain in NETWORKS] == [0] * len(NETWORKS)


def test_a_reverted_block_does_not_age_what_came_before_it(new_graph):
    graph = new_graph(graph_retention_days=1)
    chain = a_chain().pay("alice", "bob", 1).later(2 * DAY).pay("carol", "dave", 1)
    graph.write(chain.later().pay("carol", "dave", 1))
    graph.store.revert(ETHEREUM, 1000)

    assert graph.store.prune(ETHEREUM) == 0


@pytest.mark.parametrize(
    ("days", "kept"),
    [
        ([0, 1, 2, 30_000], [0, 1, 2, 3]),
        ([0, 1, -15_000, 2, 3], [0, 1, 2, 3, 4]),
        ([30_000, 0, 1, 20, 21], [3, 4]),
        ([0, 20, -15_000, 21, 22], [1, 2, 3, 4]),
    ],
    ids=["late and last", "early", "late and first", "early, beside expired blocks"],
)
def test_one_absurd_time_neither_wipes_the_graph_nor_stops_its_retention(new_graph, days, kept):
    graph = new_graph(graph_retention_days=10)
    for block, day in enumerate(days):
        graph.write(a_chain(block=block, time=1_700_000_000 + day * DAY).pay(block, "bob", 1))
        graph.score(block, 0.5, block=block)
        graph.store.prune(ETHEREUM)

    assert [transfer["block"] for transfer in graph.transfers()] == kept
    assert graph.store.counts()["scored"] == len(kept)


def test_without_a_retention_nothing_is_pruned(graph):
    graph.write(a_chain().pay("alice", "bob", 1).later(4000 * DAY).pay("carol", "dave", 1))

    assert graph.store.prune(ETHEREUM) == 0
    assert graph.store.counts()["transfers"] == 2


@pytest.mark.parametrize(
    "cypher", [removal.OLDEST_BLOCKS, removal.PRUNE_TRANSFERS], ids=["check", "removal"]
)
def test_pruning_reads_only_the_oldest_transfers(graph, cypher):
    chain = a_chain()
    for _ in range(200):
        chain.later().pay("alice", "bob", 1)
    graph.write(chain)

    assert graph.database_hits(cypher, block=-1, limit=2, last_block=0) < 50
