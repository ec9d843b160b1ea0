import numpy as np
import pytest
from hypothesis import given

from tests.chains import address, chains, decoded, wei
from tests.library.rules.events import NOBODY, WETH, EventChain
from txhound.chain import events
from txhound.chain.assets import NATIVE
from txhound.chain.flows import FlowKind
from txhound.chain.logged_flows import COIN_LOGGER


def slow_flows(chain):
    """The obvious twin of the table: a loop over each transaction's own rows."""
    for transaction in chain.rows["transactions"]:
        signed = transaction["from_address"], transaction["to_address"]
        own = [
            (kind, row)
            for kind, table in (
                (FlowKind.INTERNAL, "internal_transfers"),
                (FlowKind.TOKEN, "token_transfers"),
            )
            for row in chain.rows[table]
            if row["transaction_hash"] == transaction["transaction_hash"]
        ]
        if transaction["succeeded"] is not False:
            own.insert(0, (FlowKind.TRANSACTION if signed[1] else FlowKind.CREATION, transaction))
        for kind, row in own:
            ends = row["from_address"], row["to_address"] or bytes(20)
            asset, value = row.get("token_address", NATIVE), int.from_bytes(row["value"])
            yield row["block_number"], row["transaction_hash"], *signed, kind, asset, *ends, value


@given(chains())
def test_every_flow_is_joined_to_its_transaction_in_chain_order(chain):
    batch = decoded(chain.records())
    flows = batch.flows_at(list(range(len(batch.flows))))
    names = "block hash signer called kind asset sender recipient value".split()  # noqa: SIM905
    assert [tuple(getattr(it, name) for name in names) for it in flows] == list(slow_flows(chain))


def flows_of(chain):
    batch = decoded(chain.records())
    return [
        (it.kind, it.sender, it.recipient, it.value)
        for it in batch.flows_at(np.arange(len(batch.flows)))
    ][1:]


def test_wraps_and_unwraps_are_mints_and_burns_in_the_order_of_the_logs():
    chain = EventChain().call("ann", WETH).log(WETH, events.WRAPPED, ["ann"], [5])
    chain.token("ann", "ben", 5, WETH).log(WETH, events.UNWRAPPED, ["ben"], [4])
    ann, ben = address("ann"), address("ben")

    assert flows_of(chain) == [
        (FlowKind.WRAP, NOBODY, ann, 5),
        (FlowKind.TOKEN, ann, ben, 5),
        (FlowKind.WRAP, ben, NOBODY, 4),
    ]


@pytest.mark.parametrize(
    ("event", "data", "ids"),
    [
        (events.TRANSFER_SINGLE, [7, 3], [7]),
        (events.TRANSFER_SINGLE, [7, 0], []),
        (events.TRANSFER_BATCH, [64, 160, 2, 7, 8, 2, 1, 9], [7, 8]),
        (events.TRANSFER_BATCH, [64, 160, 2, 7, 8, 1, 1], []),
        (events.TRANSFER_BATCH, [64, 2**255, 2**255, 7], []),
    ],
)
def test_erc_1155_transfers_are_flows_unless_they_are_empty_or_malformed(event, data, ids):
    chain = EventChain().call("ann", "game").log("game", event, ["ann", "ann", "ben"], data)
    assert flows_of(chain) == [(FlowKind.NFT, address("ann"), address("ben"), it) for it in ids]


@pytest.mark.parametrize("has_traces", [False, True])
def test_a_logged_payment_of_the_coin_counts_once(has_traces):
    chain = EventChain().call("ann", "relay", coins=2).token("ann", "relay", wei(2), COIN_LOGGER)
    chain.token("relay", "ben", wei(2), COIN_LOGGER)
    if has_traces:
        chain.internal("relay", "ben", 2)

    assert flows_of(chain) == [(FlowKind.INTERNAL, address("relay"), address("ben"), wei(2))]
