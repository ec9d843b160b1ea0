import sqlite3

import pytest

from txhound.errors import InputError
from txhound_services.forwarder.sent_findings import SentFindings


def test_a_finding_is_owed_from_the_offset_at_which_it_was_first_sent(tmp_path):
    SentFindings(tmp_path / "sent", 10).add({"a": 5})
    sent = SentFindings(tmp_path / "sent", 10)
    sent.add({"a": 9})

    assert [sent.was_sent_before("a", offset) for offset in (4, 5, 6)] == [False, True, True]


def test_the_findings_longest_silent_are_forgotten(tmp_path):
    sent = SentFindings(tmp_path / "sent", 2)

    for offset, uid in enumerate("abac"):
        sent.add({uid: offset})

    assert [uid for uid in "abc" if sent.was_sent_before(uid, 9)] == ["a", "c"]


def test_a_file_of_a_later_version_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "sent").execute("PRAGMA user_version = 2")

    with pytest.raises(InputError, match="format version 2"):
        SentFindings(tmp_path / "sent", 2)


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "sent").write_text("not a database" * 99)

    with pytest.raises(InputError, match="sent: cannot be used"):
        SentFindings(tmp_path / "sent", 2)
