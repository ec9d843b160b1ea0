import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import a_chain, address, blocks_of, chains, decoded, through
from tests.library.wallets.running import a_stage, after, contents, features_of, state_of
from tests.pipelines import WithStorage, copied, records_of
from txhound.chain.columns import addresses_of
from txhound.chain.records import ChainBatch
from txhound.state.store import OWN, RollbackError

CAPACITIES = st.sampled_from([1, 3, 6, 1000])


def run(stage, records, rows=10**6):
    return [it for batch in records.split(rows) for it in contents(stage.process(decoded(batch)))]


@pytest.mark.slow
@given(chains(), st.integers(1, 20), CAPACITIES, st.sampled_from([0, 5]))
def test_batch_size_cache_size_and_journalling_change_nothing(chain, rows, capacity, undo_blocks):
    whole, pieces = a_stage(), a_stage(max_addresses=capacity, undo_blocks=undo_blocks)

    assert run(pieces, chain.records(), rows) == run(whole, chain.records())
    assert pieces.tracked == whole.tracked
    assert state_of(pieces) == state_of(whole)


@pytest.mark.slow
@given(chains(), st.data(), CAPACITIES)
def test_later_events_never_change_earlier_features(chain, data, capacity):
    records = chain.records()
    block = data.draw(st.sampled_from(blocks_of(records)))

    early = a_stage(max_addresses=capacity).process(decoded(through(records, block)))
    every = a_stage(max_addresses=capacity).process(decoded(records))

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
    straight, forked = a_stage(), a_stage(max_addresses=capacity, undo_blocks=99)
    for stage in (straight, forked):
        stage.process(decoded(through(records, block)))
    run(forked, fork.records().after(block), rows=7)
    if restart:
        old, forked = forked, a_stage(max_addresses=capacity, undo_blocks=99)
        copied(WithStorage(old, old.storage), WithStorage(forked, forked.storage))

    forked.rollback(block)

    assert forked.tracked == straight.tracked
    assert state_of(forked) == state_of(straight)
    assert run(forked, records.after(block)) == run(straight, records.after(block))
    assert state_of(forked) == state_of(straight)


def test_rollback_keeps_a_wallet_that_had_left_memory():
    chain = a_chain(block=1).pay("old", "older", 2).later().pay("new", "newer", 1)
    stage = after(chain, max_addresses=2, undo_blocks=1)
    assert (stage.usage()[OWN].entries, stage.tracked) == (2, 4)

    stage.rollback(1)

    assert set(addresses_of(records_of(stage))) == {address("old"), address("older")}
    assert features_of(stage, "older")["total_in"] == 2
    assert stage.tracked == 2
    assert stage.forgotten_at(address("old")) is None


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
@pytest.mark.slow
def test_the_wallets_that_leave_memory_are_those_idle_longest_and_are_not_forgotten(
    chain, capacity
):
    stage, roomy = a_stage(max_addresses=capacity), a_stage()

    for batch in chain.records().split(1):
        for each in (stage, roomy):
            each.process(decoded(batch))

        every = records_of(roomy)
        is_cold = np.isin(addresses_of(every), stage.not_cached(addresses_of(every)))
        assert stage.usage()[OWN].entries == min(capacity, len(every))
        assert stage.tracked == len(every)
        assert every["last_block"][is_cold].max(initial=0) <= every["last_block"][~is_cold].min(
            initial=10**9
        )


def test_a_snapshot_is_not_changed_by_what_follows():
    chain = a_chain(block=1).pay("a", "b", 1).later().pay("a", "b", 1)
    stage = a_stage()
    stage.process(decoded(through(chain.records(), 1)))
    snapshot = stage.checkpoint()

    stage.process(decoded(chain.records().after(1)))

    assert np.all(snapshot["wallets"]["activity"] == 1)


@pytest.mark.slow
def test_a_block_larger_than_the_table_and_its_headroom_is_applied_whole():
    chain = a_chain()
    for payer in range(40_000):
        chain.pay(payer, -payer - 1, 1)
    stage = a_stage(max_addresses=10)

    stage.process(decoded(chain.records()))

    assert (stage.usage()[OWN].entries, stage.usage()[OWN].evictions) == (10, 79_990)
    assert stage.tracked == len(records_of(stage)) == 80_000


def test_a_block_that_was_already_applied_is_refused():
    chain = a_chain().pay("a", "b", 1)
    stage = after(chain)

    with pytest.raises(ValueError, match="does not follow"):
        stage.process(decoded(chain.records()))


def test_an_empty_batch_changes_nothing():
    stage = after(a_chain().pay("a", "b", 1))
    before = state_of(stage)

    assert len(stage.process(decoded(ChainBatch()))) == 0
    assert state_of(stage) == before
