"""Puts a chain's scored batches in the order of the raw topic, and drops their repeats.

Batches are identified by the raw message that they were made of, so a feature service that makes
more or fewer of them the second time cannot make the alerter miss one or apply one twice.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec import Struct

from txhound.state.store import State, pack, unpack
from txhound_services.kafka.batches import (
    BatchHeader,
    LabelsHeader,
    RevertHeader,
    SequencedHeader,
    read_batch_header,
)
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.outages import OutageRetry

_NO_OFFSET = -1

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE numbered (sequence INTEGER PRIMARY KEY, position, header, body);
CREATE TABLE parts (
    raw_offset, digest, part, parts, after, sequence, position, header, body,
    UNIQUE (raw_offset, digest, part)
);
CREATE INDEX numbered_by_position ON numbered (position);
CREATE INDEX parts_by_position ON parts (position);
CREATE INDEX parts_by_after ON parts (after, raw_offset, digest, parts, sequence);
"""
_WHOLE_SETS = """
SELECT raw_offset, digest, min(sequence) FROM parts INDEXED BY parts_by_after WHERE after <= ?
GROUP BY raw_offset, digest HAVING count(*) = max(parts) ORDER BY raw_offset
"""
_PARTS_OF_SET = """
SELECT position, header, body FROM parts WHERE raw_offset = ? AND digest = ? ORDER BY part
"""
_OLDEST = """
SELECT min(position) FROM
(SELECT min(position) AS position FROM numbered UNION SELECT min(position) FROM parts)
"""


class _Overlap(Struct, frozen=True):
    """How far the batches with no `source` reached, while sets of the same blocks arrive."""

    last_block: int
    parts: int | None = None
    """How many batches of that block were applied, if not all."""


class ReorderBuffer:
    """Holds scored batches until it is their turn.

    While one scorer is down the others run ahead without limit, so this spills to disk. Batches of
    formats before 4 have no `source`, and go by `sequence` until the first set has had its turn.
    """

    def __init__(self, read_scores: Callable[[], Iterable[Message]]) -> None:
        """`read_scores` reads the whole partition. It is called once at most, after an upgrade."""
        self._read_scores = read_scores
        # An empty name is a private database that lives in a small cache and a temporary file.
        self._database = sqlite3.connect("", isolation_level=None)
        self._database.executescript(_SCHEMA)
        self._size = 0
        self._raw_offset = _NO_OFFSET
        """Of the last set that had its turn."""
        self._next_sequence = 0
        self._overlap: _Overlap | None = None

    def __len__(self) -> int:
        return self._size

    @property
    def next_sequence(self) -> int:
        """The number of the batch that is awaited, unless the feature service has counted anew."""
        return self._next_sequence

    def add(self, header: SequencedHeader, message: Message) -> None:
        """Hold a batch, unless it is a repeat."""
        row = header.sequence, message.offset, message.header, message.body
        if (source := header.source) is None:
            if self._raw_offset == _NO_OFFSET and header.sequence >= self._next_sequence:
                self._size += self._run("INSERT OR IGNORE INTO numbered VALUES (?, ?, ?, ?)", *row)
        elif source.offset > self._raw_offset:
            after = _NO_OFFSET if source.after is None else source.after
            place = source.offset, source.digest, source.part, source.parts, after
            insert = "INSERT OR IGNORE INTO parts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            self._size += self._run(insert, *place, *row)

    def take_due(self, outage_retry: OutageRetry) -> Iterator[tuple[SequencedHeader, Message]]:
        """Yield the batches whose turn has come, in order. The caller must take them all."""
        query = "SELECT position, header, body FROM numbered WHERE sequence = ?"
        while row := self._database.execute(query, (self._next_sequence,)).fetchone():
            self._size -= self._run("DELETE FROM numbered WHERE sequence = ?", self._next_sequence)
            self._next_sequence += 1
            yield read_batch_header(Message(*row)), Message(*row)
        while due := self._due_set():
            raw_offset, digest, first_sequence = due
            if self._raw_offset == _NO_OFFSET:
                self._overlap = outage_retry.retry(partial(self._overlap_from, first_sequence))
                self._size -= self._run("DELETE FROM numbered")
            for row in self._database.execute(_PARTS_OF_SET, (raw_offset, digest)):
                header = read_batch_header(message := Message(*row))
                self._next_sequence = header.sequence + 1
                if not self._is_in_overlap(header):
                    yield header, message
            self._raw_offset = raw_offset
            # This also drops the sets that a crash left unfinished.
            self._size -= self._run("DELETE FROM parts WHERE raw_offset <= ?", raw_offset)

    def oldest_offset(self) -> int | None:
        """Return the offset in the scores topic of the oldest batch that is held."""
        (offset,) = self._database.execute(_OLDEST).fetchone()
        return None if offset is None else int(offset)

    def checkpoint(self) -> State:
        return {
            "next_sequence": np.array(self._next_sequence),
            "raw_offset": np.array(self._raw_offset),
            "overlap": pack(self._overlap),
        }

    def restore(self, state: State) -> None:
        self._next_sequence = int(state["next_sequence"])
        self._raw_offset = int(state["raw_offset"])
        self._overlap = unpack(state["overlap"], _Overlap | None)  # type: ignore[arg-type]

    def _run(self, statement: str, *values: object) -> int:
        return self._database.execute(statement, values).rowcount

    def _due_set(self) -> tuple[int, str, int] | None:
        whole = self._database.execute(_WHOLE_SETS, (self._raw_offset,)).fetchall()
        for raw_offset, digest, first_sequence in whole:
            # The first set after an upgrade waits for the numbered batches before it.
            if self._raw_offset != _NO_OFFSET or first_sequence <= self._next_sequence:
                return raw_offset, digest, first_sequence
        return None

    def _overlap_from(self, first_sequence: int) -> _Overlap | None:
        """Find where the applied batches from this number on end, as old state does not say."""
        if first_sequence == self._next_sequence:
            return None
        last: BatchHeader | RevertHeader | None = None
        unfinished = set()
        for message in self._read_scores():
            with suppress(BadMessageError):
                header = read_batch_header(message)
                if header.source or not first_sequence <= header.sequence < self._next_sequence:
                    continue
                if isinstance(header, BatchHeader) and header.more:
                    unfinished.add(header.sequence)
                is_later = last is None or header.sequence > last.sequence
                if is_later and isinstance(header, BatchHeader | RevertHeader):
                    last = header
        if not isinstance(last, BatchHeader):
            return None if last is None else _Overlap(last.block)
        parts = 0
        while last.sequence - parts in unfinished:
            parts += 1
        return _Overlap(last.last_block, parts or None)

    def _is_in_overlap(self, header: SequencedHeader) -> bool:
        """Return whether a numbered batch has done this one's work, and note the overlap's end."""
        overlap = self._overlap
        if overlap is None or header.source is None or isinstance(header, LabelsHeader):
            return False
        if isinstance(header, BatchHeader) and header.looks_back:
            return False
        if isinstance(header, RevertHeader) or header.last_block < overlap.last_block:
            return True
        if isinstance(header, BatchHeader) and not header.more:
            self._overlap = None
        is_applied = overlap.parts is None or header.source.part < overlap.parts
        return header.last_block == overlap.last_block and is_applied
