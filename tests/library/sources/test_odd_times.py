import sys

import pytest

from tests.library.sources.exports import a_transaction, read

YEAR_2001, YEAR_2100 = 1_000_000_000, 4_102_444_800
in_memory_and_spilled = pytest.mark.parametrize("memory_rows", [sys.maxsize, 1, 3])


def payments(count):
    return [a_transaction(number, 100 + number) for number in range(count)]


@pytest.mark.slow
@in_memory_and_spilled
@pytest.mark.parametrize(("how", "time"), [("late", YEAR_2100), ("early", YEAR_2001)])
@pytest.mark.parametrize(
    ("count", "odd"), [(2, 0), (2, 1), (3, 1), (9, 0), (9, 1), (9, 4), (9, 7), (9, 8)]
)
def test_the_warning_names_the_row_with_the_odd_time(tmp_path, count, odd, how, time, memory_rows):
    rows = payments(count)
    rows[odd]["block_timestamp"] = time

    (note,) = read(tmp_path, {"a.csv": rows}, memory_rows=memory_rows).notes

    assert f"dated too {how}" in note
    assert note.endswith(f"(1 row: {tmp_path / 'a.csv'}, row {odd + 2})")


@pytest.mark.parametrize(("how", "shift"), [("late", 3600), ("early", -3600)])
@pytest.mark.parametrize(("odd", "place"), [(3, "a.csv, row 5"), (4, "b.csv, row 2")])
def test_an_hours_error_is_found_where_two_files_meet(tmp_path, odd, place, how, shift):
    rows = payments(8)
    rows[odd]["block_timestamp"] += shift

    (note,) = read(tmp_path, {"a.csv": rows[:4], "b.csv": rows[4:]}).notes

    assert f"dated too {how}" in note
    assert note.endswith(f"{place})")


@in_memory_and_spilled
def test_a_wallet_that_rests_for_years_draws_no_warning(tmp_path, memory_rows):
    blocks = [100, 9_000_000, 9_000_001, 18_000_000]
    rows = [a_transaction(number, block) for number, block in enumerate(blocks)]

    assert read(tmp_path, {"a.csv": rows}, memory_rows=memory_rows).notes == ()
