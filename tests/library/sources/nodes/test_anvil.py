"""Fetching blocks from anvil, a real EVM node."""

import pytest

from tests.chains import address, wei
from tests.library.sources.exports import amounts
from tests.library.sources.nodes.anvil import word
from tests.library.sources.nodes.conftest import a_pool
from txhound.sources.nodes.blocks import fetch_blocks, records_in
from txhound.sources.nodes.endpoint import RpcEndpoint, UnsupportedMethodError


def final_chain(anvil, **settings):
    return records_in(list(fetch_blocks(a_pool(anvil, **settings), range(anvil.head + 1))))


def without_method(monkeypatch, refused):
    call = RpcEndpoint.call

    def guarded(endpoint, method, *params):
        if method == refused:
            raise UnsupportedMethodError(method)
        return call(endpoint, method, *params)

    monkeypatch.setattr(RpcEndpoint, "call", guarded)


def deployed(anvil, code):
    """A contract whose code is `code`."""
    creation = f"60{len(code) // 2:02x}8060095f395ff3{code}"
    return bytes.fromhex(anvil.send("owner", None, data=creation)["contractAddress"][2:])


def pays_on(recipient):
    """CALL with all of the value received."""
    return f"5f5f5f5f347f{word(recipient)}5af150"


@pytest.mark.parametrize("refused", [None, "debug_traceBlockByHash", "eth_getBlockReceipts"])
def test_payments_token_transfers_and_internal_transfers_arrive(anvil, monkeypatch, refused):
    token = anvil.deploy_token("alice", 2**255)
    anvil.transfer(token, "alice", "bob", 2**200)
    anvil.transfer(token, "carol", "bob", 1)
    anvil.send("alice", "bob", 1.5)
    forwarder = deployed(anvil, pays_on("dave"))
    anvil.send("alice", forwarder, 2)
    reverter = deployed(anvil, pays_on("erin") + "5f5ffd")
    anvil.send("alice", deployed(anvil, pays_on(reverter)), 3)
    anvil.send("alice", None, 4, data=f"7f{word('frank')}ff")
    without_method(monkeypatch, refused)

    records = final_chain(anvil, traces=True)

    transactions, calls = records.transactions, records.internal_transfers
    assert transactions["succeeded"].to_pylist() == [True, True, False, *[True] * 7]
    assert transactions["contract_address"][0].as_py() == token
    assert sum(amounts(transactions)) == wei(10.5)
    assert amounts(records.token_transfers) == [2**255, 2**200]
    assert set(records.token_transfers["token_address"].to_pylist()) == {token}
    assert amounts(calls) == [wei(2), wei(4)]
    assert calls["to_address"].to_pylist() == [address("dave"), address("frank")]
    assert calls["from_address"][0].as_py() == forwarder
