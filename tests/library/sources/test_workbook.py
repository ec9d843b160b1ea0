from datetime import datetime

import pytest

from tests.library.sources.exports import a_transaction, amounts, read, refusal
from tests.library.sources.rewriting import workbook
from tests.library.sources.test_explorer_csv import ETHER, a_page_row
from txhound.sources.files import workbook as reader


def test_typed_cells_are_read_as_their_text_would_be_and_other_sheets_are_named(tmp_path):
    dated = {"DateTime (UTC)": datetime.fromisoformat("2023-11-14 22:33:20"), "Blockno": 100.0}
    rows = [a_page_row(cell, **dated, **{"Transaction Hash": None}) for cell in (0.00001, 1.234, 7)]
    sheet = [["Case 7"], [], list(rows[0]), *(list(row.values()) for row in rows)]
    history = read(tmp_path, {"a.xlsx": workbook(Notes=[["To do"]], Empty=[], Payments=sheet)})
    assert amounts(history.records.transactions) == [10**13, 1234 * 10**15, 7 * ETHER]
    assert history.records.transactions["block_timestamp"][0].as_py() == 1_700_001_200
    assert "no known header: 'Notes'" in history.notes[0]


def test_a_number_too_long_for_a_workbook_draws_a_warning_and_gives_way(tmp_path):
    exact = a_transaction(value=1_234_567_890_123_456_789)
    files = {"a.xlsx": workbook(Sheet=[exact])}
    assert "keeps 15 digits" in read(tmp_path, files).notes[0]
    both = read(tmp_path, files | {"b.csv": [exact]})
    assert amounts(both.records.transactions) == [exact["value"]]


def test_a_bad_cell_is_located_by_sheet_and_row(tmp_path):
    rows = [a_transaction(note="two\nlines"), a_transaction(2, note="", value="x")]
    error = refusal(tmp_path, {"a.xlsx": workbook(May=rows, June=rows[:1])})
    assert (error.path.name, error.row) == ("a.xlsx sheet 'May'", 3)


@pytest.mark.parametrize(
    ("limit", "sheet", "cause"),
    [
        (None, [], "is empty"),
        (None, [["Who", "What"], [1, 2]], "no header"),
        (None, [[1] * 300], "256 columns"),
        ("MAX_SHEET_ROWS", [[1]] * 11, "limit of 10 rows"),
        ("MAX_DOCUMENT", [[1]], "unpacks to more"),
    ],
)
def test_a_workbook_with_no_history_or_past_a_limit_is_refused(
    tmp_path, monkeypatch, limit, sheet, cause
):
    if limit:
        monkeypatch.setattr(reader, limit, 10)
    assert cause in refusal(tmp_path, {"a.xlsx": workbook(Sheet=sheet)}).cause
