"""The SQLite store of a stream's labels on this machine, and how its files are opened."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from txhound.errors import InputError
from txhound.labels.label import Label
from txhound.settings import Settings

_LOCK_WAIT_SECONDS = 120


@dataclass(frozen=True)
class DatabaseSchema:
    """The tables of one type of SQLite file, and the numbers that identify it."""

    title: str
    application_id: int
    version: int
    statements: tuple[str, ...]


_SCHEMA = DatabaseSchema(
    "label store",
    application_id=int.from_bytes(b"txLB"),
    version=1,
    statements=(
        """CREATE TABLE labels (
            address TEXT NOT NULL, chain TEXT NOT NULL, source TEXT NOT NULL,
            label TEXT NOT NULL, published INTEGER NOT NULL,
            PRIMARY KEY (address, chain, source)
        ) WITHOUT ROWID""",
        "CREATE INDEX unpublished ON labels (address) WHERE NOT published",
        "CREATE TABLE topic (identity TEXT NOT NULL, next_offset INTEGER NOT NULL)",
    ),
)
_ENCODER, _DECODER = msgspec.json.Encoder(), msgspec.json.Decoder(Label)


class LabelStore:
    """Stores labels, and tracks which of them the labels topic still lacks."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def transaction(self) -> AbstractContextManager[None]:
        """Open a transaction: all that is saved inside it is kept, or none of it."""
        return transaction(self._database)

    def find(self, *, address: str | None = None, source: str | None = None) -> list[Label]:
        """Return matching labels, withdrawn ones too, in order of address, chain and source."""
        given = {"address": address, "source": source}
        terms = [f"{column} = :{column}" for column, value in given.items() if value is not None]
        return self._select(" AND ".join(terms) or "1", given)

    def save(self, labels: Iterable[Label], *, published: bool = False) -> None:
        """Write labels, replacing any with the same key."""
        rows = (
            (label.address, label.scope, label.source, _ENCODER.encode(label).decode(), published)
            for label in labels
        )
        self._database.executemany("INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?, ?)", rows)

    def unpublished(self) -> list[Label]:
        return self._select("NOT published", {})

    def count_unpublished(self) -> int:
        query = "SELECT count(*) FROM labels WHERE NOT published"
        return int(self._database.execute(query).fetchone()[0])

    def place_in(self, topic_identity: str) -> int:
        """Return the next offset to read. A topic not seen before is taken to lack every label."""
        with self.transaction():
            known = self._database.execute("SELECT identity, next_offset FROM topic").fetchone()
            if known and known[0] == topic_identity:
                return int(known[1])
            self._database.execute("DELETE FROM topic")
            self._database.execute("INSERT INTO topic VALUES (?, 0)", [topic_identity])
            self._database.execute("UPDATE labels SET published = 0 WHERE published")
            return 0

    def receive(self, labels: Iterable[Label], next_offset: int) -> int:
        """Save labels in the order of the topic, and return how many were new or changed.

        A label counts as published only while it is the last with its key there, since
        compaction keeps the last message and not the best.
        """
        changed = 0
        with self.transaction():
            for theirs in labels:
                stored = self.find(address=theirs.address, source=theirs.source)
                ours = [label for label in stored if label.chain == theirs.chain]
                best = max([*ours, theirs], key=lambda label: label.rank)
                best = best.replacing(*ours, theirs)
                changed += best not in ours
                self.save([best], published=best == theirs)
            self._database.execute("UPDATE topic SET next_offset = ?", [next_offset])
        return changed

    def _select(self, condition: str, values: dict[str, str | None]) -> list[Label]:
        query = f"SELECT label FROM labels WHERE {condition} ORDER BY address, chain, source"
        return [_DECODER.decode(text) for (text,) in self._database.execute(query, values)]


def store_path(settings: Settings) -> Path:
    return settings.state_dir / settings.stream / "labels.sqlite"


@contextmanager
def open_store(path: Path, *, create: bool = True) -> Iterator[LabelStore]:
    with open_database(path, _SCHEMA, create=create) as database:
        yield LabelStore(database)


def stored_labels(settings: Settings) -> list[Label]:
    """Return all of a stream's labels, without creating a store if there is none."""
    with open_store(store_path(settings), create=False) as store:
        return store.find()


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
