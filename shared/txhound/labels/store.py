"""A stream's labels on this machine, and which of them the labels topic still lacks."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import msgspec

from txhound.labels.database import Schema, open_database, transaction
from txhound.labels.label import Label
from txhound.settings import Settings

_SCHEMA = Schema(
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
_LABEL = msgspec.json.Decoder(Label)


class LabelStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def changing(self) -> AbstractContextManager[None]:
        """All that is saved inside is kept, or none of it."""
        return transaction(self._database)

    def find(self, *, address: str | None = None, source: str | None = None) -> list[Label]:
        """Withdrawn ones too, in the order of address, chain and source."""
        given = {"address": address, "source": source}
        terms = [f"{column} = :{column}" for column, value in given.items() if value is not None]
        return self._select(" AND ".join(terms) or "1", given)

    def save(self, labels: Iterable[Label], *, published: bool = False) -> None:
        self._database.executemany(
            "INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?, ?)",
            (
                (it.address, it.scope, it.source, msgspec.json.encode(it).decode(), published)
                for it in labels
            ),
        )

    def unpublished(self) -> list[Label]:
        return self._select("NOT published", {})

    def count_unpublished(self) -> int:
        query = "SELECT count(*) FROM labels WHERE NOT published"
        return int(self._database.execute(query).fetchone()[0])

    def place_in(self, topic_identity: str) -> int:
        """The offset to read on from. A topic not met before is taken to lack every label."""
        with self.changing():
            known = self._database.execute("SELECT identity, next_offset FROM topic").fetchone()
            if known and known[0] == topic_identity:
                return int(known[1])
            self._database.execute("DELETE FROM topic")
            self._database.execute("INSERT INTO topic VALUES (?, 0)", [topic_identity])
            self._database.execute("UPDATE labels SET published = 0 WHERE published")
            return 0

    def receive(self, labels: Iterable[Label], next_offset: int) -> int:
        """Takes in labels in the order of the topic, and returns how many were news.

        A label counts as published only while it is the last with its key there, since
        compaction keeps the last message and not the best.
        """
        news = 0
        with self.changing():
            for theirs in labels:
                mine = self.find(address=theirs.address, source=theirs.source)
                ours = [label for label in mine if label.chain == theirs.chain]
                best = max([*ours, theirs], key=lambda label: label.rank)
                news += best not in ours
                self.save([best], published=best == theirs)
            self._database.execute("UPDATE topic SET next_offset = ?", [next_offset])
        return news

    def _select(self, condition: str, values: dict[str, str | None]) -> list[Label]:
        query = f"SELECT label FROM labels WHERE {condition} ORDER BY address, chain, source"
        return [_LABEL.decode(text) for (text,) in self._database.execute(query, values)]


def store_path(settings: Settings) -> Path:
    return settings.state_dir / settings.stream / "labels.sqlite"


@contextmanager
def open_store(path: Path, *, create: bool = True) -> Iterator[LabelStore]:
    with open_database(path, _SCHEMA, create=create) as database:
        yield LabelStore(database)


def stored_labels(settings: Settings) -> list[Label]:
    with open_store(store_path(settings), create=False) as store:
        return store.find()
