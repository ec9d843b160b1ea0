import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chains import a_chain, address, blocks_of, decoded, through
from tests.library.tokens.tokens import (
    SUPPLY,
    ZERO,
    a_launch,
    a_rug_pull,
    a_token_stage,
    contents_of,
    features_of,
    links_of,
    stage_after,
    state_of,
    token_chains,
)
from tests.pipelines import WithStorage, copied, records_of
from txhound.chain.columns import addresses_of
from txhound.state.store import OWN
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.features import TOKEN_FEATURES
from txhound.tokens.meta_graph import MAX_HOLDINGS
from txhound.tokens.tensors import GraphTensors, link_features

TOKEN = address("token")
CAPACITIES = st.sampled_from([1, 2, 3, 1000])
few = settings(max_examples=15)


def captures_of(stage, records, rows=10**6):
    return TokenCaptures.joined(stage.process(decoded(batch)) for batch in records.split(rows))


def test_a_pool_that_goes_back_to_its_creator_through_a_router_is_a_withdrawal():
    features = features_of(a_rug_pull())

    expected = {
        "withdrawals": 1,
        "creator_withdrawals": 1,
        "relayed_withdrawals": 1,
        "transfers_since_withdrawal": 0,
        "pool_emptied": 1,
        "pool_left": 0,
        "pool_peak": 0.9,
        "pool_recipients": 7,
        "pool_delay": 300,
        "creator_holding": 0.994,
        "last_to_creator": 1,
        "last_relays": 1,
        "routers": 1,
        "age": 7500,
    }
    assert {name: features[name] for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("recipient", "share"), [("creator", 0.5), ("whale", 0.89)], ids=["partial", "large buy"]
)
def test_taking_back_part_of_a_pool_or_buying_it_up_is_no_withdrawal(recipient, share):
    features = features_of(
        a_launch().later().token("pool of token", recipient, int(SUPPLY * share))
    )

    assert features["withdrawals"] == features["pool_emptied"] == 0
    assert math.isnan(features["transfers_since_withdrawal"])


def test_a_tokens_decimals_and_the_order_within_a_block_change_no_feature():
    chain, other = a_rug_pull(), a_rug_pull()
    rows = other.rows["token_transfers"]
    rows[-2:] = rows[-1], rows[-2]
    for row in rows:
        row["value"] = (int.from_bytes(row["value"]) // 10**12).to_bytes(32)

    assert features_of(other) == pytest.approx(features_of(chain), nan_ok=True, abs=1e-9)


def test_a_withdrawal_is_scored_at_once_and_a_busy_token_seldom():
    chain = a_rug_pull(buyers=700)

    captured = captures_of(a_token_stage(max_contracts=9), chain.records())

    assert 20 < len(captured) < 30
    assert captured.blocks[-1] == chain.block
    assert captured.tokens[-1]["withdrawals"] == 1


@pytest.mark.parametrize(
    ("first_transfers", "is_older"),
    [
        ([(ZERO, "a", 100), ("a", "b", 60), ("b", "c", 60)], False),
        ([("b", "c", 60), ("a", "b", 60), (ZERO, "a", 100)], False),
        ([("a", "b", 60)], True),
        ([(ZERO, "a", 10**9), ("stranger", "b", 1)], True),
        ([(ZERO, "a", 100), ("a", "b", 1), ("b", "c", 5000)], True),
        ([(ZERO, "a", 100), ("stranger", "b", 0)], False),
    ],
)
def test_funds_that_were_never_seen_minted_mark_a_token_as_older(first_transfers, is_older):
    chain = a_chain()
    for transfer in first_transfers:
        chain.token(*transfer)

    assert stage_after(chain).lookup(TOKEN)["is_older"].tolist() == [is_older]


def test_a_token_whose_deployment_was_seen_cannot_pass_for_an_older_one():
    chain = a_chain().pay("creator", None, 0, contract_address=TOKEN).token("stranger", "a", 5)

    assert not stage_after(chain.later().token("another", "b", 5)).lookup(TOKEN)["is_older"][0]


def test_tokens_link_by_creator_then_by_shared_holders_but_not_by_hubs_or_empty_transfers():
    chain = a_launch(a_launch(token="sibling"))
    for wallet in ("buyer 0 of token", "buyer 1 of token"):
        chain.token(ZERO, wallet, 1, "airdrop").token(ZERO, wallet, 0, "spoof")
    chain.token("pool of token", "hub", 1)
    for other in range(MAX_HOLDINGS):
        chain.token(ZERO, "hub", 1, f"other {other}")

    assert links_of(stage_after(chain).capture([TOKEN])) == [
        (address("sibling"), 1, True),
        (address("airdrop"), 2, False),
    ]


def test_nfts_are_left_out_and_so_is_everything_with_no_room():
    chain = a_launch().token(ZERO, "collector", 7, "art")
    chain.rows["token_transfers"][-1]["is_nft"] = True

    assert addresses_of(records_of(stage_after(chain))) == [TOKEN]
    assert len(records_of(stage_after(chain, max_contracts=0))) == 0


@few
@given(token_chains(), st.integers(1, 12), CAPACITIES)
def test_batch_size_cache_size_and_the_undo_journal_change_no_capture(chain, rows, capacity):
    whole = a_token_stage()
    pieces = a_token_stage(max_contracts=capacity, undo_blocks=5)

    expected = contents_of(captures_of(whole, chain.records()))

    assert contents_of(captures_of(pieces, chain.records(), rows)) == expected
    assert pieces.usage()[OWN].entries <= capacity
    assert pieces.tracked == whole.tracked
    assert state_of(pieces) == state_of(whole)


@pytest.mark.slow
@few
@given(token_chains(), token_chains(), st.data(), CAPACITIES)
def test_a_fork_a_restart_and_a_rollback_leave_no_trace(chain, fork, data, capacity):
    records = chain.records()
    block = data.draw(st.sampled_from(blocks_of(records)))
    straight = a_token_stage()
    forked, restarted = (a_token_stage(capacity, undo_blocks=99) for _ in range(2))
    early = forked.process(decoded(through(records, block)))
    forked.process(decoded(fork.records().after(block)))

    copied(WithStorage(forked, forked.storage), WithStorage(restarted, restarted.storage))
    restarted.rollback(block)

    late = restarted.process(decoded(records.after(block)))
    assert contents_of(early) + contents_of(late) == contents_of(straight.process(decoded(records)))
    assert restarted.tracked == straight.tracked
    assert state_of(restarted) == state_of(straight)


@few
@given(token_chains())
def test_a_capture_is_what_the_history_until_its_block_would_give(chain):
    stage = a_token_stage(max_contracts=1000)
    stage.with_latest = True
    captured = stage.process(decoded(chain.records()))

    assert set(captured.addresses) == set(addresses_of(records_of(stage)))
    for row, (token, block) in enumerate(zip(captured.addresses, captured.blocks, strict=True)):
        then = a_token_stage(max_contracts=1000)
        then.process(decoded(through(chain.records(), block)))
        assert contents_of(captured.take([row])) == contents_of(then.capture([token]))


@few
@given(token_chains())
def test_tensors_are_finite_and_each_graph_keeps_to_itself(chain):
    (captured,) = stage_after(chain).capture_all()

    tensors = GraphTensors.of(captured.graphs, list(TOKEN_FEATURES))

    assert all(np.isfinite(array).all() for array in tensors.arrays().values())
    assert np.isfinite(link_features(captured)).all()
    for graph, members in enumerate(tensors.members):
        alone, rows = (
            GraphTensors.of(captured.graphs[[graph]], list(TOKEN_FEATURES)),
            members[members >= 0],
        )
        peers = tensors.peers[rows]
        assert np.array_equal(np.where(peers < 0, -1, peers - rows[0]), alone.peers)
        assert np.array_equal(tensors.edges[rows], alone.edges)
        assert np.array_equal(tensors.summaries[graph], alone.summaries[0])


@pytest.mark.slow
def test_the_table_grows_past_its_first_size_with_its_links_whole():
    tokens = 20_000
    template = a_chain().token(ZERO, "anyone", 1).records()
    transfers = template.token_transfers.take([0] * tokens)
    for name, values in (("token_address", range(tokens)), ("to_address", np.arange(tokens) // 2)):
        column = pa.array([address(f"{name} {n}") for n in values], pa.binary(20))
        position = transfers.schema.get_field_index(name)
        transfers = transfers.set_column(position, transfers.field(position), column)
    stage = a_token_stage(max_contracts=128)

    stage.process(decoded(replace(template, token_transfers=transfers)))

    assert (stage.usage()[OWN].entries, stage.tracked) == (124, tokens)
    for n in range(0, tokens, 157):
        links = links_of(stage.capture([address(f"token_address {n}")]))
        assert [link[0] for link in links] == [address(f"token_address {n ^ 1}")]


@pytest.mark.parametrize("others", [MAX_HOLDINGS - 2, MAX_HOLDINGS - 1, 3 * MAX_HOLDINGS])
def test_a_holder_is_a_hub_or_a_link_alike_when_its_tokens_are_on_disk(others):
    chain = a_launch().token("pool of token", "hub", 1)
    for other in range(others + 1):
        chain.later().token(ZERO, "hub", 1, f"other {other}")
    records, small, large = a_rug_pull(chain).records(), a_token_stage(1), a_token_stage()

    assert contents_of(captures_of(small, records, 4)) == contents_of(captures_of(large, records))
    assert links_of(small.capture([TOKEN])) == links_of(large.capture([TOKEN]))
    assert bool(links_of(large.capture([TOKEN]))) == (others + 2 <= MAX_HOLDINGS)
