"""A bounded map with an undo journal, for state that is not a table of fixed-size records."""

import heapq
from collections import deque
from collections.abc import Iterator, KeysView, Mapping
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from txhound.state.store import OWN, RollbackLimit, State, Store, Usage

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

# Making room for many entries at once spreads the cost of searching for the oldest.
_SPARE_SHARE = 64


class UndoableMap(Store, Generic[_Key, _Value]):
    """Holds at most `capacity` entries, and evicts those that were put longest ago.

    Changes must come in block order, keys must be orderable, and values must never be changed in
    place. Values are saved as JSON. Make a record a frozen `msgspec.Struct`, which is saved by
    field name: it can then gain a field that has a default.
    """

    def __init__(
        self, key_type: type[_Key], value_type: type[_Value], capacity: int, limit: RollbackLimit
    ) -> None:
        self.key_type: Any = key_type
        self.value_type: Any = value_type
        self._capacity, self._limit = capacity, limit
        self._entries: dict[_Key, tuple[int, _Value]] = {}
        """Each value, with the block that put it."""
        self._journal: deque[tuple[int, _Key, tuple[int, _Value] | None]] = deque()
        """Each change that can still be undone: its block, its key, and the entry before it."""
        self._evictions = 0

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def keys(self) -> KeysView[_Key]:
        """A live view of the keys, for quick tests in a loop."""
        return self._entries.keys()

    def items(self) -> Iterator[tuple[_Key, _Value]]:
        """Yield each key with its value, in no order that can be relied on."""
        return ((key, value) for key, (_, value) in self._entries.items())

    def get(self, key: _Key) -> _Value | None:
        entry = self._entries.get(key)
        return entry[1] if entry else None

    def put(self, key: _Key, value: _Value, block: int) -> None:
        """Set a value as of `block`, evicting the oldest entries if the map is full."""
        if key not in self._entries and len(self._entries) >= self._capacity:
            surplus = len(self._entries) - self._capacity + 1 + self._capacity // _SPARE_SHARE
            by_age = ((entry[0], old) for old, entry in self._entries.items())
            for _, oldest in heapq.nsmallest(surplus, by_age):
                self.remove(oldest, block)
            self._evictions += surplus
        self._note_change(key, block)
        self._entries[key] = block, value

    def remove(self, key: _Key, block: int) -> None:
        """Remove a key as of `block`, if it is there."""
        if key in self._entries:
            self._note_change(key, block)
            del self._entries[key]

    def changed_after(self, block: int) -> dict[_Key, _Value]:
        """Return the latest value of each key that a rollback to `block` would take back."""
        latest: dict[_Key, _Value] = {}
        overwritten: dict[_Key, tuple[int, _Value] | None] = {}
        for changed, key, before in reversed(self._journal):
            if changed <= block:
                break
            if entry := overwritten.get(key, self._entries.get(key)):
                latest.setdefault(key, entry[1])
            overwritten[key] = before
        return latest

    def usage(self) -> Mapping[str, Usage]:
        return {OWN: Usage(len(self), self._capacity, self._evictions)}

    def checkpoint(self) -> State:
        self._trim_journal()
        saved = msgspec.json.encode((list(self._entries.items()), list(self._journal)))
        return {OWN: np.frombuffer(saved, np.uint8)}

    def restore(self, state: State) -> None:
        key, value = self.key_type, self.value_type
        entry = tuple[int, value]  # type: ignore[valid-type]
        form = tuple[list[tuple[key, entry]], list[tuple[int, key, entry | None]]]  # type: ignore[valid-type]
        entries, journal = msgspec.json.decode(state[OWN].tobytes(), type=form)
        self._entries.clear()
        self._entries.update(entries)
        self._journal = deque(journal)

    def rollback(self, block: int) -> None:
        self._limit.rollback(block)
        while self._journal and self._journal[-1][0] > block:
            _, key, before = self._journal.pop()
            self._entries.pop(key, None)
            if before:
                self._entries[key] = before

    def _note_change(self, key: _Key, block: int) -> None:
        if block > self._limit.block:
            self._trim_journal()
            self._journal.append((block, key, self._entries.get(key)))

    def _trim_journal(self) -> None:
        while self._journal and self._journal[0][0] <= self._limit.block:
            self._journal.popleft()
