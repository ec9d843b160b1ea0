"""The table of wallets, in which a record takes room only for the neighbours that it has.

Most addresses deal with one or two others, and `neighbours` is most of a record, and its last
field. So records start at any word of one array and end after their last neighbour. `storage` sees
that array as a record at every word: past a record's `neighbour_count`, its neighbours are another
record's bytes, and must be neither read nor written.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.state.compiled import compiled
from txhound.state.table import (
    Addresses,
    Index,
    RecordTable,
    all_rows,
    delete_entry,
    insert_entry,
    reserve_index,
    row_at,
    set_row,
    slot_of,
)
from txhound.wallets.layout import FANOUT, NEIGHBOUR, WALLET
from txhound.wallets.neighbours import place_of

# A row is a multiple of this many words, so that 32 bits reach far enough.
_ROW_WORDS = 2
_FULL_WORDS, _NEIGHBOUR_WORDS = WALLET.itemsize // 8, NEIGHBOUR.itemsize // 8
_MAX_WORDS = _FULL_WORDS + _ROW_WORDS - 1
_NONE = -1
# Positions in `Arena.free`.
_END, _FREED = 0, FANOUT + 1
_MAX_FREED_SHARE = 1 / 16

if WALLET.names is None or WALLET.names[-1] != "neighbours":
    raise TypeError("`neighbours` must stay the last field of WALLET: add new fields before it")


class Arena(NamedTuple):
    """The arrays of a WalletTable, as kernels take them. `storage` and `words` share memory."""

    storage: Records
    words: NDArray[np.int64]
    free: NDArray[np.int64]
    """At _END, the first row never used. At 1 to FANOUT, the head of a linked list of the freed
    records with that capacity for neighbours. At _FREED, the number of words in those records."""
    slots: Index
    salt: Addresses


class WalletTable(RecordTable):
    """A table of WALLET records of varying length. It hands out only full-length copies."""

    def __init__(self, expected: int) -> None:
        super().__init__(0, WALLET)
        self._free = np.array([0, *[_NONE] * FANOUT, 0], np.int64)
        self._set_words(np.zeros((expected + 1) * _MAX_WORDS, np.int64))

    @property
    def arena(self) -> Arena:
        return Arena(self.storage, self._words, self._free, self.index, self.salt)

    @property
    def records(self) -> Records:
        return self.copy_all()

    @property
    def rows(self) -> NDArray[np.int64]:
        return all_rows(self.index)

    @property
    def size_bytes(self) -> int:
        return 8 * int(self._free[_END] * _ROW_WORDS - self._free[_FREED])

    def take(self, rows: NDArray[np.int64]) -> Records:
        records = np.empty(len(rows), WALLET)
        _copy_records(self.arena, rows, words_of(records))
        return records

    def reserve(self, count: int) -> None:
        """Make room for `count` wallets to be added, or to gain a neighbour."""
        self.index, used = reserve_index(self.index, count), int(self._free[_END]) * _ROW_WORDS
        if (needed := used + (count + 1) * _MAX_WORDS) > len(self._words):
            larger = np.zeros(max(needed, 2 * len(self._words)), np.int64)
            larger[:used] = self._words[:used]
            self._set_words(larger)

    def put(self, records: Records) -> None:
        self.reserve(len(records))
        _put_all(self.arena, records, words_of(records))

    def remove(self, addresses: Addresses) -> None:
        _remove_all(self.arena, np.ascontiguousarray(addresses))
        # A gap suits one size of record, and the mix of sizes drifts.
        if self._free[_FREED] > _MAX_FREED_SHARE * self._free[_END] * _ROW_WORDS:
            _compact(self.arena, self.rows)

    def _set_words(self, words: NDArray[np.int64]) -> None:
        self._words = words
        rows = (len(words) - _FULL_WORDS) // _ROW_WORDS + 1
        self.storage = np.ndarray(rows, WALLET, words, strides=8 * _ROW_WORDS)


def words_of(records: Records) -> NDArray[np.int64]:
    """Return a view of contiguous, full-length records as rows of 64-bit words."""
    return records.view(np.int64).reshape(len(records), _FULL_WORDS)


@compiled
def find_or_add_slot(arena: Arena, address: Addresses) -> int:
    """Return the wallet's slot in the index, adding it if it is new. Its row may change later."""
    slot = slot_of(arena.storage, arena.slots, arena.salt, address)
    if not arena.slots[slot]:
        insert_entry(arena.storage, arena.slots, arena.salt, address, slot, _allocate(arena, 1))
    return slot


@compiled
def grow_for_neighbour(arena: Arena, slot: int, peer: Addresses) -> None:
    """Move the wallet to a longer record if `peer` needs one. Call just before linking the two."""
    row = row_at(arena.slots, slot)
    count = arena.storage[row]["neighbour_count"]
    if 0 < count < FANOUT and place_of(arena.storage[row], peer) < 0:
        larger = _allocate(arena, count + 1)
        for i in range(_word_count(count)):
            arena.words[larger * _ROW_WORDS + i] = arena.words[row * _ROW_WORDS + i]
        set_row(arena.slots, slot, larger)
        _release(arena, row)


@compiled
def copy_record(arena: Arena, row: int, target: NDArray[np.int64]) -> None:
    """Copy a record into the words of a full-length one, with zeros after its last neighbour."""
    length = _word_count(_capacity(arena.storage[row]["neighbour_count"]))
    for i in range(length):
        target[i] = arena.words[row * _ROW_WORDS + i]
    for i in range(length, _FULL_WORDS):
        target[i] = 0


@compiled
def _capacity(neighbours: int) -> int:
    """Return how many neighbours a record has room for when it holds this many."""
    return min(max(neighbours, 1), FANOUT)


@compiled
def _word_count(capacity: int) -> int:
    """Return the length in words of a record with room for that many neighbours."""
    return _FULL_WORDS - (FANOUT - capacity) * _NEIGHBOUR_WORDS


@compiled
def _row_count(capacity: int) -> int:
    """Return the rows that such a record takes up. The last may be partly padding."""
    return (_word_count(capacity) + _ROW_WORDS - 1) // _ROW_WORDS


@compiled
def _allocate(arena: Arena, capacity: int) -> int:
    """Return the row of a blank record, reusing a freed one of that size if there is one."""
    row = int(arena.free[capacity])
    if row == _NONE:
        row = int(arena.free[_END])
        arena.free[_END] += _row_count(capacity)
        return row
    arena.free[capacity] = arena.words[row * _ROW_WORDS]
    arena.free[_FREED] -= _word_count(capacity)
    for i in range(_word_count(capacity)):
        arena.words[row * _ROW_WORDS + i] = 0
    return row


@compiled
def _release(arena: Arena, row: int) -> None:
    capacity = _capacity(arena.storage[row]["neighbour_count"])
    arena.words[row * _ROW_WORDS], arena.free[capacity] = arena.free[capacity], row
    arena.free[_FREED] += _word_count(capacity)


@compiled
def _compact(arena: Arena, rows: NDArray[np.int64]) -> None:
    """Slide every record to the front, closing all gaps. `rows` must be in ascending order."""
    end = 0
    for row in rows:
        wallet = arena.storage[row]
        capacity = _capacity(wallet["neighbour_count"])
        slot = slot_of(arena.storage, arena.slots, arena.salt, wallet["address"])
        for i in range(_word_count(capacity)):
            arena.words[end + i] = arena.words[row * _ROW_WORDS + i]
        set_row(arena.slots, slot, end // _ROW_WORDS)
        end += _row_count(capacity) * _ROW_WORDS
    for i in range(end, arena.free[_END] * _ROW_WORDS):
        arena.words[i] = 0
    arena.free[_END], arena.free[_FREED] = end // _ROW_WORDS, 0
    for capacity in range(1, FANOUT + 1):
        arena.free[capacity] = _NONE


@compiled
def _copy_records(arena: Arena, rows: NDArray[np.int64], full_records: NDArray[np.int64]) -> None:
    for i in range(len(rows)):
        copy_record(arena, rows[i], full_records[i])


@compiled
def _put_all(arena: Arena, records: Records, full_records: NDArray[np.int64]) -> None:
    for i in range(len(records)):
        slot = find_or_add_slot(arena, records[i]["address"])
        capacity = _capacity(records[i]["neighbour_count"])
        _release(arena, row_at(arena.slots, slot))
        row = _allocate(arena, capacity)
        for word in range(_word_count(capacity)):
            arena.words[row * _ROW_WORDS + word] = full_records[i, word]
        set_row(arena.slots, slot, row)


@compiled
def _remove_all(arena: Arena, addresses: Addresses) -> None:
    for i in range(len(addresses)):
        slot = slot_of(arena.storage, arena.slots, arena.salt, addresses[i])
        if arena.slots[slot]:
            _release(arena, row_at(arena.slots, slot))
            delete_entry(arena.slots, slot)
