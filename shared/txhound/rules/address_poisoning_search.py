"""Logs the recent flows between pairs of addresses, and searches them for look-alike peers.

The log is only ever appended to. Each row is on four linked lists, newest first: for each of its
two parties, one by the other's first digits and one by the other's last.
"""

import secrets
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import ADDRESS, Record, Records, as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.state.compiled import compiled
from txhound.state.log import RecordLog
from txhound.state.table import Addresses, copy_words, same_address

_SENDER, _RECIPIENT = 0, 1
_NO_ROW = -1
_LISTS = 4

_LONGEST_WALK = 512
_RENEWALS = 8
"""How often a pair with repeated flows is logged within the span of memory."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_KEY_DIGITS = 4
"""Seven shared digits put at least this many at one end, so addresses are found by their ends."""
_DIGITS = 40
_VANITY_WORDS = (0xDEAD, 0xBEEF, 0xCAFE, 0xFACE, 0xBABE, 0xC0DE, 0xF00D, 0xFEED, 0x1337, 0x1234)
_MIN_COUNTERS = 2**18
_ROWS_PER_COUNTER = 16


class Credibility(IntEnum):
    """How well a flow shows one party that the other is real. The higher, the harder to fake."""

    EMPTY = 0
    CLAIMED = 1
    """An unknown token's log, in a transaction that the sender did not sign."""
    DUST_IN = 2
    TOKEN_IN = 3
    TOKEN_OUT = 4
    """An unknown token's log, where the signer is not known."""
    MONEY_IN = 5
    PAID = 6


_LEVELS = len(Credibility)

_PEER_FLOW = np.dtype(
    [
        ("block", "i8"),
        ("amount", "f8"),
        ("parties", ADDRESS, 2),
        ("asset", ADDRESS),
        ("time", "u4"),  # never less than that of the row before
        ("standings", "u1", 2),  # its Credibility for each party
    ],
    align=True,
)

_LINK = np.dtype([("earlier", "i4", _LISTS), ("tag", "u4", _LISTS)])

# A flow whose other party looks like one that the party on `side` has dealt with before.
_MATCH = np.dtype(
    [
        ("flow", "i4"),
        ("peer_count", "i4"),  # about how many credible flows that party has in the log
        ("own", "i4", _LEVELS),  # the oldest row with that very party, by credibility
        ("alike", "i4", _LEVELS),  # the oldest row with one that looks like it
        ("side", "u1"),
        ("credibility", "u1"),
    ],
    align=True,
)


class SearchLimits(NamedTuple):
    """The fewest digits that look-alikes share, the bounds of the log, and the worth of dust."""

    digits: int
    seconds: int
    capacity: int
    dust_dollars: float


class _PeerIndex(NamedTuple):
    links: Records
    heads: NDArray[np.int32]
    peer_counts: NDArray[np.int32]
    salt: np.uint64
    """It keeps attackers from choosing collisions, and changes no result."""


class PeerFlow(NamedTuple):
    """A flow as one of its parties sees it. `peer` is the other party."""

    order: int
    """Its row in the log."""
    block: int
    credibility: Credibility
    peer: bytes
    asset: bytes
    amount: float
    flow: Flow | None = None
    """The whole flow, if it is in the same block as the match."""


class LookalikeMatch(NamedTuple):
    """A flow between `owner` and a peer that looks like one of its earlier peers."""

    flow: Flow
    owner: bytes
    new: PeerFlow
    own: list[PeerFlow]
    """The first earlier flow with that same peer, of each credibility."""
    alike: list[PeerFlow]
    """The first with any peer that looks like it, of each credibility, the highest first."""
    peer_count: int


class PeerLog(RecordLog):
    """Remembers the latest flows between pairs of addresses, and finds look-alikes among them."""

    _index: _PeerIndex

    def __init__(self, limits: SearchLimits, undo_blocks: int) -> None:
        self._limits = limits
        super().__init__("dealings", _PEER_FLOW, limits.capacity, limits.seconds, undo_blocks)

    def process(self, batch: DecodedBatch) -> list[LookalikeMatch]:
        """Log the flows of a batch, and return those whose peer looks like an earlier one."""
        flows = batch.flows
        self._reserve(len(flows))
        self._limit.advance(batch.last_block or 0, final=batch.final)
        span, logged = (self._start, self._end), np.empty(len(flows), np.int32)
        matches = np.empty(2 * len(flows), _MATCH)
        start, end, found = _append_flows(
            flows, batch.dollars, self._rows, self._index, span, self._limits, matches, logged
        )
        self._appended(start, end)
        matches = matches[:found]

        def earlier(rows: list[int], owner: bytes, block: int) -> list[PeerFlow]:
            peers = [self._peer_flow(row, owner) for row in reversed(rows) if row != _NO_ROW]
            return [
                peer._replace(flow=batch.flows_at([logged[peer.order - span[1]]])[0])
                if peer.block == block
                else peer
                for peer in peers
            ]

        names = "side", "credibility", "own", "alike", "peer_count"
        columns = (matches[name].tolist() for name in names)
        matched_flows, results = batch.flows_at(matches["flow"].tolist()), []
        for flow, side, level, own, alike, peer_count in zip(matched_flows, *columns, strict=True):
            parties = flow.sender, flow.recipient
            owner, peer = parties[side], parties[1 - side]
            new = PeerFlow(end, flow.block, Credibility(level), peer, flow.asset, flow.value)
            own, alike = earlier(own, owner, flow.block), earlier(alike, owner, flow.block)
            results.append(LookalikeMatch(flow, owner, new, own, alike, peer_count))
        return results

    def _peer_flow(self, row: int, owner: bytes) -> PeerFlow:
        block, amount, parties, asset, _, levels = self._rows[row].item()
        addresses = as_bytes(parties)
        side = addresses.index(owner)
        credibility = Credibility(levels[side])
        return PeerFlow(row, block, credibility, addresses[1 - side], asset.tobytes(), amount)

    def _rewind_index(self, start: int, end: int) -> None:
        _unlink(self._rows, self._index, end, self._end)
        _count_peers(self._rows, self._index, start, self._start, 1)
        _count_peers(self._rows, self._index, end, self._end, -1)

    def _build_index(self) -> None:
        counters = self._limits.capacity // _ROWS_PER_COUNTER
        self._index = _PeerIndex(
            links=np.empty(len(self._rows), _LINK),
            heads=np.full(_LISTS << len(self._rows).bit_length(), _NO_ROW, np.int32),
            peer_counts=np.zeros(max(_MIN_COUNTERS, 1 << counters.bit_length()), np.int32),
            salt=np.uint64(secrets.randbits(64)),
        )
        _link(self._rows, self._index, 0, self._end)
        _count_peers(self._rows, self._index, self._start, self._end, 1)


@compiled
def _append_flows(
    flows: Records,
    dollars: NDArray[np.float64],
    log: Records,
    index: _PeerIndex,
    span: tuple[int, int],
    limits: SearchLimits,
    matches: Records,
    logged: NDArray[np.int32],
) -> tuple[int, int, int]:
    """Log flows, and return the new span of remembered rows and the number of matches."""
    (start, end), found = span, 0
    for row in range(len(flows)):
        flow: Record = flows[row]
        if flow.kind == FlowKind.NFT.value or flow.kind == FlowKind.CREATION.value:
            continue
        if _is_reserved(flow.sender) or _is_reserved(flow.recipient):
            continue
        if same_address(flow.sender, flow.recipient):
            continue
        record: Record = log[end]
        _fill_record(record, flow, dollars[row], limits.dust_dollars)
        if end > start:
            record.time = max(record.time, log[end - 1]["time"])
        is_known = False
        for side in (_SENDER, _RECIPIENT):
            match: Record = matches[found]
            is_alike, is_recent = _search(log, index, (start, end), side, limits, match)
            is_known |= is_recent
            if is_alike:
                match.flow, match.side, match.credibility = row, side, record.standings[side]
                match.peer_count = index.peer_counts[_counter_of(index, record.parties[side])]
                found += 1
        # Most transactions are calls without value, which would crowd out the payments.
        if is_known or (flow.kind == FlowKind.TRANSACTION.value and flow.amount == 0):
            continue
        logged[end - span[1]] = row
        _link(log, index, end, end + 1)
        _count_peers(log, index, end, end + 1, 1)
        end += 1
        while end - start > limits.capacity or log[start]["time"] + limits.seconds < record.time:
            _count_peers(log, index, start, start + 1, -1)
            start += 1
    return start, end, found


@compiled
def _link(log: Records, index: _PeerIndex, start: int, end: int) -> None:
    for row in range(start, end):
        links: Record = index.links[row]
        for list_number in range(_LISTS):
            bucket, links.tag[list_number] = _bucket_of(index, log[row], list_number)
            links.earlier[list_number] = index.heads[bucket]
            index.heads[bucket] = row * _LISTS + list_number


@compiled
def _unlink(log: Records, index: _PeerIndex, start: int, end: int) -> None:
    for row in range(end - 1, start - 1, -1):
        for list_number in range(_LISTS - 1, -1, -1):
            bucket, _ = _bucket_of(index, log[row], list_number)
            index.heads[bucket] = index.links[row]["earlier"][list_number]


@compiled
def _count_peers(log: Records, index: _PeerIndex, start: int, end: int, step: int) -> None:
    for row in range(start, end):
        record: Record = log[row]
        for side in (_SENDER, _RECIPIENT):
            if record.standings[side] > Credibility.CLAIMED.value:
                index.peer_counts[_counter_of(index, record.parties[side])] += step


@compiled
def _fill_record(record: Record, flow: Record, dollars: float, dust_dollars: float) -> None:
    record.block, record.time, record.amount = flow.block, flow.time, flow.amount
    copy_words(flow.sender, record.parties[_SENDER])
    copy_words(flow.recipient, record.parties[_RECIPIENT])
    copy_words(flow.asset, record.asset)
    if flow.amount == 0:
        sent = received = Credibility.EMPTY
    elif not np.isnan(dollars):
        sent = Credibility.PAID
        received = Credibility.DUST_IN if dollars < dust_dollars else Credibility.MONEY_IN
    elif same_address(flow.signer, flow.sender) or same_address(flow.called, flow.sender):
        sent, received = Credibility.PAID, Credibility.TOKEN_IN
    elif _is_reserved(flow.signer):
        sent, received = Credibility.TOKEN_OUT, Credibility.TOKEN_IN
    else:
        sent = received = Credibility.CLAIMED
    record.standings[_SENDER], record.standings[_RECIPIENT] = sent.value, received.value


@compiled
def _search(
    log: Records,
    index: _PeerIndex,
    span: tuple[int, int],
    side: int,
    limits: SearchLimits,
    match: Record,
) -> tuple[bool, bool]:
    """Return whether the row at the end of the span has a look-alike, and a recent copy."""
    start, end = span
    new: Record = log[end]
    is_alike = is_recent = False
    for credibility in range(_LEVELS):
        match.own[credibility] = match.alike[credibility] = _NO_ROW
    for is_tail in (False, True):
        if _is_vanity(_end_of(new.parties[1 - side], is_tail)):
            continue
        bucket, tag = _bucket_of(index, new, 2 * side + is_tail)
        entry, walked = index.heads[bucket], 0
        while entry >= start * _LISTS and walked < _LONGEST_WALK:
            row, list_number = entry // _LISTS, entry % _LISTS
            entry = index.links[row]["earlier"][list_number]
            if index.links[row]["tag"][list_number] != tag or list_number % 2 != is_tail:
                continue
            old: Record = log[row]
            own_side, age = list_number // 2, np.int64(new.time) - np.int64(old.time)
            if age > limits.seconds or not same_address(old.parties[own_side], new.parties[side]):
                continue
            peer, credibility = old.parties[1 - own_side], old.standings[own_side]
            if _end_of(peer, is_tail) != _end_of(new.parties[1 - side], is_tail):
                continue
            walked += 1
            if same_address(peer, new.parties[1 - side]):
                match.own[credibility] = _older(match.own[credibility], row)
                is_recent |= bool(
                    own_side == side
                    and old.standings[_SENDER] == new.standings[_SENDER]
                    and old.standings[_RECIPIENT] == new.standings[_RECIPIENT]
                    and age * _RENEWALS < limits.seconds
                    and (end - row) * 2 < limits.capacity
                )
            elif shared_digits(peer, new.parties[1 - side]) >= limits.digits:
                match.alike[credibility], is_alike = _older(match.alike[credibility], row), True
    return is_alike, is_recent


@compiled
def _older(held: int, row: int) -> int:
    return row if held == _NO_ROW else min(held, row)


@compiled
def _bucket_of(index: _PeerIndex, record: Record, list_number: int) -> tuple[int, np.uint32]:
    """Return the bucket of a list, and a tag that tells most of the keys in it apart."""
    side, is_tail = list_number // 2, list_number % 2 == 1
    end = 2 * _end_of(record.parties[1 - side], is_tail) + is_tail
    key = _mixed(_hashed(index.salt, record.parties[side]) ^ np.uint64(end))
    return int(np.int64(key >> np.uint64(32)) & len(index.heads) - 1), np.uint32(key)


@compiled
def _counter_of(index: _PeerIndex, address: Addresses) -> int:
    # Addresses share counters, so this takes no salt: results would differ between runs.
    return int(np.int64(_hashed(_MIXER, address) >> np.uint64(32)) & len(index.peer_counts) - 1)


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


def chance_of(digits: int) -> float:
    """Return the chance that two addresses drawn at random share so many digits."""
    return (digits + 1) / 16.0**digits


@compiled
def _end_of(address: Addresses, is_tail: bool) -> int:
    """Return the first or last four digits."""
    swapped = np.int64(address[4] >> 16 if is_tail else address[0] & 0xFFFF)
    return int((swapped & 0xFF) << 8 | swapped >> 8)


@compiled
def _is_vanity(end: int) -> bool:
    """Return whether many owners choose such an end, each for themselves."""
    return end % 0x1111 == 0 or end in _VANITY_WORDS


@compiled
def shared_digits(one: Addresses, other: Addresses) -> int:
    """Count the digits shared at both ends. A vanity word or a run of one digit counts as one."""
    return _shared_at(one, other, False) + _shared_at(one, other, True)


@compiled
def _shared_at(one: Addresses, other: Addresses, is_tail: bool) -> int:
    shared = 0
    while shared < _DIGITS and _digit(one, shared, is_tail) == _digit(other, shared, is_tail):
        shared += 1
    if shared < _KEY_DIGITS or not _is_vanity(_end_of(one, is_tail)):
        return shared
    chosen = _KEY_DIGITS
    while chosen < shared and _digit(one, chosen, is_tail) == _digit(one, chosen - 1, is_tail):
        chosen += 1
    return shared - chosen + 1


@compiled
def _digit(address: Addresses, inward: int, is_tail: bool) -> int:
    place = _DIGITS - 1 - inward if is_tail else inward
    return int(np.int64(address[place // 8]) >> 4 * (place % 8 ^ 1) & 0xF)
