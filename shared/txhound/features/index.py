"""A hash index from an address to the row of its record, by linear probing.

It is one array. Each slot holds 32 bits of the address's hash and its row plus one, or 0 if it is
empty. The addresses themselves are in the records. The last element counts the entries.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from txhound.features.compiled import compiled
from txhound.features.layout import Records

Index: TypeAlias = NDArray[np.int64]
Addresses: TypeAlias = NDArray[np.uint32]

_LEAST_SLOTS = 1024
_ROW_BITS = 2**32 - 1
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def with_room(index: Index | None, more: int) -> Index:
    """The same or a larger one, which that many more entries leave at most two thirds full."""
    index = np.zeros(_LEAST_SLOTS + 1, np.int64) if index is None else index
    if (needed := (int(index[-1]) + more) * 3 // 2) < len(index) - 1:
        return index
    larger = np.zeros(2 ** needed.bit_length() + 1, np.int64)
    _enter_all(index, larger)
    return larger


def all_rows(index: Index) -> NDArray[np.int64]:
    return np.sort(index[np.flatnonzero(index[:-1])] & _ROW_BITS) - 1


@compiled
def size_of(index: Index) -> int:
    return int(index[-1])


@compiled
def row_at(index: Index, slot: int) -> int:
    """-1 if the slot is empty."""
    return int(index[slot] & _ROW_BITS) - 1


@compiled
def slot_of(storage: Records, index: Index, salt: Addresses, address: Addresses) -> int:
    """Where the address is, or the empty slot where it would go. Only `drop` moves an entry."""
    tag, last = _tag(salt, address), len(index) - 2
    slot = tag & last
    while index[slot]:
        if index[slot] >> 32 == tag:
            stored, difference = storage[row_at(index, slot)]["address"], 0
            for i in range(len(address)):
                difference |= stored[i] ^ address[i]
            if not difference:
                break
        slot = (slot + 1) & last
    return slot


@compiled
def enter(
    storage: Records, index: Index, salt: Addresses, address: Addresses, slot: int, row: int
) -> None:
    """Into its empty slot, and into the record at `row`."""
    index[slot] = _tag(salt, address) << 32 | (row + 1)
    index[-1] += 1
    stored = storage[row]["address"]
    for i in range(len(address)):
        stored[i] = address[i]


@compiled
def repoint(index: Index, slot: int, row: int) -> None:
    index[slot] += row - row_at(index, slot)


@compiled
def drop(index: Index, slot: int) -> None:
    """Later entries move back into the gap, so that no search ends early."""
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
    mixed = np.uint64(0)
    for i in range(len(address)):
        mixed = (mixed ^ np.uint64(address[i]) ^ np.uint64(salt[i]) << _HALF) * _MIXER
        mixed ^= mixed >> _HALF
    return int(np.int64((mixed * _MIXER) >> _HALF >> np.uint64(1)))


@compiled
def _enter_all(old: Index, new: Index) -> None:
    last = len(new) - 2
    for entry in old[:-1]:
        if entry:
            slot = entry >> 32 & last
            while new[slot]:
                slot = (slot + 1) & last
            new[slot] = entry
    new[-1] = old[-1]
