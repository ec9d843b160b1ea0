"""Whatever a node does, the result is the right one or a clear error, and never an empty block."""

import threading

import pytest

from tests.library.sources.nodes.conftest import FollowerClient, a_pool
from tests.library.sources.nodes.fake_node import (
    KEY,
    FakeNode,
    Http,
    RpcError,
    at_first,
    digest,
    failing,
    result_in,
)
from txhound.chain.networks import BSC, ETHEREUM, POLYGON
from txhound.errors import InputError
from txhound.sources.history import read_history
from txhound.sources.http import UnavailableError
from txhound.sources.nodes.blocks import fetch_blocks, records_in

BLOCK, BY_BLOCK, SINGLE = (
    "eth_getBlockByNumber",
    "eth_getBlockReceipts",
    "eth_getTransactionReceipt",
)
NOT_OFFERED = failing(-32601, "Method not found")
NOBODY = bytes(20)


def null(_right):
    return None


def fetched(pool, blocks=range(3)):
    return records_in(list(fetch_blocks(pool, blocks)))


def crowded(node):
    for _ in range(3):
        node.mine(*[(f"payer {i}", "shop", i + 1) for i in range(9)])
    return node


def of_another_block(receipt):
    return receipt | {"blockHash": digest("another")}


def edited(**changes):
    return lambda block: block | {"transactions": [t | changes for t in block["transactions"]]}


HTTP_FAULTS = {
    "too many requests": Http(429),
    "out of credit": Http(402),
    "HTTP 503": Http(503, b"<html>Service Unavailable</html>"),
    "no JSON-RPC reply": Http(200, f"<html>bad key {KEY}</html>".encode()),
    r"no JSON-RPC reply: '\[\[": Http(200, b"[" * 100_000),
    "does not answer": Http(200, b'{"jsonrpc": "2.0", "res', length=500),
    "with no result": Http(200, b'{"jsonrpc": "2.0", "id": 0}'),
}
CALL_FAULTS = {
    "does not have block": {BLOCK: null},
    "unknown block": {BLOCK: failing(-32000, "unknown block")},
    "over a limit": {BY_BLOCK: failing(-32005, f"rate limit exceeded for {KEY}")},
    "no receipt for": {BY_BLOCK: null, SINGLE: null},
    "has no receipt": {BY_BLOCK: lambda _: [], SINGLE: null},
    "of another block": {BY_BLOCK: lambda r: [*map(of_another_block, r)], SINGLE: of_another_block},
    "sent block 7 for block": {BLOCK: lambda block: block | {"number": "0x7"}},
    "malformed block .: Expected `object`": {BLOCK: lambda b: b | {"transactions": [digest()]}},
    "malformed block .: to is not": {BLOCK: edited(to="0x12")},
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", [*HTTP_FAULTS, *CALL_FAULTS])
def test_a_fault_is_retried_then_failed_over_and_else_named_without_the_key(node, spare, cause):
    crowded(node), crowded(spare)
    alone, paired = (a_pool(*nodes, node_attempts=3) for nodes in ([node], [node, spare]))
    right = fetched(alone)

    def misbehave(times):
        node.faults = {m: at_first(times, f) for m, f in CALL_FAULTS.get(cause, {}).items()}
        node.on_request = at_first(times, lambda _: HTTP_FAULTS.get(cause), null)

    misbehave(2)
    assert fetched(alone) == right
    misbehave(10**6)
    assert fetched(paired) == right
    with pytest.raises(UnavailableError, match=cause) as refusal:
        fetched(alone)
    assert node.origin in str(refusal.value)
    assert KEY not in str(refusal.value)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [NOT_OFFERED, failing(-32000, "receipts length mismatch"), null, lambda right: right[3:]],
)
@pytest.mark.parametrize(
    "too_large",
    [
        {"id": None, "error": {"code": -32600, "message": "batch too large"}},
        [{"id": 0, "error": {"code": -32600, "message": "batch too large"}}],
        Http(413),
    ],
)
@pytest.mark.parametrize("most", [0, 2])
def test_receipts_fall_back_to_batches_that_shrink_until_the_node_takes_them(
    node, fault, too_large, most
):
    pool = a_pool(crowded(node), node_attempts=1)
    right = fetched(pool)
    node.faults[BY_BLOCK] = fault
    node.on_request = lambda r: too_large if isinstance(r, list) and len(r) > most else None

    assert fetched(pool) == right
    assert right.transactions["succeeded"].null_count == 0


def test_a_method_that_is_not_offered_is_asked_for_once(node):
    crowded(node).faults[BY_BLOCK] = NOT_OFFERED

    fetched(a_pool(node, node_concurrency=1))

    assert node.calls.count(BY_BLOCK) == 1


@pytest.mark.parametrize("answer", [null, failing(-32000, "block has less receipts than expected")])
def test_polygons_state_sync_needs_no_receipt(node, answer):
    node.mine(("alice", "bob", 1), (NOBODY, NOBODY, 0))
    node.faults[BY_BLOCK] = failing(-32000, "receipts length mismatch: 1 vs 0")
    node.faults[SINGLE] = lambda r: answer(r) if r["transactionIndex"] == "0x1" else r

    assert fetched(a_pool(node), [0]).transactions["succeeded"].to_pylist() == [True, None]


def test_pruned_history_stops_at_once_unless_a_spare_has_it(node, spare):
    crowded(node).faults[BY_BLOCK] = failing(4444, "pruned history unavailable")

    with pytest.raises(InputError, match="archive node") as refusal:
        fetched(a_pool(node), [0])

    assert not isinstance(refusal.value, UnavailableError)
    assert node.calls.count(BY_BLOCK) == 1
    assert len(fetched(a_pool(node, crowded(spare))).transactions) == 27


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Http(401, KEY.encode()), "check the key"),
        (Http(301, headers={"Location": "/elsewhere"}), "redirects are not followed"),
        (Http(200, b" " * 2001), "limit of 2,000 bytes"),
    ],
)
def test_what_no_retry_can_mend_is_refused_at_the_first_call(node, reply, cause):
    requests = []
    node.on_request = lambda request: requests.append(request) or reply

    with pytest.raises(InputError, match=cause) as refusal:
        a_pool(node, node_reply_megabytes=0.002)

    assert len(requests) == 1
    assert KEY not in str(refusal.value)


def test_a_request_to_wait_is_honoured(node, monkeypatch):
    pauses = []
    monkeypatch.setattr("txhound.sources.nodes.pool.NodePool._sleep", lambda _, s: pauses.append(s))
    node.on_request = at_first(1, lambda _: Http(429, headers={"Retry-After": "7"}), null)

    a_pool(node)

    assert pauses == [7]


def test_a_node_that_hangs_gives_way_to_the_spare(node, spare):
    released = threading.Event()
    node.on_request = lambda _: released.wait(60) and None

    records = fetched(a_pool(node, crowded(spare), node_timeout_seconds=1))

    released.set()
    assert len(records.transactions) == 27


def test_a_node_at_block_zero_is_not_taken_for_the_chain(node, spare):
    with pytest.raises(InputError, match="has not synced"):
        FollowerClient(a_pool(node.grow(1), node_attempts=1), first_block=None)

    assert FollowerClient(a_pool(node, spare.grow(8)), None).poll().chain == spare.chain()[-1:]


def test_the_chain_is_the_nodes_and_every_node_must_agree(node, spare):
    spare.chain_id = 56
    assert (a_pool(node).chain, a_pool(spare).chain) == (ETHEREUM, BSC)

    with pytest.raises(InputError, match=r"chain id 56 \(bsc\), where ethereum needs 1"):
        a_pool(node, spare)
    with pytest.raises(InputError, match="where polygon needs 137"):
        a_pool(node, chain=POLYGON)


def test_a_test_network_is_refused_until_its_id_is_given(node):
    node.chain_id = 31337

    with pytest.raises(InputError, match="TXHOUND_NODE_CHAIN_ID=31337"):
        a_pool(node)
    assert a_pool(node, chain=BSC, node_chain_id=31337).chain == BSC


def test_a_known_chains_id_is_never_taken_for_a_test_network(node):
    node.chain_id = 8453

    assert a_pool(node).chain == a_pool(node, node_chain_id=8453).chain == "base"
    with pytest.raises(InputError, match=r"8453 \(base\), where ethereum needs 1"):
        a_pool(node, chain=ETHEREUM, node_chain_id=8453)


def test_unknown_fields_and_an_absurd_gas_price_do_not_make_a_block_unreadable(node):
    crowded(node).faults[BLOCK] = edited(type="0x7f", novelty=[{}], gasPrice=hex(2**70))

    assert set(fetched(a_pool(node)).transactions["gas_price"].to_pylist()) == {2**64 - 1}


@pytest.mark.parametrize("name", ["ethereum-18000000", "ethereum-4369999", "polygon-50000000"])
@pytest.mark.parametrize("faults", [{}, {BY_BLOCK: NOT_OFFERED}])
def test_a_real_block_gives_the_records_of_its_files(real_data, name, faults):
    paths = [real_data / f"samples/rpc/{name}-{part}.json" for part in ("block", "receipts")]
    block, receipts = map(result_in, paths)
    with FakeNode() as node:
        node.add(block, receipts).faults = faults

        assert fetched(a_pool(node), [node.head]) == read_history(paths).records


def traced(node, reply):
    def on_request(request):
        is_trace = request["method"] == "debug_traceBlockByHash"
        return Http(body=b'{"id": 0, "result": %s}' % reply) if is_trace else None

    node.mine(("alice", "bob", 1)).on_request = on_request
    return fetched(a_pool(node, traces=True, node_attempts=1), [0])


def test_calls_nested_as_deep_as_the_evm_allows_are_read(node):
    call = b'{"type": "CALL", "from": "0x%s", "to": "0x%s", "value": "0x1", "calls": ['
    calls = call % (b"11" * 20, b"22" * 20) * 1025 + b"]}" * 1025

    assert len(traced(node, b'[{"result": %s}]' % calls).internal_transfers) == 1024


@pytest.mark.parametrize("reply", [b"null", b"[]", b'[{"error": "execution timeout"}]'])
def test_a_missing_trace_is_not_read_as_no_internal_transfers(node, reply):
    with pytest.raises(UnavailableError, match=r"trace.* in block 0"):
        traced(node, reply)


def test_traces_from_a_node_with_no_tracing_api_are_refused(node):
    def forbidden(_):
        raise RpcError(-32600, "Unsupported method: trace_block")

    crowded(node).faults["trace_block"] = forbidden

    with pytest.raises(InputError, match="--traces needs a tracing API"):
        fetched(a_pool(node, traces=True))
