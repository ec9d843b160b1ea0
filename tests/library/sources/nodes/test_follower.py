import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.library.sources.nodes.conftest import FollowerClient, a_pool
from tests.library.sources.nodes.fake_node import FakeNode, failing
from txhound.chain.networks import POLYGON
from txhound.errors import InputError
from txhound.sources.nodes.blocks import records_in


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.booleans()), max_size=8))
def test_whatever_forks_come_between_polls_it_ends_on_the_nodes_chain(steps):
    with FakeNode() as node:
        client = FollowerClient(a_pool(node.grow(6))).poll()
        for depth, longer, looks in steps:
            node.orphan(depth).grow(depth + longer)
            if looks:
                client.poll()

        assert client.poll().chain == node.chain()


def test_a_fork_amid_a_fetch_passes_on_no_block_that_is_known_to_be_orphaned(node):
    client = FollowerClient(a_pool(node.grow(2), node_concurrency=1)).poll()
    node.grow(4)

    def fork(request):
        if request["params"][:1] == [hex(5)] and len(node.blocks) == 6:
            node.orphan(3).grow(3)

    node.on_request = fork

    assert (client.poll().chain, client.forks) == (node.chain(), [])


def test_a_node_that_lags_is_waited_for(node):
    client = FollowerClient(a_pool(node.grow(9))).poll()
    node.head -= 4

    for _ in range(5):
        client.poll()

    assert (len(client.chain), client.forks) == (9, [])


def test_a_shorter_fork_is_followed_only_if_it_lasts(node):
    client = FollowerClient(a_pool(node.grow(9))).poll()
    node.orphan(4).grow(1)

    assert client.poll().poll().forks == []
    assert (client.poll().chain, client.forks) == (node.chain(), [4])


@pytest.mark.parametrize(("confirmations", "behind"), [(0, 0), (3, 3), ("Finalized", 5)])
def test_it_stays_as_far_behind_as_asked_and_sees_no_shallower_fork(node, confirmations, behind):
    client = FollowerClient(a_pool(node.grow(12), confirmations=confirmations)).poll()

    node.orphan(behind).grow(behind + 2)

    assert (client.poll().chain, client.forks) == (node.chain()[: 14 - behind], [])


def test_a_node_with_no_finalized_block_says_what_to_do(node):
    pool = a_pool(node.grow(9), confirmations="finalized", node_attempts=1)
    unknown = {"id": 0, "error": {"code": -39001, "message": "Unknown block"}}
    node.on_request = lambda request: unknown if "finalized" in request["params"] else None

    with pytest.raises(InputError, match=r"-39001.*--confirmations"):
        FollowerClient(pool)


def test_a_reorg_at_the_limit_is_undone_and_one_past_it_stops_with_nothing_undone(node):
    client = FollowerClient(a_pool(node.grow(2), undo_blocks=5)).poll()
    node.grow(10)
    client.poll()
    node.orphan(5).grow(5)
    assert client.poll().forks == [5]

    before = client.chain
    node.orphan(6).grow(7)

    with pytest.raises(InputError, match="replaced block 6, and is deeper than the limit of 5"):
        client.poll()
    assert client.chain == before


def test_a_backfill_is_history_until_it_comes_within_reach_of_a_reorg(node):
    client = FollowerClient(a_pool(node.grow(20), undo_blocks=5), first_block=3).poll()
    node.orphan(5).grow(30)

    assert client.poll().chain == node.chain()[3:]
    assert client.backfilled == list(range(3, 14))


def test_with_no_first_block_it_starts_at_the_head_and_a_fork_from_before_does_no_harm(node):
    client = FollowerClient(a_pool(node.grow(20)), first_block=None).poll()
    node.orphan(3).grow(4)

    assert client.poll().chain == node.chain()[19:]


def test_the_blocks_before_one_that_fails_are_passed_on_and_none_after(node):
    client = FollowerClient(a_pool(node.grow(9), node_attempts=1))
    receipts = node.receipts.pop(node.canonical[5])
    node.faults["eth_getTransactionReceipt"] = lambda _: None
    node.receipts[node.canonical[5]] = []

    with pytest.raises(InputError, match=r"no receipt for .* in block 5"):
        client.poll()
    assert client.chain == node.chain()[:5]

    node.receipts[node.canonical[5]] = receipts
    assert client.poll().chain == node.chain()


@pytest.mark.parametrize(("recording", "forks"), [(1, [1]), (2, [])])
@pytest.mark.parametrize("serves_receipts", [True, False])
def test_recorded_polling_of_polygon_ends_on_the_chain_that_won(
    real_data, recording, forks, serves_receipts
):
    lines = (real_data / f"samples/rpc/polygon-polling-{recording}.jsonl").read_text().splitlines()
    calls = [(c["request"], c["response"]) for c in map(json.loads, lines)]
    results = [(request, reply["result"]) for request, reply in calls if reply.get("result")]
    logs = {q["params"][0]["blockHash"]: r for q, r in results if q["method"] == "eth_getLogs"}
    with FakeNode(137) as node:
        for block in (result for request, result in results if request["method"] != "eth_getLogs"):
            node.add(block, receipts_from(block, logs.get(block["hash"], [])))
        if not serves_receipts:
            methods = ("eth_getBlockReceipts", "eth_getTransactionReceipt")
            node.faults = dict.fromkeys(methods, failing(-32601, "method not found"))
        client, first = None, min(node.canonical)
        for request, reply in calls:
            if request["method"] != "eth_getBlockByNumber":
                continue
            if head := reply.get("result"):
                make_head(node, head)
            client = (client or FollowerClient(a_pool(node, chain=POLYGON), first)).poll()

    records = records_in(client.blocks)
    assert (client.chain, client.forks) == (node.chain(), forks)
    assert len(records.transactions) == sum(
        len(node.blocks[h]["transactions"]) for h in node.chain()
    )
    assert len(records.logs) == sum(len(logs.get(block, [])) for block in node.chain())


def receipts_from(block, logs):
    """The recordings hold logs, and no receipts."""
    hashes = dict.fromkeys([t["hash"] for t in block["transactions"]])
    hashes |= dict.fromkeys(log["transactionHash"] for log in logs)
    place = {"blockHash": block["hash"], "blockNumber": block["number"]}
    return [
        place | {"transactionHash": h, "logs": [log for log in logs if log["transactionHash"] == h]}
        for h in hashes
    ]


def make_head(node, block):
    node.head = int(block["number"], 16)
    while block:
        node.canonical[int(block["number"], 16)] = block["hash"]
        block = node.blocks.get(block["parentHash"])
