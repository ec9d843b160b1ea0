"""Whatever contracts log, the rules that read logs go on, and accuse no bystander."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chains import decoded
from tests.library.rules.events import NOBODY, EventChain, hexes
from tests.library.rules.running import a_stage, run
from txhound.chain import events
from txhound.chain.decoded import DecodedBatch
from txhound.chain.records import LOGS, ChainBatch

EVENTS = [it for it in events.EVENTS.values() if it is not events.UNDECLARED]
MARKET = events.SYNC, events.SWAP, events.MINT, events.BURN
LOG_RULES = "mixer-funding", "approval-drain", "exploit", "flash-loan-exploit", "rug-pull"
SIGNERS, CONTRACTS = ["ann", "ben"], ["one", "two", "three"]

contracts = st.sampled_from(CONTRACTS)
parties = st.sampled_from([*SIGNERS, *CONTRACTS, "bystander", NOBODY])
amounts = st.sampled_from([0, 1, 1000, 2**256 - 1])
contents = st.lists(amounts, max_size=4) | st.lists(parties, max_size=1) | st.binary(max_size=70)
logs = st.tuples(
    contracts,
    st.sampled_from(EVENTS) | st.sampled_from(MARKET),
    st.lists(parties, max_size=3),
    contents,
)
transfers = st.tuples(parties, parties, amounts, contracts)


@st.composite
def hostile_chains(draw):
    chain = EventChain().create("ann", "one")
    for _ in range(draw(st.integers(1, 6))):
        call = draw(st.sampled_from([chain.call, chain.also_call]))
        call(draw(st.sampled_from(SIGNERS)), draw(contracts), "23b872dd")
        for transfer in draw(st.lists(transfers, max_size=8)):
            chain.token(*transfer)
        for log in draw(st.lists(logs, min_size=1, max_size=12)):
            chain.log(*log)
    return chain.records()


@pytest.mark.slow
@given(hostile_chains())
def test_hostile_logs_stop_nothing_and_name_only_signers(records):
    settings = {"watch": [*hexes("one")], "rules": {it: {"max_entries": 3} for it in LOG_RULES}}
    signals = run(a_stage(**settings), records)
    assert run(a_stage(**settings), records, rows=1) == signals
    accused = {it for signal in signals if signal.detector in LOG_RULES for it in signal.suspects}
    assert accused <= hexes(*SIGNERS)


def test_a_thiefs_transaction_of_many_transfers_is_not_searched_for_each(monkeypatch):
    searched, transaction_flows = [], DecodedBatch.transaction_flows

    def counted(blocks, event):
        searched.append(len(flows := transaction_flows(blocks, event)))
        return flows

    monkeypatch.setattr(DecodedBatch, "transaction_flows", counted)
    chain = EventChain().call("ann", "one").log("one", events.APPROVAL, ["ann", "ben"], [10**9])
    chain.call("ben", "one", "23b872dd").token("ann", "ben", 10**9, "one").call("ben", "one")
    for payee in range(300):
        chain.token("ben", f"payee {payee}", 1, "one")
    assert "proceeds" in {signal.kind for signal in run(a_stage(), chain.records())}
    assert sum(searched) < 1000


@given(hostile_chains(), st.integers(0, 20))
def test_the_log_table_gives_what_arrow_does_for_any_slice_or_chunks(records, start):
    bare = pa.Table.from_pylist([records.logs.to_pylist()[0] | {"topic0": None}], LOGS)
    sliced = (
        pa.concat_tables([bare, records.logs]).combine_chunks().slice(start % len(records.logs))
    )
    for logs in (sliced, pa.concat_tables([sliced.slice(0, 1), sliced.slice(1)])):
        table = decoded(ChainBatch(records.transactions, logs=logs)).logs
        signers = {
            it["transaction_hash"]: it["from_address"] for it in records.transactions.to_pylist()
        }
        assert [(it.signer, it.topics[0], it.data) for it in table.at(table.rows(*EVENTS))] == [
            (signers[row["transaction_hash"]], row["topic0"], row["data"])
            for row in logs.to_pylist()
            if row["topic0"]
        ]
