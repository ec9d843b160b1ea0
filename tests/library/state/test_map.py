"""The map is a plain dict, however little of it is in memory."""

from hypothesis import given
from hypothesis import strategies as st

from tests.pipelines import WithStorage, copied
from txhound.state.map import UndoableMap
from txhound.state.storage import Storage
from txhound.state.store import OWN, RollbackLimit

KEYS = "abcdefgh"
CHANGES = st.lists(st.tuples(st.sampled_from(KEYS), st.none() | st.integers(0, 99)), max_size=5)
STEPS = st.tuples(CHANGES, st.sampled_from(["go on"] * 3 + ["restart", "undo one", "undo two"]))


def a_map(capacity):
    storage = Storage()
    memory = UndoableMap(storage, "map", str, int, capacity=capacity, limit=RollbackLimit(99))
    return memory, storage


def test_what_was_put_longest_ago_leaves_memory_first_and_is_not_forgotten():
    memory, storage = a_map(capacity=4)
    for block, key in enumerate("abcdae"):
        memory.put(key, block, block)
    assert not storage.database.is_open

    storage.tidy()

    assert memory.not_cached([key.encode() for key in "abcde"]) == [b"b"]
    assert dict(memory.items()) == {"a": 4, "b": 1, "c": 2, "d": 3, "e": 5}


@given(st.lists(STEPS, min_size=4, max_size=12), st.sampled_from([1, 2, 3, 100]), st.booleans())
def test_it_equals_a_dict_through_evictions_restarts_and_rollbacks(steps, capacity, reads):
    (memory, storage), history = a_map(capacity), [{}]
    for changes, then in steps:
        block, plain = len(history), dict(history[-1])
        for key, value in changes:
            memory.remove(key, block) if value is None else memory.put(key, value, block)
            plain[key] = value
        history.append({key: value for key, value in plain.items() if value is not None})
        storage.tidy()
        assert memory.usage()[OWN].entries <= capacity
        if then == "restart":
            old, (memory, storage) = WithStorage(memory, storage), a_map(capacity)
            copied(old, WithStorage(memory, storage))
        elif then != "go on":
            del history[max(block - (then == "undo two"), 1) :]
            memory.rollback(len(history) - 1)

        assert len(memory) == len(history[-1])
        # Reading fills the cache, which could hide a fault.
        if reads:
            assert list(map(memory.get, KEYS)) == list(map(history[-1].get, KEYS))
    assert dict(memory.items()) == history[-1]


def test_the_quick_test_of_fetched_keys_follows_later_changes():
    memory, storage = a_map(capacity=1)
    for key in "abc":
        memory.put(key, 0, block=1)
    storage.tidy()

    held = memory.fetch("abd")
    memory.remove("b", block=2)
    memory.put("d", 0, block=2)

    assert [key in held for key in "abd"] == [True, False, True]
