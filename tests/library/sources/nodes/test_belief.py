"""A node is believed only when its replies add up, and is waited for only while that can help."""

import json
import time
from email.utils import formatdate

import msgspec
import pytest

from tests.library.sources.exports import a_node_log, address
from tests.library.sources.nodes.conftest import FollowerClient, a_pool
from tests.library.sources.nodes.fake_node import Http, at_first, digest, failing, result_in
from tests.library.sources.nodes.test_node_faults import (
    BLOCK,
    BY_BLOCK,
    NOT_OFFERED,
    SINGLE,
    crowded,
    fetched,
    null,
)
from txhound.errors import InputError
from txhound.sources.http import UnavailableError
from txhound.sources.nodes.completeness import LogKeys, bloom_of

LOGS, TRACER = "eth_getLogs", "debug_traceBlockByHash"


def with_totals(node):
    """Mine block 0 with three transactions, a log each, and the totals that a real header has."""
    node.mine(*[(f"payer {i}", "shop", 1) for i in range(3)])
    (block,), (receipts,) = node.blocks.values(), node.receipts.values()
    for n, receipt in enumerate(receipts):
        place = {name: receipt[name] for name in ("blockNumber", "blockHash", "transactionHash")}
        receipt["logs"] = [a_node_log(address=address(n + 1), logIndex=hex(n)) | place]
        receipt["cumulativeGasUsed"] = hex(21_000 * (n + 1))
    logs = msgspec.convert([receipt["logs"][0] for receipt in receipts], list[LogKeys])
    block |= {"gasUsed": hex(63_000), "logsBloom": f"0x{bloom_of(logs):0512x}"}
    return node


def listing(kept):
    return lambda block: block | {"transactions": block["transactions"][kept]}


def with_a_forged_log(receipts):
    forged = receipts[0]["logs"][0] | {"address": address(99), "logIndex": "0x9"}
    return [receipts[0] | {"logs": [*receipts[0]["logs"], forged]}, *receipts[1:]]


ONLY_LOGS = {BY_BLOCK: NOT_OFFERED, SINGLE: NOT_OFFERED}
SHORTFALLS = {
    "shows logs, but none": (ONLY_LOGS, {LOGS: lambda _: []}),
    "logs that were not sent": (ONLY_LOGS, {LOGS: lambda logs: logs[1:]}),
    "that were not sent": ({}, {BY_BLOCK: lambda r: [r[0] | {"logs": []}, *r[1:]]}),
    "its bloom does not show": ({}, {BY_BLOCK: with_a_forged_log}),
    "has no transactions": ({}, {BLOCK: listing(slice(0))}),
    "is number 3": (ONLY_LOGS, {BLOCK: listing(slice(1, None))}),
    "does not list": ({}, {BLOCK: listing(slice(2))}),
    "its transactions only 42,000": ({}, {BLOCK: listing(slice(2)), BY_BLOCK: lambda r: r[:2]}),
}


@pytest.mark.parametrize("cause", SHORTFALLS)
def test_a_block_that_does_not_add_up_is_asked_for_again_and_never_passed_on(node, cause):
    always, wrong = SHORTFALLS[cause]
    with_totals(node).faults = always | {name: at_first(1, it) for name, it in wrong.items()}

    records = fetched(a_pool(node), [0])

    assert (len(records.transactions), len(records.token_transfers)) == (3, 3)
    node.faults = always | wrong
    with pytest.raises(UnavailableError, match=f"does not add up: .*{cause}"):
        fetched(a_pool(node, node_attempts=2), [0])
    fetched(a_pool(node, node_checks=False), [0])


def test_a_full_bloom_demands_only_some_log_and_a_state_sync_needs_no_bits(node):
    (block,) = with_totals(node).blocks.values()

    def with_state_sync(logs):
        return [*logs, logs[0] | {"address": address(99), "transactionHash": digest("sync")}]

    node.faults = ONLY_LOGS | {LOGS: with_state_sync}
    assert len(fetched(a_pool(node), [0]).logs) == 4
    block["logsBloom"] = "0x" + "f" * 512
    node.faults[LOGS] = at_first(1, lambda _: [])
    assert len(fetched(a_pool(node), [0]).logs) == 3


@pytest.mark.parametrize("name", ["ethereum-18000000", "polygon-50000000"])
def test_the_bloom_of_a_real_blocks_logs_is_its_headers(real_data, name):
    block, receipts = (
        result_in(real_data / f"samples/rpc/{name}-{it}.json") for it in ("block", "receipts")
    )
    logs = msgspec.convert([log for it in receipts for log in it["logs"]], list[LogKeys])
    assert bloom_of(logs) == int(block["logsBloom"], 16)


def pruned(node, before, fault):
    """Make the node give `fault` for the receipts of early blocks."""

    def answer(right):
        first = right[0] if isinstance(right, list) else right
        return fault(right) if int(first["blockNumber"], 16) < before else right

    node.faults |= {BY_BLOCK: answer, SINGLE: answer}
    return node


def at_the_present(node):
    node.blocks[node.canonical[node.head]]["timestamp"] = hex(int(time.time()))
    return node


def stops(pool, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        fetched(pool, [0])
    return not isinstance(refusal.value, UnavailableError)


@pytest.mark.parametrize(
    ("code", "message", "advice"),
    [
        (-32000, "historical state is not available", "archive node"),
        (-32000, "required historical state unavailable (reexec=128)", "--allow-gap"),
        (-32000, "missing trie node 5a1b (path ) <nil>", "drop --traces"),
        (
            -32600,
            f"{TRACER} is not available on the Free tier - upgrade to Pay As You Go",
            "a plan",
        ),
        (
            -32002,
            "Archive, Debug and Trace requests are not available on your current plan",
            "a plan",
        ),
        (
            -32000,
            "Unauthorized: You must authenticate your request with an API key",
            "check the key",
        ),
    ],
)
def test_a_refusal_for_good_stops_with_what_to_do(node, code, message, advice):
    crowded(node).faults = dict.fromkeys([TRACER, "trace_block"], failing(code, message))
    assert stops(a_pool(node, traces=True, node_attempts=2), advice)


@pytest.mark.parametrize("fault", [null, failing(-32000, "not found"), failing(-32000, "pruned")])
def test_a_hole_in_old_blocks_stops_but_one_in_new_blocks_is_waited_out(node, spare, fault):
    pool = a_pool(at_the_present(pruned(node.grow(60), 2, fault)), node_attempts=2)
    assert not stops(pool, node.origin)

    at_the_present(node.grow(10))
    assert stops(pool, "--allow-gap")
    assert len(fetched(a_pool(node, spare.grow(1)), [0]).transactions) == 2


def test_a_wrong_path_is_refused_at_the_start_but_waited_out_later(node):
    pool = a_pool(crowded(node), node_attempts=2)
    node.on_request = lambda _: Http(404)

    assert not stops(pool, "HTTP 404")
    with pytest.raises(InputError, match="check its URL"):
        a_pool(node, node_attempts=2)


def rpc_error(code, message, status=200, **more):
    error = {"code": code, "message": message, **more}
    return Http(status, json.dumps({"id": 0, "error": error}).encode())


RATE_LIMITS = [
    (rpc_error(-32005, "limit exceeded"), 0),
    (rpc_error(-32005, "project ID request rate exceeded", data={"backoff_seconds": 9}), 9),
    (rpc_error(-32005, "daily count exceeded", 429, data={"rate": {"backoff_seconds": 30}}), 30),
    (rpc_error(429, "Your app has exceeded its compute units per second capacity"), 0),
    (rpc_error(-32007, "100/second request limit reached - reduce calls, or upgrade your plan"), 0),
    (rpc_error(-32090, "call rate limit exhausted, retry in 10s"), 10),
    (rpc_error(-32000, "Monthly quota is used up", 403), 0),
    (Http(403, b"<html>You are being rate limited</html>", {"Retry-After": "2.5"}), 2.5),
    (Http(429, headers={"Retry-After": formatdate(4_000_000_000, usegmt=True)}), 60),
]


@pytest.mark.parametrize(("reply", "pause"), RATE_LIMITS)
def test_a_rate_limit_is_waited_out_with_no_other_call(node, monkeypatch, reply, pause):
    pauses = []
    monkeypatch.setattr("txhound.sources.nodes.pool.NodePool._sleep", lambda _, s: pauses.append(s))
    limited = at_first(2, lambda _: reply, null)
    node.on_request = lambda request: limited(request) if request["method"] == BY_BLOCK else None

    assert len(fetched(a_pool(crowded(node)), [0]).transactions) == 9
    assert pauses == [pytest.approx(pause, abs=0.01)] * 2
    assert SINGLE not in node.calls


def test_a_reply_that_is_too_large_is_no_rate_limit(node):
    crowded(node).faults[BY_BLOCK] = failing(-32005, "response size limit exceeded")
    assert len(fetched(a_pool(node, node_attempts=1)).transactions) == 27


@pytest.mark.parametrize(("good_at_first", "slow_blocks"), [(0, 5), (3, 1)])
def test_a_method_that_one_back_end_refused_is_tried_again(node, good_at_first, slow_blocks):
    node.grow(20).faults[BY_BLOCK] = at_first(
        good_at_first, lambda it: it, at_first(1, NOT_OFFERED)
    )

    fetched(a_pool(node, node_concurrency=1), range(20))

    assert node.calls.count(SINGLE) == 2 * slow_blocks


def test_one_refusal_of_a_method_that_has_no_stand_in_stops_nothing(node):
    crowded(node).faults[BLOCK] = at_first(1, NOT_OFFERED)
    assert len(fetched(a_pool(node, node_concurrency=1)).transactions) == 27


def test_a_node_that_is_still_syncing_gives_way_to_a_current_one(node, spare):
    pool = a_pool(node.grow(3), at_the_present(spare.grow(8)))
    assert FollowerClient(pool, None).poll().chain == spare.chain()[-1:]


@pytest.mark.slow
@pytest.mark.parametrize("command", [("scan", "--from-block", 1), ("follow", "--to-block", 2)])
def test_a_head_that_is_years_old_draws_a_warning(txhound, node, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TXHOUND_METRICS_PORT", "0")

    ending = txhound(*command, "--node", node.grow(3).url)

    assert ending.code == 0
    assert "is dated 2020-09-13 12:27 UTC, so the node is still syncing" in ending.err
