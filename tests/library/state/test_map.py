from hypothesis import given
from hypothesis import strategies as st

from txhound.state.map import UndoableMap
from txhound.state.store import RollbackLimit

BLOCKS = st.lists(st.lists(st.tuples(st.integers(0, 9), st.none() | st.integers()), max_size=4))


def after(blocks, memory=None, start=0):
    memory = UndoableMap(int, int, 4, RollbackLimit(99)) if memory is None else memory
    for block, changes in enumerate(blocks, start):
        for key, value in changes:
            memory.remove(key, block) if value is None else memory.put(key, value, block)
            assert len(memory) <= 4
    return memory


def test_what_was_put_longest_ago_goes_first():
    memory = after([[(1, 1)], [(2, 2)], [(3, 3)], [(4, 4)], [(1, 10)], [(5, 5)]])

    assert dict(memory.items()) == {1: 10, 3: 3, 4: 4, 5: 5}


@given(BLOCKS, BLOCKS, BLOCKS)
def test_blocks_that_are_saved_loaded_and_undone_leave_no_trace(kept, orphaned, later):
    restored = after([])
    restored.restore(after(kept + orphaned).checkpoint())

    restored.rollback(len(kept) - 1)

    assert dict(after(later, restored, len(kept)).items()) == dict(after(kept + later).items())
