"""A map with an undo journal, for state that is not a table of fixed-size records."""

from collections import deque
from collections.abc import Container, Iterable
from itertools import islice
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from txhound.state.keyspace import BLOCK_BYTES, block_header, block_of
from txhound.state.storage import SPARE_SHARE, Cache, Storage
from txhound.state.store import OWN, RollbackLimit, State

_Key = TypeVar("_Key", bytes, str)
_Value = TypeVar("_Value")

_SAMPLED_ENTRIES = 8


class UndoableMap(Cache, Generic[_Key, _Value]):
    """Values by key, of which the `capacity` that were put or read in last stay in memory.

    Changes must come in block order, and values must never be changed in place. Values are saved as
    JSON. Make a record a frozen `msgspec.Struct`, which is saved by field name: it can then gain a
    field that has a default. Without a `limit` there is no journal, and a rollback changes nothing.
    """

    def __init__(
        self,
        storage: Storage,
        name: str,
        key_type: type[_Key],
        value_type: type[_Value],
        *,
        capacity: int,
        limit: RollbackLimit | None,
        keep_seconds: float | None = None,
    ) -> None:
        super().__init__(storage, name, capacity, keep_seconds)
        self.key_type: Any = key_type
        self.value_type: Any = value_type
        self._limit, self._decoder = limit, msgspec.json.Decoder(value_type)
        self._entries: dict[_Key, tuple[int, _Value]] = {}
        """Each value that is in memory, with the block that put it. The oldest is first."""
        self._unwritten: set[_Key] = set()
        """The keys that were put or removed since the database last got them."""
        self._journal: deque[tuple[int, _Key, tuple[int, _Value] | None]] = deque()
        """Each change that can still be undone: its block, its key, and the entry before it."""

    def __len__(self) -> int:
        return len(self._entries) + self._keyspace.facts.entries

    def __contains__(self, key: _Key) -> bool:
        return self._entry(key) is not None

    def fetch(self, keys: Iterable[_Key]) -> Container[_Key]:
        """Read these keys from disk in one go, and return a quick test of whether one is there.

        The test follows later changes, and holds for these keys until the batch ends.
        """
        if self._keyspace.facts.entries:
            missing = sorted({key for key in keys if not self._is_cached(key)})
            for key, value in zip(missing, self._keyspace.get(self._raw(missing)), strict=True):
                if value is not None:
                    self._load(key, value)
        return self._entries.keys()

    def items(self) -> list[tuple[_Key, _Value]]:
        """Return each key with its value, in no order. It reads the whole map into memory."""
        for page in self._keyspace.pages() if self._keyspace.facts.entries else ():
            for raw, value in page:
                if not self._is_cached(key := self._typed(raw)):
                    self._load(key, value)
        return [(key, value) for key, (_, value) in self._entries.items()]

    def get(self, key: _Key) -> _Value | None:
        entry = self._entry(key)
        return entry[1] if entry else None

    def put(self, key: _Key, value: _Value, block: int) -> None:
        """Set a value as of `block`."""
        self._note_change(key, self._set(key, (block, value)), block)

    def remove(self, key: _Key, block: int) -> None:
        """Remove a key as of `block`, if it is there."""
        if key in self:
            self._note_change(key, self._set(key, None), block)

    def changed_after(self, block: int) -> dict[_Key, _Value]:
        """Return the latest value of each key that a rollback to `block` would take back."""
        latest: dict[_Key, _Value] = {}
        overwritten: dict[_Key, tuple[int, _Value] | None] = {}
        for changed, key, before in reversed(self._journal):
            if changed <= block:
                break
            if entry := overwritten[key] if key in overwritten else self._entry(key):
                latest.setdefault(key, entry[1])
            overwritten[key] = before
        return latest

    @property
    def unwritten(self) -> int:
        return len(self._unwritten)

    def write_back(self) -> None:
        keys = sorted(key for key in self._unwritten if key in self._entries)
        entries = map(self._entries.__getitem__, keys)
        values = [block_header(block) + msgspec.json.encode(value) for block, value in entries]
        self._keyspace.put(self._raw(keys), values)
        self._keyspace.delete(self._raw(self._unwritten.difference(keys)))
        self._unwritten = set()

    def evict(self) -> None:
        if (surplus := len(self._entries) - self._capacity) > 0:
            self.write_back()
            for key in list(islice(self._entries, surplus + self._capacity // SPARE_SHARE)):
                del self._entries[key]
                self._evictions += 1
                self._keyspace.facts.entries += 1

    def not_cached(self, keys: list[bytes]) -> list[bytes]:
        return [key for key in keys if not self._is_cached(self._typed(key))]

    def checkpoint(self) -> State:
        self._trim_journal()
        unwritten = [(key, self._entries[key]) for key in sorted(self._unwritten)]
        saved = msgspec.json.encode((unwritten, list(self._journal)))
        return {OWN: np.frombuffer(saved, np.uint8)}

    def restore(self, state: State) -> None:
        key, value = self.key_type, self.value_type
        entry = tuple[int, value]  # type: ignore[valid-type]
        form = tuple[list[tuple[key, entry]], list[tuple[int, key, entry | None]]]  # type: ignore[valid-type]
        entries, journal = msgspec.json.decode(state[OWN].tobytes(), type=form)
        self._entries, self._journal = dict(entries), deque(journal)
        self._unwritten = set(self._entries)

    def rollback(self, block: int) -> None:
        if self._limit:
            self._limit.rollback(block)
        while self._journal and self._journal[-1][0] > block:
            _, key, before = self._journal.pop()
            self._set(key, before)

    def _cached(self) -> tuple[int, int]:
        sample = list(islice(reversed(self._entries.items()), _SAMPLED_ENTRIES))
        entries = len(self._entries)
        return entries, entries * len(msgspec.json.encode(sample)) // max(len(sample), 1)

    def _entry(self, key: _Key) -> tuple[int, _Value] | None:
        if key not in self._entries:
            self.fetch((key,))
        return self._entries.get(key)

    def _set(self, key: _Key, entry: tuple[int, _Value] | None) -> tuple[int, _Value] | None:
        """Replace a key's entry, and return the one that it had."""
        if before := self._entry(key):
            del self._entries[key]
        if entry:
            self._entries[key] = entry
        self._unwritten.add(key)
        if not (entry or self._storage.database.is_open):
            self._unwritten.remove(key)
        return before

    def _load(self, key: _Key, value: bytes) -> None:
        self._entries[key] = block_of(value), self._decoder.decode(value[BLOCK_BYTES:])
        self._keyspace.facts.entries -= 1

    def _is_cached(self, key: _Key) -> bool:
        return key in self._entries or key in self._unwritten

    def _raw(self, keys: Iterable[_Key]) -> list[bytes]:
        return [key.encode() if isinstance(key, str) else key for key in keys]

    def _typed(self, raw: bytes) -> Any:
        return raw.decode() if self.key_type is str else raw

    def _note_change(self, key: _Key, before: tuple[int, _Value] | None, block: int) -> None:
        if self._limit and block > self._limit.block:
            self._trim_journal()
            self._journal.append((block, key, before))

    def _trim_journal(self) -> None:
        while self._limit and self._journal and self._journal[0][0] <= self._limit.block:
            self._journal.popleft()
