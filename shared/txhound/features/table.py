"""Records, packed at the front of one array and found by address."""

import secrets

import numpy as np
from numpy.typing import NDArray

from txhound.features.compiled import compiled
from txhound.features.index import (
    Addresses,
    Index,
    drop,
    enter,
    repoint,
    row_at,
    size_of,
    slot_of,
    with_room,
)
from txhound.features.layout import ADDRESS, WALLET, Records, joined

__all__ = ["Addresses", "Index", "RecordTable", "find_or_add", "size_of"]


class RecordTable:
    """The order of rows carries no meaning, and changes as records are removed."""

    def __init__(self, expected: int, dtype: np.dtype[np.void] = WALLET) -> None:
        # The system commits zeroed pages only as they are written to.
        self.storage: Records = np.zeros(expected, dtype)
        self.index = with_room(None, 0)
        # Without a secret, an attacker could pay addresses chosen to collide in the index.
        self.salt: Addresses = np.frombuffer(bytearray(secrets.token_bytes(20)), ADDRESS)[0]

    def __len__(self) -> int:
        return int(self.index[-1])

    @property
    def records(self) -> Records:
        """Valid until the table next changes."""
        return self.storage[: len(self)]

    @property
    def rows(self) -> NDArray[np.int64]:
        return np.arange(len(self))

    def take(self, rows: NDArray[np.int64]) -> Records:
        return self.storage.take(rows)

    def copy_all(self) -> Records:
        return joined([self.records], self.storage.dtype)

    def reserve(self, more: int) -> None:
        """Call before a kernel may add that many. It may replace `storage` and `index`."""
        self.index, needed = with_room(self.index, more), len(self) + more
        if needed > len(self.storage):
            larger = np.zeros(max(needed, len(self.storage) * 2), self.storage.dtype)
            larger[: len(self)] = self.records
            self.storage = larger

    def rows_of(self, addresses: Addresses) -> NDArray[np.int64]:
        """-1 for an address that is not tracked."""
        rows = np.empty(len(addresses), np.int64)
        _find_all(self.storage, self.index, self.salt, np.ascontiguousarray(addresses), rows)
        return rows

    def put(self, records: Records) -> None:
        """Adds or overwrites."""
        self.reserve(len(records))
        _put_all(self.storage, self.index, self.salt, records)

    def remove(self, addresses: Addresses) -> None:
        """Addresses that are not tracked are passed over."""
        blank = np.zeros(1, self.storage.dtype)
        _remove_all(self.storage, self.index, self.salt, np.ascontiguousarray(addresses), blank)


@compiled
def find_or_add(storage: Records, index: Index, salt: Addresses, address: Addresses) -> int:
    """The caller has reserved room. Rows past the last record are always blank."""
    slot = slot_of(storage, index, salt, address)
    if not index[slot]:
        enter(storage, index, salt, address, slot, size_of(index))
    return row_at(index, slot)


@compiled
def _find_all(
    storage: Records, index: Index, salt: Addresses, addresses: Addresses, rows: NDArray[np.int64]
) -> None:
    for i in range(len(addresses)):
        rows[i] = row_at(index, slot_of(storage, index, salt, addresses[i]))


@compiled
def _put_all(storage: Records, index: Index, salt: Addresses, records: Records) -> None:
    for i in range(len(records)):
        storage[find_or_add(storage, index, salt, records[i]["address"])] = records[i]


@compiled
def _remove_all(
    storage: Records, index: Index, salt: Addresses, addresses: Addresses, blank: Records
) -> None:
    for i in range(len(addresses)):
        slot = slot_of(storage, index, salt, addresses[i])
        row = row_at(index, slot)
        if row >= 0:
            drop(index, slot)
            last = size_of(index)
            if row != last:
                repoint(index, slot_of(storage, index, salt, storage[last]["address"]), row)
                storage[row] = storage[last]
            storage[last] = blank[0]
