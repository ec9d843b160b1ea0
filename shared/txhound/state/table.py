"""A table of fixed-size records that are found by address, and the hash index that finds them.

The index is one array, searched by linear probing. Each slot holds part of an address's hash and
the row of its record plus one, or 0 if it is empty. The addresses themselves are in the records.
The last element counts the entries.
"""

import secrets
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import ADDRESS, Records
from txhound.state.compiled import compiled

Index: TypeAlias = NDArray[np.int64]
Addresses: TypeAlias = NDArray[np.uint32]

_MIN_SLOTS = 1024
_ROW_BITS = 2**32 - 1
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


@compiled
def same_address(one: Addresses, other: Addresses) -> bool:
    """Return whether two addresses are equal."""
    for i in range(len(one)):  # noqa: SIM110 (numba has no all())
        if one[i] != other[i]:
            return False
    return True


@compiled
def copy_words(source: NDArray[np.generic], target: NDArray[np.generic]) -> None:
    """Copy a short array, such as an address or a hash, into another.

    This is several times faster than slice assignment, which checks for overlap.
    """
    for i in range(len(source)):
        target[i] = source[i]


@compiled
def hash_address(address: Addresses, salt: Addresses) -> int:
    """Return 32 bits that are evenly spread even for vanity addresses."""
    mixed = np.uint64(0)
    for i in range(len(address)):
        mixed = (mixed ^ np.uint64(address[i]) ^ np.uint64(salt[i]) << _HALF) * _MIXER
        mixed ^= mixed >> _HALF
    return int(np.int64((mixed * _MIXER) >> _HALF))


def reserve_index(index: Index | None, count: int) -> Index:
    """Return this index or a larger one, which `count` more entries fill to two thirds at most."""
    index = np.zeros(_MIN_SLOTS + 1, np.int64) if index is None else index
    if (needed := (int(index[-1]) + count) * 3 // 2) < len(index) - 1:
        return index
    larger = np.zeros(2 ** needed.bit_length() + 1, np.int64)
    _rehash(index, larger)
    return larger


def all_rows(index: Index) -> NDArray[np.int64]:
    """Return the row of every entry, in ascending order."""
    return np.sort(index[np.flatnonzero(index[:-1])] & _ROW_BITS) - 1


@compiled
def size_of(index: Index) -> int:
    """Return the number of entries."""
    return int(index[-1])


@compiled
def row_at(index: Index, slot: int) -> int:
    """Return the row that a slot points to, or -1 if it is empty."""
    return int(index[slot] & _ROW_BITS) - 1


@compiled
def slot_of(storage: Records, index: Index, salt: Addresses, address: Addresses) -> int:
    """Return the address's slot, or the empty slot where it would go.

    The slot stays valid until an entry is deleted or the index grows.
    """
    tag, last = _tag(salt, address), len(index) - 2
    slot = tag & last
    while index[slot]:
        if index[slot] >> 32 == tag and same_address(
            storage[row_at(index, slot)]["address"], address
        ):
            break
        slot = (slot + 1) & last
    return slot


@compiled
def insert_entry(
    storage: Records, index: Index, salt: Addresses, address: Addresses, slot: int, row: int
) -> None:
    """Point the address's empty slot to `row`, and write the address into that record."""
    index[slot] = _tag(salt, address) << 32 | (row + 1)
    index[-1] += 1
    copy_words(address, storage[row]["address"])


@compiled
def set_row(index: Index, slot: int, row: int) -> None:
    """Point a slot that is in use to another row."""
    index[slot] += row - row_at(index, slot)


@compiled
def delete_entry(index: Index, slot: int) -> None:
    """Empty a slot. Later entries move back into the gap, so that no search ends early."""
    last = len(index) - 2
    later = (slot + 1) & last
    while index[later]:
        if (later - (index[later] >> 32)) & last >= (later - slot) & last:
            index[slot], slot = index[later], later
        later = (later + 1) & last
    index[slot] = 0
    index[-1] -= 1


@compiled
def _tag(salt: Addresses, address: Addresses) -> int:
    """Return the part of an address's hash that its slot holds. It leaves the sign bit clear."""
    return hash_address(address, salt) >> 1


@compiled
def _rehash(old: Index, new: Index) -> None:
    last = len(new) - 2
    for entry in old[:-1]:
        if entry:
            slot = entry >> 32 & last
            while new[slot]:
                slot = (slot + 1) & last
            new[slot] = entry
    new[-1] = old[-1]


class RecordTable:
    """Records with an `address` field, packed at the front of one array.

    The order of rows carries no meaning, and changes as records are removed.
    """

    def __init__(self, expected: int, dtype: np.dtype[np.void]) -> None:
        # The system commits zeroed pages only as they are written to.
        self.storage: Records = np.zeros(expected, dtype)
        self.index = reserve_index(None, 0)
        # Without a secret, an attacker could pay addresses chosen to collide in the index.
        self.salt: Addresses = np.frombuffer(bytearray(secrets.token_bytes(20)), ADDRESS)[0]

    def __len__(self) -> int:
        return int(self.index[-1])

    @property
    def records(self) -> Records:
        """A view of all records, valid until the table next changes."""
        return self.storage[: len(self)]

    @property
    def rows(self) -> NDArray[np.int64]:
        return np.arange(len(self))

    @property
    def size_bytes(self) -> int:
        return len(self) * self.storage.itemsize

    def take(self, rows: NDArray[np.int64]) -> Records:
        return self.storage.take(rows)

    def copy_all(self) -> Records:
        return self.take(self.rows)

    def reserve(self, count: int) -> None:
        """Make room for a kernel to add `count` records. This may replace `storage` and `index`."""
        self.index, needed = reserve_index(self.index, count), len(self) + count
        if needed > len(self.storage):
            larger = np.zeros(max(needed, len(self.storage) * 2), self.storage.dtype)
            larger[: len(self)] = self.records
            self.storage = larger

    def rows_of(self, addresses: Addresses) -> NDArray[np.int64]:
        """Return each address's row, or -1 if it is not tracked."""
        rows = np.empty(len(addresses), np.int64)
        _find_all(self.storage, self.index, self.salt, np.ascontiguousarray(addresses), rows)
        return rows

    def put(self, records: Records) -> None:
        """Add the records, overwriting any with the same address."""
        self.reserve(len(records))
        _put_all(self.storage, self.index, self.salt, records)

    def remove(self, addresses: Addresses) -> None:
        """Remove the records of these addresses, ignoring any that are not tracked."""
        blank = np.zeros(1, self.storage.dtype)
        _remove_all(self.storage, self.index, self.salt, np.ascontiguousarray(addresses), blank)


@compiled
def find_or_add(storage: Records, index: Index, salt: Addresses, address: Addresses) -> int:
    """Return the address's row, adding a blank record if it is new.

    The caller must have reserved room. Rows past the last record are always blank.
    """
    slot = slot_of(storage, index, salt, address)
    if not index[slot]:
        insert_entry(storage, index, salt, address, slot, size_of(index))
    return row_at(index, slot)


@compiled
def remove_record(
    storage: Records, index: Index, salt: Addresses, address: Addresses, blank: Records
) -> None:
    """Remove the address's record, if it has one. The last record moves into its row."""
    slot = slot_of(storage, index, salt, address)
    row = row_at(index, slot)
    if row >= 0:
        delete_entry(index, slot)
        last = size_of(index)
        if row != last:
            set_row(index, slot_of(storage, index, salt, storage[last]["address"]), row)
            storage[row] = storage[last]
        storage[last] = blank[0]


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
        remove_record(storage, index, salt, addresses[i], blank)
