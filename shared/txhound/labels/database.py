"""Opens SQLite files, checks their type and version, and reports their faults as InputError."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from txhound.errors import InputError

_LOCK_WAIT_SECONDS = 120


@dataclass(frozen=True)
class DatabaseSchema:
    """The tables of one type of SQLite file, and the numbers that identify it."""

    title: str
    application_id: int
    version: int
    statements: tuple[str, ...]


@contextmanager
def open_database(
    path: Path, schema: DatabaseSchema, *, create: bool = True
) -> Iterator[sqlite3.Connection]:
    """Connect to a file. Without `create`, a missing one reads as empty and stays missing."""
    try:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        target = path.absolute() if create or path.exists() else ":memory:"
    except OSError as error:
        raise InputError(f"cannot be used: {error.strerror}", path) from error
    try:
        with closing(sqlite3.connect(target, _LOCK_WAIT_SECONDS, isolation_level=None)) as database:
            _prepare(database, schema, path)
            yield database
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise InputError(f"cannot be used as a {schema.title}: {error}", path) from error


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Run a transaction that takes the write lock at once, so that what it reads stays true."""
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def _prepare(database: sqlite3.Connection, schema: DatabaseSchema, path: Path) -> None:
    def is_empty() -> bool:
        return database.execute("SELECT 1 FROM sqlite_master").fetchone() is None

    if is_empty():
        with transaction(database):
            if is_empty():
                for statement in schema.statements:
                    database.execute(statement)
                database.execute(f"PRAGMA application_id = {schema.application_id}")
                database.execute(f"PRAGMA user_version = {schema.version}")
    if database.execute("PRAGMA application_id").fetchone() != (schema.application_id,):
        raise InputError(f"is not a {schema.title}", path)
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version != schema.version:
        raise InputError(f"its format, {version}, is not one that this txhound reads", path)
