"""The log of who dealt with whom, and the kernel that finds look-alikes in it.

The log is only ever appended to. Each row is on four chains, newest first: for each of its two
parties, one by the other's first digits and one by the other's last.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import ADDRESS, Record, Records
from txhound.chain.flows import FlowKind
from txhound.rules.poisoning.likeness import end_of, is_same, is_vanity, shared_digits
from txhound.state.compiled import compiled
from txhound.state.table import Addresses

SENDER, RECIPIENT = 0, 1
NONE = -1
CHAINS = 4

_LONGEST_WALK = 512
_RENEWALS = 8
"""How often a pair that keeps dealing is logged within the span of memory."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Standing(IntEnum):
    """What a move shows one party of the other. The higher, the harder it is to fake."""

    EMPTY = 0
    CLAIMED = 1
    """An unknown token's log, in a transaction that the sender did not sign."""
    DUST_IN = 2
    TOKEN_IN = 3
    TOKEN_OUT = 4
    """An unknown token's log, where the signer is not known."""
    MONEY_IN = 5
    PAID = 6


_STANDINGS = len(Standing)

DEALING = np.dtype(
    [
        ("block", "i8"),
        ("amount", "f8"),
        ("parties", ADDRESS, 2),
        ("asset", ADDRESS),
        ("time", "u4"),  # never less than that of the row before
        ("standings", "u1", 2),
    ],
    align=True,
)

LINK = np.dtype([("earlier", "i4", CHAINS), ("tag", "u4", CHAINS)])

# A move whose other party looks like one that the party on `side` has dealt with before.
MATCH = np.dtype(
    [
        ("move", "i4"),
        ("crowd", "i4"),  # about how many real dealings that party has in the log
        ("own", "i4", _STANDINGS),  # the oldest row with that very party, by standing
        ("alike", "i4", _STANDINGS),  # the oldest row with one that looks like it
        ("side", "u1"),
        ("standing", "u1"),
    ],
    align=True,
)


class Limits(NamedTuple):
    digits: int
    seconds: int
    capacity: int
    dust_dollars: float


class Index(NamedTuple):
    links: Records
    heads: NDArray[np.int32]
    crowds: NDArray[np.int32]
    salt: np.uint64
    """It keeps attackers from choosing collisions, and changes no result."""


@compiled
def log_moves(
    moves: Records,
    dollars: NDArray[np.float64],
    log: Records,
    index: Index,
    span: tuple[int, int],
    limits: Limits,
    matches: Records,
    logged: NDArray[np.int32],
) -> tuple[int, int, int]:
    """`span` is the rows that are remembered. Returns the new span and the number of matches."""
    (start, end), found = span, 0
    for row in range(len(moves)):
        move: Record = moves[row]
        if move.kind == FlowKind.NFT.value or move.kind == FlowKind.CREATION.value:
            continue
        if _is_reserved(move.sender) or _is_reserved(move.recipient):
            continue
        if is_same(move.sender, move.recipient):
            continue
        dealing: Record = log[end]
        _describe(dealing, move, dollars[row], limits.dust_dollars)
        if end > start:
            dealing.time = max(dealing.time, log[end - 1]["time"])
        is_known = False
        for side in (SENDER, RECIPIENT):
            match: Record = matches[found]
            is_alike, is_recent = _search(log, index, (start, end), side, limits, match)
            is_known |= is_recent
            if is_alike:
                match.move, match.side, match.standing = row, side, dealing.standings[side]
                match.crowd = index.crowds[_crowd_of(index, dealing.parties[side])]
                found += 1
        # Most transactions are calls without value, which would crowd out the payments.
        if is_known or (move.kind == FlowKind.TRANSACTION.value and move.amount == 0):
            continue
        logged[end - span[1]] = row
        link(log, index, end, end + 1)
        tally(log, index, end, end + 1, 1)
        end += 1
        while end - start > limits.capacity or log[start]["time"] + limits.seconds < dealing.time:
            tally(log, index, start, start + 1, -1)
            start += 1
    return start, end, found


@compiled
def link(log: Records, index: Index, start: int, end: int) -> None:
    for row in range(start, end):
        links: Record = index.links[row]
        for chain in range(CHAINS):
            bucket, links.tag[chain] = _place(index, log[row], chain)
            links.earlier[chain], index.heads[bucket] = index.heads[bucket], row * CHAINS + chain


@compiled
def unlink(log: Records, index: Index, start: int, end: int) -> None:
    for row in range(end - 1, start - 1, -1):
        for chain in range(CHAINS - 1, -1, -1):
            index.heads[_place(index, log[row], chain)[0]] = index.links[row]["earlier"][chain]


@compiled
def tally(log: Records, index: Index, start: int, end: int, step: int) -> None:
    for row in range(start, end):
        dealing: Record = log[row]
        for side in (SENDER, RECIPIENT):
            if dealing.standings[side] > Standing.CLAIMED.value:
                index.crowds[_crowd_of(index, dealing.parties[side])] += step


@compiled
def _describe(dealing: Record, move: Record, dollars: float, dust_dollars: float) -> None:
    dealing.block, dealing.time, dealing.amount = move.block, move.time, move.amount
    for i in range(5):
        dealing.parties[SENDER, i] = move.sender[i]
        dealing.parties[RECIPIENT, i] = move.recipient[i]
        dealing.asset[i] = move.asset[i]
    if move.amount == 0:
        sent = received = Standing.EMPTY
    elif not np.isnan(dollars):
        sent = Standing.PAID
        received = Standing.DUST_IN if dollars < dust_dollars else Standing.MONEY_IN
    elif is_same(move.signer, move.sender) or is_same(move.called, move.sender):
        sent, received = Standing.PAID, Standing.TOKEN_IN
    elif _is_reserved(move.signer):
        sent, received = Standing.TOKEN_OUT, Standing.TOKEN_IN
    else:
        sent = received = Standing.CLAIMED
    dealing.standings[SENDER], dealing.standings[RECIPIENT] = sent.value, received.value


@compiled
def _search(
    log: Records, index: Index, span: tuple[int, int], side: int, limits: Limits, match: Record
) -> tuple[bool, bool]:
    """For the row at the span's end: whether there is a look-alike, and a recent copy of it."""
    start, end = span
    new: Record = log[end]
    is_alike = is_recent = False
    for standing in range(_STANDINGS):
        match.own[standing] = match.alike[standing] = NONE
    for is_tail in (False, True):
        if is_vanity(end_of(new.parties[1 - side], is_tail)):
            continue
        bucket, tag = _place(index, new, 2 * side + is_tail)
        entry, walked = index.heads[bucket], 0
        while entry >= start * CHAINS and walked < _LONGEST_WALK:
            row, chain = entry // CHAINS, entry % CHAINS
            entry = index.links[row]["earlier"][chain]
            if index.links[row]["tag"][chain] != tag or chain % 2 != is_tail:
                continue
            old: Record = log[row]
            own_side, age = chain // 2, np.int64(new.time) - np.int64(old.time)
            if age > limits.seconds or not is_same(old.parties[own_side], new.parties[side]):
                continue
            peer, standing = old.parties[1 - own_side], old.standings[own_side]
            if end_of(peer, is_tail) != end_of(new.parties[1 - side], is_tail):
                continue
            walked += 1
            if is_same(peer, new.parties[1 - side]):
                match.own[standing] = _older(match.own[standing], row)
                is_recent |= bool(
                    own_side == side
                    and old.standings[SENDER] == new.standings[SENDER]
                    and old.standings[RECIPIENT] == new.standings[RECIPIENT]
                    and age * _RENEWALS < limits.seconds
                    and (end - row) * 2 < limits.capacity
                )
            elif shared_digits(peer, new.parties[1 - side]) >= limits.digits:
                match.alike[standing], is_alike = _older(match.alike[standing], row), True
    return is_alike, is_recent


@compiled
def _older(held: int, row: int) -> int:
    return row if held == NONE else min(held, row)


@compiled
def _place(index: Index, dealing: Record, chain: int) -> tuple[int, np.uint32]:
    """The bucket, and a tag that tells most of the keys in it apart."""
    side, is_tail = chain // 2, chain % 2 == 1
    end = 2 * end_of(dealing.parties[1 - side], is_tail) + is_tail
    key = _mixed(_hashed(index.salt, dealing.parties[side]) ^ np.uint64(end))
    return int(np.int64(key >> np.uint64(32)) & len(index.heads) - 1), np.uint32(key)


@compiled
def _crowd_of(index: Index, address: Addresses) -> int:
    """Addresses share counters, so this takes no salt: results would differ between runs."""
    return int(np.int64(_hashed(_MIXER, address) >> np.uint64(32)) & len(index.crowds) - 1)


@compiled
def _hashed(seed: np.uint64, address: Addresses) -> np.uint64:
    seed = _mixed(seed ^ (np.uint64(address[0]) << np.uint64(32) | np.uint64(address[1])))
    seed = _mixed(seed ^ (np.uint64(address[2]) << np.uint64(32) | np.uint64(address[3])))
    return _mixed(seed ^ np.uint64(address[4]))


@compiled
def _mixed(key: np.uint64) -> np.uint64:
    product = key * _MIXER
    return np.uint64(product ^ product >> np.uint64(32))


@compiled
def _is_reserved(address: Addresses) -> bool:
    return not (address[0] | address[1] | address[2] | address[3] | address[4] & 0xFFFF)
