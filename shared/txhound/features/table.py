"""Records, packed at the front of one array and found by address."""

import secrets
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.typed import Dict
from numpy.typing import NDArray

from txhound.features.compiled import compiled
from txhound.features.layout import ADDRESS, WALLET, Records

Index: TypeAlias = Any
"""A numba dictionary from an address to its row."""

Addresses: TypeAlias = NDArray[np.uint32]

_KEY = types.UniTuple(types.int64, 5)


class RecordTable:
    """The order of rows carries no meaning, and changes as records are removed."""

    def __init__(self, expected: int, dtype: np.dtype[np.void] = WALLET) -> None:
        # The system commits zeroed pages only as they are written to.
        self.storage: Records = np.zeros(expected, dtype)
        self.index = new_index()
        # Without a secret, an attacker could pay addresses chosen to collide in the index.
        self.salt: Addresses = np.frombuffer(bytearray(secrets.token_bytes(20)), ADDRESS)[0]

    def __len__(self) -> int:
        return _size(self.index)

    @property
    def records(self) -> Records:
        """A view, valid until the table next changes."""
        return self.storage[: len(self)]

    def reserve(self, more: int) -> None:
        needed = len(self) + more
        if needed > len(self.storage):
            larger = np.zeros(max(needed, len(self.storage) * 2), self.storage.dtype)
            larger[: len(self)] = self.records
            self.storage = larger

    def rows_of(self, addresses: Addresses) -> NDArray[np.int64]:
        """-1 for an address that is not tracked."""
        return _find_all(self.index, self.salt, np.ascontiguousarray(addresses))

    def put(self, records: Records) -> None:
        """Adds or overwrites."""
        self.reserve(len(records))
        _put_all(self.storage, self.index, self.salt, records)

    def remove(self, addresses: Addresses) -> None:
        """Addresses that are not tracked are passed over."""
        blank = np.zeros(1, self.storage.dtype)
        _remove_all(self.storage, self.index, self.salt, np.ascontiguousarray(addresses), blank)


@compiled
def find(index: Index, salt: Addresses, address: Addresses) -> int:
    return int(index.get(key_of(salt, address), -1))


@compiled
def find_or_add(storage: Records, index: Index, salt: Addresses, address: Addresses) -> int:
    """The caller has reserved room. Rows past the last record are always blank."""
    row = find(index, salt, address)
    if row < 0:
        row = len(index)
        index[key_of(salt, address)] = row
        stored = storage[row]["address"]
        for i in range(len(address)):
            stored[i] = address[i]
    return row


@compiled
def key_of(salt: Addresses, address: Addresses) -> tuple[np.int64, ...]:
    return (
        np.int64(address[0] ^ salt[0]),
        np.int64(address[1] ^ salt[1]),
        np.int64(address[2] ^ salt[2]),
        np.int64(address[3] ^ salt[3]),
        np.int64(address[4] ^ salt[4]),
    )


# The dictionary is only ever touched from cached kernels: using its methods from Python would
# compile them anew in every process.
@compiled
def new_index() -> Index:
    return Dict.empty(_KEY, types.int64)


@compiled
def _size(index: Index) -> int:
    return len(index)


@compiled
def _find_all(index: Index, salt: Addresses, addresses: Addresses) -> NDArray[np.int64]:
    rows = np.empty(len(addresses), np.int64)
    for i in range(len(addresses)):
        rows[i] = find(index, salt, addresses[i])
    return rows


@compiled
def _put_all(storage: Records, index: Index, salt: Addresses, records: Records) -> None:
    for i in range(len(records)):
        storage[find_or_add(storage, index, salt, records[i]["address"])] = records[i]


@compiled
def _remove_all(
    storage: Records, index: Index, salt: Addresses, addresses: Addresses, blank: Records
) -> None:
    for i in range(len(addresses)):
        row = find(index, salt, addresses[i])
        if row >= 0:
            del index[key_of(salt, addresses[i])]
            last = len(index)
            if row != last:
                storage[row] = storage[last]
                index[key_of(salt, storage[row]["address"])] = row
            storage[last] = blank[0]
