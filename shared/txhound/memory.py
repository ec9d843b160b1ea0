"""A bounded map that can forget recent blocks, for state that is not a table of records."""

import heapq
from collections import deque
from collections.abc import Iterator, KeysView
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from txhound.stages import BEFORE_GENESIS, Usage

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

# Making room for many entries at once spreads the cost of searching for the oldest.
_SPARE_SHARE = 64


class Memory(Generic[_Key, _Value]):
    """Holds `capacity` entries at most, and forgets those that were put longest ago.

    Changes must come in block order. Keys must be orderable. Values must never be changed in
    place, and must fit `value_type` as JSON, in which they are saved.
    """

    def __init__(self, key_type: type[_Key], value_type: type[_Value], capacity: int) -> None:
        self._types: tuple[Any, Any] = key_type, value_type
        self._capacity = capacity
        self._entries: dict[_Key, tuple[int, _Value]] = {}
        self._changes: deque[tuple[int, _Key, tuple[int, _Value] | None]] = deque()
        self._settled = BEFORE_GENESIS
        self._evictions = 0

    def __len__(self) -> int:
        return len(self._entries)

    def usage(self) -> Usage:
        return Usage(len(self), self._capacity, self._evictions)

    @property
    def keys(self) -> KeysView[_Key]:
        """A live view, for quick tests in a loop."""
        return self._entries.keys()

    def items(self) -> Iterator[tuple[_Key, _Value]]:
        """In no order that can be relied on."""
        return ((key, value) for key, (_, value) in self._entries.items())

    def get(self, key: _Key) -> _Value | None:
        entry = self._entries.get(key)
        return entry[1] if entry else None

    def put(self, key: _Key, value: _Value, block: int) -> None:
        if key not in self._entries and len(self._entries) >= self._capacity:
            surplus = len(self._entries) - self._capacity + 1 + self._capacity // _SPARE_SHARE
            by_age = ((entry[0], old) for old, entry in self._entries.items())
            for _, oldest in heapq.nsmallest(surplus, by_age):
                self.forget(oldest, block)
            self._evictions += surplus
        if block > self._settled:
            self._changes.append((block, key, self._entries.get(key)))
        self._entries[key] = block, value

    def forget(self, key: _Key, block: int) -> None:
        if (entry := self._entries.pop(key, None)) and block > self._settled:
            self._changes.append((block, key, entry))

    def settle_through(self, block: int) -> None:
        """Gives up the means to undo `block` and all before it, past or to come."""
        self._settled = block
        while self._changes and self._changes[0][0] <= block:
            self._changes.popleft()

    def undo_after(self, block: int) -> dict[_Key, _Value]:
        """Returns the latest value that was taken back for each key."""
        undone: dict[_Key, _Value] = {}
        while self._changes and self._changes[-1][0] > block:
            _, key, before = self._changes.pop()
            if latest := self._entries.pop(key, None):
                undone.setdefault(key, latest[1])
            if before:
                self._entries[key] = before
        return undone

    def save(self) -> NDArray[np.uint8]:
        saved = msgspec.json.encode((list(self._entries.items()), list(self._changes)))
        return np.frombuffer(saved, np.uint8)

    def load(self, saved: NDArray[np.uint8]) -> None:
        key, value = self._types
        entry = tuple[int, value]  # type: ignore[valid-type]
        form = tuple[list[tuple[key, entry]], list[tuple[int, key, entry | None]]]  # type: ignore[valid-type]
        entries, changes = msgspec.json.decode(saved.tobytes(), type=form)
        self._entries.clear()
        self._entries.update(entries)
        self._changes = deque(changes)
