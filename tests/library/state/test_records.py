import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from txhound.state.records import LayoutError, converted

INNER = [("count", "i4"), ("total", "f8")]
FIELDS = [("block", "i8"), ("address", "u4", 5), ("flag", "?"), ("pairs", INNER, 3), ("sum", "f4")]


def filled(fields):
    """Records in which each field has a value of its own, none of them zero."""
    records = np.zeros(4, np.dtype(fields, align=True))
    for name in records.dtype.names:
        records[name] = 1 + [field[0] for field in FIELDS].index(name)
    return records


@given(*[st.lists(st.sampled_from(FIELDS), min_size=3, unique_by=lambda field: field[0])] * 2)
def test_fields_are_matched_by_name_in_any_order_and_new_ones_are_zero(old, new):
    stored, expected = filled(old), filled(new)
    for name in set(expected.dtype.names) - set(stored.dtype.names):
        expected[name] = 0

    assert np.array_equal(converted(stored, expected.dtype), expected)


def test_a_nested_record_can_gain_a_field_and_a_field_can_widen():
    grown = np.dtype([("pairs", [("added", "u1"), ("count", "i8"), ("total", "f8")], 3)])

    pairs = converted(filled(FIELDS), grown)["pairs"]

    assert pairs.tolist() == [[(0, 4, 4.0)] * 3] * 4


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ([("block", "i4")], "its field block is int64, not int32"),
        ([("block", "f8")], "its field block is int64, not float64"),
        ([("address", "u4", 8)], "its field address has another length"),
        ([("sum", INNER)], "its field sum has none of the fields"),
        ([("other", "i8")], "it has none of the fields"),
        ("u1", "not uint8"),
    ],
)
def test_what_would_lose_or_misread_values_is_refused(wanted, cause):
    with pytest.raises(LayoutError, match=cause):
        converted(filled(FIELDS), np.dtype(wanted))
