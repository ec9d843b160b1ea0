"""Every store of the pipeline keeps the one interface, and its snapshot can outlive a change."""

import msgspec
import numpy as np
import pytest

from tests.chains import a_phishing_chain
from tests.pipelines import WithStorage, a_pipeline, copied, eager
from txhound.errors import InputError
from txhound.state.map import UndoableMap
from txhound.state.storage import Storage
from txhound.state.store import RollbackError, RollbackLimit, StoreGroup

RECORDS = a_phishing_chain(victims=12).token("thief", "mule", 5).records()


@pytest.fixture
def used(fixed_bundle):
    pipeline = a_pipeline(eager(fixed_bundle), undo_blocks=3, max_addresses=8)
    pipeline.process(RECORDS)
    return pipeline


def leaves(store):
    if not isinstance(store, StoreGroup):
        return [store]
    return [leaf for inner in store.stores.values() for leaf in leaves(inner)]


def test_tables_maps_and_logs_all_report_their_usage(used):
    usage = used.usage()

    assert (usage["features"].entries, usage["features"].capacity) == (8, 8)
    assert usage["features"].evictions > 0
    assert usage["alerter.incidents"].entries == 1
    assert usage["rules.address-poisoning.ledger"].entries == RECORDS.rows


def test_a_rollback_that_is_too_deep_changes_no_store(used):
    before = used.checkpoint()

    for store in (used, *used.stores.values()):
        with pytest.raises(RollbackError):
            store.rollback(RECORDS.last_block - 4)

    after = used.checkpoint()
    assert all(np.array_equal(before[key], after[key]) for key in before)
    assert used.alerter.settle() == []


def test_no_map_stores_a_record_by_position(used):
    def parts(kind):
        inner = [field.type for field in getattr(kind, "fields", ())]
        inner += getattr(kind, "types", None) or getattr(kind, "item_types", ())
        inner += [kind.item_type] if hasattr(kind, "item_type") else []
        return [kind, *(part for each in inner for part in parts(each))]

    maps = [store for store in leaves(used) if isinstance(store, UndoableMap)]
    kinds = [part for each in maps for part in parts(msgspec.inspect.type_info(each.value_type))]

    assert sum(isinstance(kind, msgspec.inspect.StructType) for kind in kinds) > 10
    assert [kind.cls for kind in kinds if isinstance(kind, msgspec.inspect.NamedTupleType)] == []


@pytest.mark.parametrize("capacity", [1, 9])
def test_a_record_in_a_map_can_gain_a_field_and_a_stage_can_gain_a_store(capacity):
    old_type = msgspec.defstruct("Old", [("count", int)], frozen=True)
    new_type = msgspec.defstruct("New", [("added", str, "none"), ("count", int, 0)], frozen=True)
    before, after = Storage(), Storage()
    old, new, added = (
        UndoableMap(storage, name, str, kind, capacity=capacity, limit=RollbackLimit(0))
        for storage, name, kind in (
            (before, "a", old_type),
            (after, "a", new_type),
            (after, "b", int),
        )
    )
    old.put("key", old_type(3), block=1)
    old.put("newer", old_type(4), block=1)
    before.tidy()

    copied(
        WithStorage(StoreGroup({"a": old}), before),
        WithStorage(StoreGroup({"a": new, "b": added}), after),
    )

    assert before.database.is_open == (capacity == 1)
    assert (new.get("key"), len(new), len(added)) == (new_type("none", 3), 2, 0)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("features.wallets", None, "features.wallets is missing"),
        ("alerter.incidents", None, "alerter.incidents is missing"),
        ("features.wallets", np.zeros(3), "features.wallets is malformed"),
        ("alerter.ties", np.frombuffer(b"[[1]]", np.uint8), "damaged state"),
    ],
)
def test_a_snapshot_without_a_stage_or_with_a_malformed_store_is_refused(
    used, fixed_bundle, monkeypatch, key, value, cause
):
    changed = used.checkpoint() | {key: value}
    state = {name: array for name, array in changed.items() if array is not None}
    monkeypatch.setattr(used, "checkpoint", lambda: state)

    with pytest.raises(InputError, match=cause):
        copied(used, a_pipeline(fixed_bundle))
