"""The findings that a destination was sent, and whose later revisions it is therefore owed."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from txhound.errors import InputError

_SCHEMA = "CREATE TABLE IF NOT EXISTS sent (uid TEXT PRIMARY KEY, first_offset INTEGER NOT NULL)"
# Replacing a row gives it the highest rowid, which so orders findings by their latest alert.
_ADD = """
INSERT OR REPLACE INTO sent
VALUES (:uid, min(:offset, coalesce((SELECT first_offset FROM sent WHERE uid = :uid), :offset)))
"""
_TRIM = "DELETE FROM sent WHERE rowid <= (SELECT max(rowid) FROM sent) - ?"


class SentFindings:
    """Of one partition. It is not a snapshot: losing it must not page anybody a second time."""

    def __init__(self, path: Path, most_findings: int) -> None:
        self._path, self._most_findings = path, most_findings
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path)
            self._database.execute(_SCHEMA)

    def was_sent_before(self, uid: str, offset: int) -> bool:
        """By offset, so that an alert that was skipped is skipped again after a crash."""
        query = "SELECT 1 FROM sent WHERE uid = ? AND first_offset <= ?"
        with self._explained():
            return bool(self._database.execute(query, (uid, offset)).fetchall())

    def add(self, offsets: Mapping[str, int]) -> None:
        """On disk when it returns."""
        rows = [{"uid": uid, "offset": offset} for uid, offset in offsets.items()]
        with self._explained(), self._database:
            self._database.executemany(_ADD, rows)
            self._database.execute(_TRIM, (self._most_findings,))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_BUSY"):
                raise
            raise InputError(f"cannot be used: {error}", self._path) from error
