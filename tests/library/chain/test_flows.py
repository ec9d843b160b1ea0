from hypothesis import given

from tests.chains import chains, decoded
from txhound.chain.assets import NATIVE
from txhound.chain.flows import FlowKind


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
