"""The meta-graph: for each wallet, the tokens in whose graphs it has a place.

It follows from the token records alone, so it needs no snapshot or undo journal of its own. Each
wallet's seats form a doubly linked list, where a seat is `row * PLACES + place`.
"""

from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.typed import Dict
from numpy.typing import NDArray

from txhound.chain.columns import Record, Records
from txhound.state.compiled import allocating, compiled
from txhound.state.table import Addresses
from txhound.tokens.layout import MAX_RELATED, PLACES, VOID

MAX_HOLDINGS = 16
"""A wallet in more graphs is a hub, such as a router or a bot, and links nothing."""

SEAT = np.dtype([("next", "i4"), ("previous", "i4")])

_NONE = -1
_SAME_CREATOR = 1000
_KEY = types.UniTuple(types.int64, 5)

Heads: TypeAlias = Any
"""A numba dictionary from a wallet to the first of its seats."""


# The dictionary is only ever touched from cached kernels: using its methods from Python would
# compile them anew in every process.
@allocating
def new_heads() -> Heads:
    return Dict.empty(_KEY, types.int64)


@compiled
def _key_of(salt: Addresses, address: Addresses) -> tuple[np.int64, ...]:
    return (
        np.int64(address[0] ^ salt[0]),
        np.int64(address[1] ^ salt[1]),
        np.int64(address[2] ^ salt[2]),
        np.int64(address[3] ^ salt[3]),
        np.int64(address[4] ^ salt[4]),
    )


@allocating
def sit(heads: Heads, salt: Addresses, seats: Records, wallet: Addresses, seat: int) -> None:
    head = int(heads.get(_key_of(salt, wallet), _NONE))
    seats[seat]["next"], seats[seat]["previous"] = head, _NONE
    if head != _NONE:
        seats[head]["previous"] = seat
    heads[_key_of(salt, wallet)] = seat


@allocating
def leave(heads: Heads, salt: Addresses, seats: Records, wallet: Addresses, seat: int) -> None:
    after, before = seats[seat]["next"], seats[seat]["previous"]
    if after != _NONE:
        seats[after]["previous"] = before
    if before != _NONE:
        seats[before]["next"] = after
    elif after != _NONE:
        heads[_key_of(salt, wallet)] = after
    else:
        del heads[_key_of(salt, wallet)]


@allocating
def reseat(
    storage: Records,
    heads: Heads,
    salt: Addresses,
    seats: Records,
    rows: NDArray[np.int64],
    sitting: bool,
) -> None:
    """Seats, or unseats, every holder of these distinct rows."""
    for row in rows:
        token: Record = storage[row]
        for place in range(VOID + 1, token.holder_count):
            if sitting:
                sit(heads, salt, seats, token.holders[place].address, row * PLACES + place)
            else:
                leave(heads, salt, seats, token.holders[place].address, row * PLACES + place)


@allocating
def strongest_links(
    storage: Records, seats: Records, row: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Their rows, the holders that each shares, and whether it has the same creator.

    Tokens of the same creator come first, then those that share most. Ties go by address.
    """
    token: Record = storage[row]
    rows = np.empty(PLACES * MAX_HOLDINGS, np.int64)
    strengths = np.zeros(len(rows), np.int64)
    others, found = np.empty(MAX_HOLDINGS, np.int64), 0
    for place in range(VOID + 1, token.holder_count):
        for i in range(_other_seats(seats, row * PLACES + place, others)):
            other, other_place = divmod(others[i], PLACES)
            at = 0
            while at < found and rows[at] != other:
                at += 1
            rows[at], found = other, max(found, at + 1)
            is_creator = place == token.creator and other_place == storage[other]["creator"]
            strengths[at] += 1 + _SAME_CREATOR * is_creator
    kept = min(found, MAX_RELATED)
    for first in range(kept):
        for at in range(first + 1, found):
            if strengths[at] > strengths[first] or (
                strengths[at] == strengths[first]
                and _precedes(storage[rows[at]]["address"], storage[rows[first]]["address"])
            ):
                rows[at], rows[first] = rows[first], rows[at]
                strengths[at], strengths[first] = strengths[first], strengths[at]
    same_creator = np.empty(kept, np.int64)
    for at in range(kept):
        same_creator[at], strengths[at] = divmod(strengths[at], _SAME_CREATOR)
    return rows[:kept], strengths[:kept], same_creator


@compiled
def _other_seats(seats: Records, seat: int, others: NDArray[np.int64]) -> int:
    """Lists the same wallet's other seats, and returns their number, or 0 for a hub."""
    count = 0
    for forwards in (True, False):
        other = seats[seat]["next"] if forwards else seats[seat]["previous"]
        while other != _NONE:
            if count == MAX_HOLDINGS - 1:
                return 0
            others[count] = other
            count += 1
            other = seats[other]["next"] if forwards else seats[other]["previous"]
    return count


@compiled
def _precedes(one: Addresses, other: Addresses) -> bool:
    for i in range(len(one)):
        if one[i] != other[i]:
            return bool(one[i] < other[i])
    return False
