import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import a_chain, address, blocks_of, chains, decoded, through
from tests.library.wallets.running import a_stage, after, contents, features_of, state_of
from txhound.chain.columns import addresses_of
from txhound.chain.records import ChainBatch
from txhound.state.store import RollbackError

CAPACITIES = st.sampled_from([1, 3, 6, 1000])


def run(stage, records, rows=10**6):
    captures = [stage.process(decoded(batch)) for batch in records.split(rows)]
    return [
        [r for c in captures for r in contents(getattr(c, k))] for k in ("milestones", "evicted")
    ]


@given(chains(), st.integers(1, 20), CAPACITIES, st.sampled_from([0, 5]))
def test_batch_size_and_journalling_change_nothing(chain, rows, capacity, undo_blocks):
    whole = a_stage(max_addresses=capacity)
    pieces = a_stage(max_addresses=capacity, undo_blocks=undo_blocks)

    assert run(pieces, chain.records(), rows) == run(whole, chain.records())
    assert state_of(pieces) == state_of(whole)


@given(chains(), st.data(), CAPACITIES)
def test_later_events_never_change_earlier_features(chain, data, capacity):
    records = chain.records()
    block = data.draw(st.sampled_from(blocks_of(records)))

    early = a_stage(max_addresses=capacity).process(decoded(through(records, block))).milestones
    every = a_stage(max_addresses=capacity).process(decoded(records)).milestones

    assert contents(every[every["last_block"] <= block]) == contents(early)


def test_a_wallet_stays_as_of_its_last_activity_while_its_neighbours_go_on():
    chain = a_chain().pay("quiet", "busy", 5)
    before = contents(after(chain).lookup(address("quiet")))
    for peer in range(20):
        chain.later().pay(peer, "busy", 9).pay("busy", peer, 3)

    assert contents(after(chain).lookup(address("quiet"))) == before


@pytest.mark.slow
@settings(max_examples=60)
@given(chains(), chains(), st.data(), CAPACITIES, st.booleans())
def test_rolling_back_a_fork_gives_the_state_of_never_seeing_it(
    chain, fork, data, capacity, restart
):
    records = chain.records()
    block = data.draw(st.sampled_from(blocks_of(records)))
    straight, forked = (a_stage(max_addresses=capacity, undo_blocks=99) for _ in range(2))
    for stage in (straight, forked):
        stage.process(decoded(through(records, block)))
    run(forked, fork.records().after(block), rows=7)
    if restart:
        snapshot, forked = forked.checkpoint(), a_stage(max_addresses=capacity, undo_blocks=99)
        forked.restore(snapshot)

    forked.rollback(block)

    assert state_of(forked) == state_of(straight)
    assert run(forked, records.after(block)) == run(straight, records.after(block))
    assert state_of(forked) == state_of(straight)


def test_rollback_brings_back_an_evicted_wallet():
    chain = a_chain(block=1).pay("old", "older", 2).later().pay("new", "newer", 1)
    stage = after(chain, max_addresses=2, undo_blocks=1)
    assert stage.evicted_at(address("old")) == 2

    stage.rollback(1)

    assert set(addresses_of(stage.records)) == {address("old"), address("older")}
    assert features_of(stage, "older")["total_in"] == 2
    assert stage.evicted_at(address("old")) is None


def test_rollback_past_the_journal_is_refused_and_changes_nothing():
    chain = a_chain(block=0)
    for _ in range(10):
        chain.later().pay("a", "b", 1)
    stage = after(chain, undo_blocks=3)
    before = state_of(stage)

    with pytest.raises(RollbackError, match="block 6 is too deep: the oldest within reach is 7"):
        stage.rollback(6)

    assert state_of(stage) == before
    assert len(stage.checkpoint()["undo_sizes"]) == 3


@given(chains(), CAPACITIES)
def test_the_wallets_evicted_are_those_idle_longest(chain, capacity):
    stage = a_stage(max_addresses=capacity)

    for batch in chain.records().split(1):
        evicted = stage.process(decoded(batch)).evicted

        assert len(stage.records) <= capacity
        assert len(evicted) == 0 or len(stage.records) == capacity
        assert evicted["last_block"].max(initial=0) <= stage.records["last_block"].min(
            initial=10**9
        )


def test_a_snapshot_is_not_changed_by_what_follows():
    chain = a_chain(block=1).pay("a", "b", 1).later().pay("a", "b", 1)
    stage = a_stage()
    stage.process(decoded(through(chain.records(), 1)))
    snapshot = stage.checkpoint()

    stage.process(decoded(chain.records().after(1)))

    assert np.all(snapshot["wallets"]["activity"] == 1)


def test_a_block_larger_than_the_table_and_its_headroom_is_applied_whole():
    chain = a_chain()
    for payer in range(40_000):
        chain.pay(payer, -payer - 1, 1)
    stage = a_stage(max_addresses=10)

    evicted = stage.process(decoded(chain.records())).evicted

    assert (len(stage.records), len(evicted)) == (10, 79_990)


def test_a_block_that_was_already_applied_is_refused():
    chain = a_chain().pay("a", "b", 1)
    stage = after(chain)

    with pytest.raises(ValueError, match="does not follow"):
        stage.process(decoded(chain.records()))


def test_an_empty_batch_changes_nothing():
    stage = after(a_chain().pay("a", "b", 1))
    before = state_of(stage)

    assert len(stage.process(decoded(ChainBatch())).milestones) == 0
    assert state_of(stage) == before
