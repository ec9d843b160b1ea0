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
    drop,
    enter,
    repoint,
    row_at,
    slot_of,
    with_room,
)
from txhound.wallets.layout import FANOUT, NEIGHBOUR, WALLET
from txhound.wallets.neighbours import place_of

# A row is a multiple of this many words, so that 32 bits reach far enough.
_STEP = 2
_WHOLE, _NEIGHBOUR = WALLET.itemsize // 8, NEIGHBOUR.itemsize // 8
_MAX_WORDS = _WHOLE + _STEP - 1
_NONE = -1
_END, _VACATED = 0, FANOUT + 1
_MAX_VACATED_SHARE = 1 / 16


if WALLET.names is None or WALLET.names[-1] != "neighbours":
    raise TypeError("`neighbours` must stay the last field of WALLET: add new fields before it")


class Arena(NamedTuple):
    storage: Records
    words: NDArray[np.int64]
    free: NDArray[np.int64]
    """The first unused row; a list of vacated rows for each number of places; their words."""
    slots: Index
    salt: Addresses


class WalletTable(RecordTable):
    def __init__(self, expected: int) -> None:
        super().__init__(0, WALLET)
        self._free = np.array([0, *[_NONE] * FANOUT, 0], np.int64)
        self._hold(np.zeros((expected + 1) * _MAX_WORDS, np.int64))

    @property
    def arena(self) -> Arena:
        return Arena(self.storage, self._words, self._free, self.index, self.salt)

    @property
    def records(self) -> Records:
        return self.copy_all()

    @property
    def rows(self) -> NDArray[np.int64]:
        return all_rows(self.index)

    def take(self, rows: NDArray[np.int64]) -> Records:
        records = np.empty(len(rows), WALLET)
        _copy_all_out(self.arena, rows, words_of(records))
        return records

    def copy_all(self) -> Records:
        return self.take(self.rows)

    def reserve(self, more: int) -> None:
        """For that many to be added, or to gain a neighbour."""
        self.index, used = with_room(self.index, more), int(self._free[_END]) * _STEP
        if (needed := used + (more + 1) * _MAX_WORDS) > len(self._words):
            larger = np.zeros(max(needed, 2 * len(self._words)), np.int64)
            larger[:used] = self._words[:used]
            self._hold(larger)

    def put(self, records: Records) -> None:
        self.reserve(len(records))
        _put_all(self.arena, records, words_of(records))

    def remove(self, addresses: Addresses) -> None:
        _remove_all(self.arena, np.ascontiguousarray(addresses))
        # A gap suits one size of record, and the mix of sizes drifts.
        if self._free[_VACATED] > _MAX_VACATED_SHARE * self._free[_END] * _STEP:
            _close_gaps(self.arena, self.rows)

    def _hold(self, words: NDArray[np.int64]) -> None:
        self._words = words
        rows = (len(words) - _WHOLE) // _STEP + 1
        self.storage = np.ndarray(rows, WALLET, words, strides=8 * _STEP)


def words_of(records: Records) -> NDArray[np.int64]:
    """A view of whole records that lie side by side."""
    return records.view(np.int64).reshape(len(records), _WHOLE)


@compiled
def seat(arena: Arena, address: Addresses) -> int:
    """Its slot in the index, which lasts while its row may change. Adds it if it is new."""
    slot = slot_of(arena.storage, arena.slots, arena.salt, address)
    if not arena.slots[slot]:
        enter(arena.storage, arena.slots, arena.salt, address, slot, _claim(arena, 1))
    return slot


@compiled
def make_room_for(arena: Arena, slot: int, peer: Addresses) -> None:
    """Call just before the wallet and the peer are linked."""
    row = row_at(arena.slots, slot)
    count = arena.storage[row]["neighbour_count"]
    if 0 < count < FANOUT and place_of(arena.storage[row], peer) < 0:
        larger = _claim(arena, count + 1)
        for i in range(_length(count)):
            arena.words[larger * _STEP + i] = arena.words[row * _STEP + i]
        repoint(arena.slots, slot, larger)
        _vacate(arena, row)


@compiled
def copy_out(arena: Arena, row: int, whole: NDArray[np.int64]) -> None:
    length = _length(_places(arena.storage[row]["neighbour_count"]))
    for i in range(length):
        whole[i] = arena.words[row * _STEP + i]
    for i in range(length, _WHOLE):
        whole[i] = 0


@compiled
def _places(neighbours: int) -> int:
    return min(max(neighbours, 1), FANOUT)


@compiled
def _length(places: int) -> int:
    """Return the words that a record with that many places for neighbours holds."""
    return _WHOLE - (FANOUT - places) * _NEIGHBOUR


@compiled
def _rows(places: int) -> int:
    """Return the rows that such a record takes up. The last may be partly padding."""
    return (_length(places) + _STEP - 1) // _STEP


@compiled
def _claim(arena: Arena, places: int) -> int:
    """The row of a blank record."""
    row = int(arena.free[places])
    if row == _NONE:
        row = int(arena.free[_END])
        arena.free[_END] += _rows(places)
        return row
    arena.free[places] = arena.words[row * _STEP]
    arena.free[_VACATED] -= _length(places)
    for i in range(_length(places)):
        arena.words[row * _STEP + i] = 0
    return row


@compiled
def _vacate(arena: Arena, row: int) -> None:
    places = _places(arena.storage[row]["neighbour_count"])
    arena.words[row * _STEP], arena.free[places] = arena.free[places], row
    arena.free[_VACATED] += _length(places)


@compiled
def _close_gaps(arena: Arena, rows: NDArray[np.int64]) -> None:
    """Slides every record to the front. `rows` are in order."""
    end = 0
    for row in rows:
        wallet = arena.storage[row]
        places = _places(wallet["neighbour_count"])
        slot = slot_of(arena.storage, arena.slots, arena.salt, wallet["address"])
        for i in range(_length(places)):
            arena.words[end + i] = arena.words[row * _STEP + i]
        repoint(arena.slots, slot, end // _STEP)
        end += _rows(places) * _STEP
    for i in range(end, arena.free[_END] * _STEP):
        arena.words[i] = 0
    arena.free[_END], arena.free[_VACATED] = end // _STEP, 0
    for places in range(1, FANOUT + 1):
        arena.free[places] = _NONE


@compiled
def _copy_all_out(arena: Arena, rows: NDArray[np.int64], wholes: NDArray[np.int64]) -> None:
    for i in range(len(rows)):
        copy_out(arena, rows[i], wholes[i])


@compiled
def _put_all(arena: Arena, records: Records, wholes: NDArray[np.int64]) -> None:
    for i in range(len(records)):
        slot, places = seat(arena, records[i]["address"]), _places(records[i]["neighbour_count"])
        _vacate(arena, row_at(arena.slots, slot))
        row = _claim(arena, places)
        for word in range(_length(places)):
            arena.words[row * _STEP + word] = wholes[i, word]
        repoint(arena.slots, slot, row)


@compiled
def _remove_all(arena: Arena, addresses: Addresses) -> None:
    for i in range(len(addresses)):
        slot = slot_of(arena.storage, arena.slots, arena.salt, addresses[i])
        if arena.slots[slot]:
            _vacate(arena, row_at(arena.slots, slot))
            drop(arena.slots, slot)
