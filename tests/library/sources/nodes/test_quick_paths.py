"""The short way to records, and decoding in other processes, change no record."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.library.sources.nodes.conftest import a_pool
from tests.library.sources.nodes.fake_node import FakeNode, at_first, failing, result_in
from txhound.errors import InputError
from txhound.sources.merging.in_order import records_in_order
from txhound.sources.nodes import blocks
from txhound.sources.nodes.blocks import decode_results, fetch_blocks, records_in, records_of


def outcome(results):
    try:
        return records_of([decode_results(results)])
    except InputError as error:
        return str(error)


def by_merging(results):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "records_in_order", lambda _: None)
        return outcome(results)


@pytest.fixture(scope="module")
def samples(real_data):
    return [
        (result_in(path.with_name(path.name.replace("receipts", "block"))), result_in(path))
        for path in sorted((real_data / "samples/rpc").glob("*-receipts.json"))
    ]


def test_real_blocks_give_the_same_records_either_way(samples):
    went_the_short_way = 0
    for block, receipts in samples:
        assert outcome([block, *receipts]) == by_merging([block, *receipts])
        went_the_short_way += bool(records_in_order(decode_results([block, *receipts]).columns))

    assert went_the_short_way > len(samples) / 2


@settings(max_examples=80)
@given(data=st.data())
def test_so_do_blocks_with_a_part_missing_repeated_moved_or_changed(samples, data):
    block, receipts = max(samples, key=lambda it: sum(len(r["logs"]) for r in it[1][:4]))
    block, receipts = copy.deepcopy(
        ({**block, "transactions": block["transactions"][:4]}, receipts[:4])
    )
    lists = [block["transactions"], receipts, *(it["logs"] for it in receipts if it["logs"])]
    items = data.draw(st.sampled_from(lists[:4]))
    place = data.draw(st.integers(0, len(items) - 1))
    field = data.draw(st.sampled_from(sorted(items[place])))
    match data.draw(st.sampled_from(["drop", "repeat", "move", "null", "other's"])):
        case "drop":
            del items[place]
        case "repeat":
            items.append(items[place])
        case "move":
            items.reverse()
        case "null":
            items[place][field] = None
        case _:
            items[place][field] = items[place - 1].get(field)

    assert outcome([block, *receipts]) == by_merging([block, *receipts])


@pytest.mark.slow
@pytest.mark.parametrize("failures", [0, 1])
def test_decoders_give_every_block_once_and_hand_over_at_a_failure(monkeypatch, failures):
    monkeypatch.setattr(blocks, "MIN_BLOCKS", 10)
    here, fetch = [], blocks._fetch_or_give_up
    monkeypatch.setattr(blocks, "_fetch_or_give_up", lambda *it: here.append(it) or fetch(*it))
    with FakeNode().grow(60) as node:
        expected = records_in(list(fetch_blocks(a_pool(node, node_decoders=0), range(60))))
        here.clear()
        fails = at_first(failures, failing(429, "too many requests"))
        node.faults["eth_getBlockByNumber"] = lambda it: fails(it) if it["number"] == "0x20" else it

        fetched = list(fetch_blocks(a_pool(node, node_decoders=2), range(60)))

    assert [block.header.number for block in fetched] == list(range(60))
    assert records_in(fetched) == expected
    assert len(here) == (28 if failures else 0)
