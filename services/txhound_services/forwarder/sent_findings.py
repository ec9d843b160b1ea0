"""The findings that a destination was sent, and whose later revisions it is therefore owed."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from txhound.errors import InputError

FORMAT_VERSION = 1

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS sent (uid TEXT PRIMARY KEY, first_offset INTEGER NOT NULL, gist BLOB);
PRAGMA user_version = {FORMAT_VERSION};
"""
# Replacing a row gives it the highest rowid, which so orders findings by their latest alert.
_ADD = """
INSERT OR REPLACE INTO sent (uid, first_offset)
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
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"has format version {version}: upgrade txhound", path)
            self._database.executescript(_SCHEMA)

    def was_sent_before(self, uid: str, offset: int) -> bool:
        """By offset, so that an alert that was skipped is skipped again after a crash."""
        query = "SELECT 1 FROM sent WHERE uid = ? AND first_offset <= ?"
        with self._explained():
            return bool(self._database.execute(query, (uid, offset)).fetchall())

    def was_told(self, uid: str, gist: bytes) -> bool:
        """Whether the last revision sent is known to have arrived, and had this gist."""
        query = "SELECT 1 FROM sent WHERE uid = ? AND gist = ?"
        with self._explained():
            return bool(self._database.execute(query, (uid, gist)).fetchall())

    def add(self, offsets: Mapping[str, int]) -> None:
        """Call before sending. It is on disk when this returns, and their gists are forgotten."""
        rows = [{"uid": uid, "offset": offset} for uid, offset in offsets.items()]
        with self._explained(), self._database:
            self._database.executemany(_ADD, rows)
            self._database.execute(_TRIM, (self._most_findings,))

    def confirm(self, gists: Mapping[str, bytes]) -> None:
        """Call after delivery."""
        rows = [(gist, uid) for uid, gist in gists.items()]
        with self._explained(), self._database:
            self._database.executemany("UPDATE sent SET gist = ? WHERE uid = ?", rows)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_BUSY"):
                raise
            raise InputError(f"cannot be used: {error}", self._path) from error
