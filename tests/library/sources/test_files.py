import gzip
import json

import pytest

from tests.library.sources.exports import (
    SUFFIXES,
    a_log,
    a_token_transfer,
    a_transaction,
    csv_text,
    read,
    refusal,
    without,
    word,
    write,
)
from txhound.errors import InputError
from txhound.sources.files import csv_file, json_file, opening, parquet_file
from txhound.sources.history import read_history

ROWS = [a_transaction(number, block=number) for number in (1, 2, 3)]
CLEAN = csv_text(ROWS)
HEADER, BODY = CLEAN.split("\n", 1)
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)

SAVED_DIFFERENTLY = {
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": csv_text(ROWS, ";"),
    "tabs": csv_text(ROWS, "\t"),
    "header in words": HEADER.replace("_", " ").title() + "\n" + BODY,
    "upper case": CLEAN.upper(),
    "padded cells": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "title": "Transactions, May\n\n" + CLEAN,
    "no final newline": CLEAN.rstrip(),
    "two files joined": CLEAN + CLEAN,
    "a note of two lines": csv_text([row | {"note": 'a "b",\nc'} for row in ROWS]),
    "JSON Lines with a byte order mark": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "JSON array": json.dumps(ROWS, indent=2),
    "JSON array on one line": json.dumps(ROWS),
    "JSON of strings": json.dumps([{k: str(v) for k, v in row.items()} for row in ROWS]),
    "indented JSON objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


@pytest.fixture(params=["whole", "in small chunks"])
def chunking(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(csv_file, "PIECE_CHARACTERS", 1)
        monkeypatch.setattr(json_file, "CHUNK_BYTES", 60)
        monkeypatch.setattr(parquet_file, "CHUNK_ROWS", 2)


@pytest.mark.slow
@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize("way", SAVED_DIFFERENTLY)
def test_a_file_saved_another_way_gives_the_clean_records(tmp_path, way):
    history = read(tmp_path, {"export": SAVED_DIFFERENTLY[way]})
    assert history.records == read(tmp_path, {"clean.csv": CLEAN}).records
    assert history.skipped == 0


@pytest.mark.parametrize(
    ("content", "row", "cause"),
    [
        ("", None, "empty"),
        (HEADER + "\n", None, "no rows"),
        ("[]", None, "no rows"),
        (CLEAN[:-30], 4, "truncated"),
        (CLEAN + '"0x12', 5, "quote is never closed"),
        (CLEAN.rstrip() + ",1\n", 4, "more cells"),
        (CLEAN.replace("hash", "value"), None, "more than once"),
        (BODY, None, "no header"),
        (CLEAN.encode("utf-16"), None, "UTF-8"),
        (CLEAN.encode() + "é".encode("latin-1"), None, "UTF-8"),
        (LINES[:-30], 3, "truncated"),
        (json.dumps(ROWS, indent=2)[:-30], 23, "truncated"),
        (LINES + "not JSON\n", 4, "not valid"),
        (LINES + "17\n", 4, "not a row"),
        ("[" * 100_000, None, "nested too deeply"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], None, "truncated"),
        (b"\x1f\x8b" + b"damaged" * 9, None, "gzip data is damaged"),
        (b"PAR1" + bytes(50), None, "Parquet file is truncated"),
        (b"PK\x03\x04", None, "zip"),
        ("Txhash,Blockno,UnixTimestamp,From,To\n", None, "explorer's table without amounts"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_file_is_refused_with_row_and_cause(tmp_path, content, row, cause):
    error = refusal(tmp_path, {"export": content})
    assert cause in error.cause
    assert (error.path, error.row) == (tmp_path / "export", row)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("row", "column"),
    [
        *((a_transaction(), name) for name in without(a_transaction(), "hash")),
        (a_token_transfer(), "token_address"),
        (a_log(), "topics"),
    ],
)
def test_a_missing_column_is_named(tmp_path, suffix, row, column):
    assert column in refusal(tmp_path, {"t" + suffix: [without(row, column)]}).cause


@pytest.mark.usefixtures("chunking")
def test_the_earliest_bad_row_is_reported_by_its_line_in_an_editor(tmp_path):
    rows = [ROWS[0] | {"note": "a\nb"}, ROWS[1] | {"value": "x"}, ROWS[2] | {"hash": "x"}]
    error = refusal(tmp_path, {"t.csv": "Title\n\n" + csv_text(rows) + "short\n"})
    assert (error.row, error.cause.split()[0]) == (6, "value")


@pytest.mark.parametrize(("indent", "row"), [(2, 10), (None, 2)])
def test_a_bad_item_of_a_json_array_is_located(tmp_path, indent, row):
    document = json.dumps([ROWS[0], ROWS[1] | {"value": -1}], indent=indent)
    assert refusal(tmp_path, {"t.json": document}).row == row


@pytest.mark.slow
@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_skipped_rows_are_counted_once_each_and_reported_by_cause(tmp_path, suffix):
    bad = [{"value": -1}, {"to_address": "x", "value": -1}, {"value": "0.5"}]
    rows = [*ROWS, *(a_transaction(9) | cells for cells in bad)]
    history = read(tmp_path, {"t" + suffix: rows}, skip_bad_rows=True)
    assert (len(history.records.transactions), history.skipped) == (3, 3)
    first = 5 if ".csv" in suffix else 4
    assert len(history.notes) == 2
    assert f"2 rows, first: {tmp_path / 't'}{suffix}, row {first}" in "".join(history.notes)


def test_skipping_every_row_is_an_error_rather_than_an_empty_history(tmp_path):
    error = refusal(tmp_path, {"t.csv": [a_transaction(value="0.5")]}, skip_bad_rows=True)
    assert "nothing is left" in error.cause


def spread_over_rows(*logs):
    rows = []
    for log in logs:
        first, *others = log["topics"]
        rows += [log | {"topics": first}, *({"topics": topic} for topic in others)]
    return csv_text(rows)


@pytest.mark.usefixtures("chunking")
def test_topics_on_continuation_rows_join_their_log(tmp_path):
    logs = [a_log(1), a_log(2)]
    spread = read(tmp_path, {"a.csv": spread_over_rows(*logs)})
    assert spread.records == read(tmp_path, {"b.json": logs}).records


def test_the_topics_of_a_skipped_log_do_not_join_the_log_before(tmp_path):
    text = spread_over_rows(a_log(1), a_log(2, topics=[word(7), word(8)]))
    history = read(tmp_path, {"a.csv": text.replace(word(2) + ",", "")}, skip_bad_rows=True)
    assert history.records == read(tmp_path, {"b.json": [a_log(1)]}).records


def test_a_folder_is_searched_for_data_and_says_what_it_left(tmp_path):
    data = write(tmp_path / "2024" / "t.csv", ROWS)
    quiet = write(tmp_path / "quiet.csv", HEADER)
    for name in ("labels.csv", ".hidden.csv", ".git/x.json", "README.md"):
        write(tmp_path / name, "not history")
    (tmp_path / "loop").symlink_to(tmp_path)
    history = read_history([tmp_path, data])
    assert history.files == (data, quiet)
    assert ["README.md" in history.notes[0], "quiet.csv" in history.notes[1]] == [True, True]


@pytest.mark.parametrize(("name", "cause"), [("absent", "no such file"), ("", "holds no")])
def test_a_missing_path_or_empty_folder_is_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_history([tmp_path / name])


def test_an_unreadable_file_is_refused(tmp_path):
    (tmp_path / "t.csv").symlink_to(tmp_path / "t.csv")
    with pytest.raises(InputError, match=r"t\.csv: cannot be read"):
        read_history([tmp_path])


@pytest.mark.parametrize(
    ("module", "limit", "name", "content"),
    [
        (csv_file, "MAX_CSV_ROW", "t.csv", CLEAN + "x" * 5000),
        (json_file, "MAX_DOCUMENT", "t.json", LINES + json.dumps(ROWS * 20)),
        (json_file, "MAX_DOCUMENT", "t.json", json.dumps(ROWS * 20, indent=2)),
        (opening, "GZIP_ALLOWANCE", "t.csv.gz", CLEAN + "\n" * 5_000_000),
    ],
    ids=["CSV row", "JSON line", "JSON document", "gzip bomb"],
)
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, module, limit, name, content):
    monkeypatch.setattr(csv_file, "PIECE_CHARACTERS", 10)
    monkeypatch.setattr(module, limit, 1000)
    assert "limit" in refusal(tmp_path, {name: content}, skip_bad_rows=True).cause
