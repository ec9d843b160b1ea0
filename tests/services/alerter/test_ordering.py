"""Tests which batches the reorder buffer gives out, from several runs of the feature service."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from txhound.chain.networks import ETHEREUM
from txhound_services.alerter.ordering import ReorderBuffer
from txhound_services.kafka.batches import (
    BatchHeader,
    BatchSource,
    RevertHeader,
    read_batch_header,
)
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.outages import OutageRetry


def a_run(name, *sets, offset=0, sequence=0, released=False):
    """Return headers. Each set is a block and its number of batches, or 0 to revert to it."""
    headers, after = [], None
    for raw_offset, (block, count) in enumerate(sets, start=offset):
        for part in range(parts := count or 1):
            source = BatchSource(
                offset=raw_offset, after=after, digest=name, part=part, parts=parts
            )
            place = {
                "chain": ETHEREUM,
                "sequence": sequence + len(headers),
                "source": None if released else source,
            }
            batch = BatchHeader(name, block, block, False, 0, more=part + 1 < parts, **place)
            headers.append(batch if count else RevertHeader(block, **place))
        after = raw_offset
    return headers


def applied(headers):
    """Return what comes out, and what is still held. It restarts whenever it holds nothing."""
    log = [Message(n, msgspec.json.encode(header), b"") for n, header in enumerate(headers)]
    buffer, taken = ReorderBuffer(lambda: log), []
    for header, message in zip(headers, log, strict=True):
        buffer.add(header, message)
        taken += [due for due, _ in buffer.take_due(OutageRetry())]
        if buffer.oldest_offset() is None:
            assert len(buffer) == 0
            state, buffer = buffer.checkpoint(), ReorderBuffer(lambda: log)
            buffer.restore(state)
    return taken, len(buffer)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=5), st.data())
def test_each_raw_message_is_applied_once_whole_and_from_one_run(sizes, data):
    crashed, whole = (
        a_run(name, *((block, size[n]) for block, size in enumerate(sizes)))
        for n, name in enumerate(("crashed", "whole"))
    )
    survivors = [header for header in crashed if data.draw(st.booleans())]

    taken, held = applied(data.draw(st.permutations(survivors + whole * 2)))

    assert held == 0
    assert taken == sorted(taken, key=lambda header: header.last_block)
    for block in range(len(sizes)):
        ours, *runs = ([h for h in run if h.last_block == block] for run in (taken, crashed, whole))
        assert ours in runs


def test_the_first_set_after_an_upgrade_waits_for_the_released_batches():
    old, new = a_run("old", (1, 2), (2, 1), released=True), a_run("new", (3, 2), sequence=3)

    assert applied([*new, *reversed(old), *old]) == (old + new, 0)


@pytest.mark.parametrize("size", [1, 3])
def test_a_rebuild_that_is_also_an_upgrade_goes_on_after_the_last_released_block(size):
    old = a_run("old", (1, 2), (2, 2), (1, 0), (2, 2), (3, 2), released=True)
    new = a_run("new", (1, size), (2, size), (1, 0), (2, size), (3, size), (2, 0), (3, size))

    assert applied(old + new) == (old + new[-size - 1 :], 0)


def test_a_block_that_the_release_left_unfinished_is_finished():
    old, new = a_run("old", (1, 1), (2, 3), released=True), a_run("new", (1, 1), (2, 3), (3, 1))

    assert applied(old[:3] + new + old[3:]) == (old[:3] + new[3:], 0)


def test_a_part_outside_its_set_is_refused():
    header = msgspec.json.encode(a_run("run", (1, 1))[0]).replace(b'"part":0', b'"part":1')

    with pytest.raises(BadMessageError, match="not one of its set"):
        read_batch_header(Message(0, header, b""))
