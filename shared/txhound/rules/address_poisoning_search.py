"""Logs the recent flows between pairs of addresses, and searches them for look-alike peers.

The log is only ever appended to. Each row is on four lists: for each of its two parties, one by the
other's first digits and one by the other's last. A list's newer rows are linked in memory, and its
older ones are under one key on disk.
"""

import secrets
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.assets import NATIVE
from txhound.chain.columns import (
    ADDRESS,
    Record,
    Records,
    address_words,
    as_bytes,
    concatenate_records,
)
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.prices.book import Moment
from txhound.rules.address_poisoning_counts import PeerCounts
from txhound.rules.lookalikes import end_of, is_vanity, shared_digits
from txhound.state.clock import times_at
from txhound.state.compiled import compiled
from txhound.state.log import ListKeys, RecordLog
from txhound.state.storage import Storage
from txhound.state.table import Addresses, copy_words, same_address

_SENDER, _RECIPIENT = 0, 1
_NO_ROW = -1
_NOT_SEARCHED = 2**32 - 1
LATEST = 2**63
"""The `order` of a flow that is being judged."""
_LISTS = 4

_LONGEST_WALK = 512
_MAX_LISTS_READ = 2**14
"""More than there can be under one address."""
_RENEWALS = 8
"""How often a pair with repeated flows is logged within the span of memory."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Credibility(IntEnum):
    """How well a flow shows one party that the other is real. The higher, the harder to fake."""

    EMPTY = 0
    CLAIMED = 1
    """An unknown token's log, in a transaction in which the sender did not act."""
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
        ("order", "i8"),
        ("amount", "f8"),
        ("parties", ADDRESS, 2),
        ("asset", ADDRESS),
        ("time", "u4"),
        ("standings", "u1", 2),  # its Credibility for each party
        ("opens", "u1", _LISTS),  # whether it is known to be the first on each of its lists
    ],
    align=True,
)

# The key of a list on disk.
_KEY = np.dtype([("owner", ADDRESS), ("digits", "<u4")])
_KEY_BYTES = f"V{_KEY.itemsize}"

_LINK = np.dtype([("earlier", "i4", _LISTS), ("tag", "u4", _LISTS)])

# A flow whose other party looks like one that the party on `side` has dealt with before.
_MATCH = np.dtype(
    [
        ("flow", "i4"),
        ("own", "i4", _LEVELS),  # the oldest row with that very party, by credibility
        ("alike", "i4", _LEVELS),  # the oldest row with one that looks like it
        ("side", "u1"),
        ("credibility", "u1"),
    ],
    align=True,
)


class SearchLimits(NamedTuple):
    """The fewest digits that look-alikes share, how long a flow counts, and the worth of dust."""

    digits: int
    seconds: int
    dust_dollars: float


class _PeerIndex(NamedTuple):
    links: Records
    heads: NDArray[np.int32]
    salt: np.uint64
    """It keeps attackers from choosing collisions, and changes no result."""


class PeerFlow(NamedTuple):
    """A flow as one of its parties sees it. `peer` is the other party."""

    order: int
    """Its place in the log."""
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
    """About how many credible flows the owner has had lately."""


class _Scratch(NamedTuple):
    """What the kernel needs, and puts out, for each flow of a batch."""

    times: NDArray[np.int64]
    stored: NDArray[np.int64]
    """For each of its lists, the span of rows that were read from disk."""
    logged: NDArray[np.int32]
    """The flow of each row that was appended."""
    sent_as: NDArray[np.uint8]
    """Its Credibility for its sender."""


class PeerLog(RecordLog):
    """Remembers the flows between pairs of addresses, and finds look-alikes among them."""

    _index: _PeerIndex

    def __init__(self, storage: Storage, capacity: int, limits: SearchLimits) -> None:
        self._limits = limits
        super().__init__(
            storage,
            "dealings",
            _PEER_FLOW,
            capacity=capacity,
            keep_seconds=limits.seconds,
            rows_per_key=_LONGEST_WALK,
        )
        self.counts = PeerCounts(storage, max(capacity // 2, 1), limits.seconds)

    @property
    def unwritten(self) -> int:
        return _LISTS * super().unwritten

    def process(
        self, batch: DecodedBatch
    ) -> tuple[dict[int, list[LookalikeMatch]], NDArray[np.uint8]]:
        """Log the flows of a batch.

        Returns, by row, the flows whose peer looks like an earlier one, and the Credibility of
        every flow for its sender.
        """
        flows = batch.flows
        self._limit.advance(batch.last_block or 0, final=batch.final)
        clock_times = times_at(self._storage.clock.ticks, flows["block"])
        scratch = _Scratch(
            times=np.maximum(flows["time"], clock_times),
            stored=self._make_room(flows),
            logged=np.empty(len(flows), np.int32),
            sent_as=np.zeros(len(flows), np.uint8),
        )
        matches, first = np.empty(2 * len(flows), _MATCH), self._end
        span = self._first_order, self._start, first
        self._end, found = _append_flows(
            flows, batch.dollars, self._rows, self._index, span, self._limits, matches, scratch
        )
        matches, logged = matches[:found], scratch.logged[: self._end - first]

        def earlier(rows: list[int], owner: bytes, block: int) -> list[PeerFlow]:
            peers = [self._peer_flow(row, owner) for row in reversed(rows) if row != _NO_ROW]
            return [
                peer._replace(flow=batch.flows_at([logged[peer.order - span[0] - first]])[0])
                if peer.block == block
                else peer
                for peer in peers
            ]

        appended = self._rows[first : self._end]
        counts = self.counts.process(
            batch,
            logged,
            is_credible=appended["standings"] > Credibility.CLAIMED,
            ends=_list_keys(appended["parties"])["digits"].reshape(-1, 2, 2),
            asked=(matches["flow"], matches["side"]),
        )
        columns = (
            matches[name].tolist() for name in ("flow", "side", "credibility", "own", "alike")
        )
        results: dict[int, list[LookalikeMatch]] = {}
        for flow, count, row, side, level, own, alike in zip(
            batch.flows_at(matches["flow"].tolist()), counts, *columns, strict=True
        ):
            parties = flow.sender, flow.recipient
            owner, peer = parties[side], parties[1 - side]
            new = PeerFlow(LATEST, flow.block, Credibility(level), peer, flow.asset, flow.value)
            own, alike = earlier(own, owner, flow.block), earlier(alike, owner, flow.block)
            results.setdefault(row, []).append(LookalikeMatch(flow, owner, new, own, alike, count))
        return results, scratch.sent_as

    def flows_of(self, address: bytes, at: Moment) -> list[Flow]:
        """Return an address's logged flows up to a block, but for empty and spoofed ones."""
        held, words = self._rows[self._start : self._end], address_words([address])[0]
        parties = held["parties"]
        # One word rules out nearly all rows, at a fraction of the cost.
        found = held.take(np.flatnonzero((parties[:, :, 2] == words[2]).any(axis=1)))
        if self._is_partly_on_disk:
            found = concatenate_records(
                [self._stored_under(address, _MAX_LISTS_READ), found], _PEER_FLOW
            )
        found = found.take(np.unique(found["order"], return_index=True)[1])
        found = found.compress(
            (found["parties"] == words).all(axis=2).any(axis=1)
            & (found["standings"][:, _SENDER] > Credibility.CLAIMED)
            & (found["block"] <= at.block)
            & (found["time"].astype(np.int64) >= at.time - self._limits.seconds)
        )
        numbers = (found[name].tolist() for name in ("block", "time", "order", "amount"))
        addresses = map(as_bytes, (found["asset"], *found["parties"].swapaxes(0, 1)))
        return [
            Flow(
                place=(block, order, 0),
                block=block,
                time=time,
                hash=None,
                signer=None,
                actor=None,
                called=None,
                kind=FlowKind.TRANSACTION if asset == NATIVE else FlowKind.TOKEN,
                asset=asset,
                sender=sender,
                recipient=recipient,
                value=int(amount),
            )
            for block, time, order, amount, asset, sender, recipient in zip(
                *numbers, *addresses, strict=True
            )
        ]

    def _make_room(self, flows: Records) -> NDArray[np.int64]:
        """Reserve rows for the flows, and copy their lists' rows on disk to just after those."""
        spans = np.zeros((len(flows), _LISTS, 2), np.int64)
        if not self._is_partly_on_disk:
            self._reserve(len(flows))
            return spans
        keys = _list_keys(np.stack([flows["sender"], flows["recipient"]], axis=1)).ravel()
        may_exist = self.counts.may_have(keys["owner"][::2], keys["digits"].reshape(-1, 2)).ravel()
        lists = np.flatnonzero(may_exist & (keys["digits"] != _NOT_SEARCHED))
        stored = self._fetch(keys.view(_KEY_BYTES)[lists])
        self._reserve(len(flows) + len(stored.rows))
        first = self._end + len(flows)
        spare = self._rows[first : first + len(stored.rows)]
        spare.view(np.uint8)[:] = stored.rows.view(np.uint8)
        spans.reshape(-1, 2)[lists] = first + np.column_stack([stored.starts, stored.ends])
        return spans

    def _keys_of(self, records: Records) -> ListKeys:
        keys = _list_keys(records["parties"]).ravel()
        lists = np.flatnonzero(keys["digits"] != _NOT_SEARCHED)
        return ListKeys(
            keys.view(_KEY_BYTES)[lists], lists // _LISTS, records["opens"].ravel()[lists] > 0
        )

    def _peer_flow(self, row: int, owner: bytes) -> PeerFlow:
        block, order, amount, parties, asset, _, levels, _ = self._rows[row].item()
        addresses = as_bytes(parties)
        side = addresses.index(owner)
        credibility = Credibility(levels[side])
        return PeerFlow(order, block, credibility, addresses[1 - side], asset.tobytes(), amount)

    def _rewind_index(self, end: int) -> None:
        _unlink(self._rows, self._index, end, self._end)

    def _build_index(self) -> None:
        self._index = _PeerIndex(
            links=np.empty(len(self._rows), _LINK),
            heads=np.full(_LISTS << len(self._rows).bit_length(), _NO_ROW, np.int32),
            salt=np.uint64(secrets.randbits(64)),
        )
        _link(self._rows, self._index, 0, self._end)


def _list_keys(parties: Addresses) -> Records:
    """Return the keys of the four lists of each sender and recipient."""
    keys = np.empty((len(parties), _LISTS), _KEY)
    _write_keys(np.ascontiguousarray(parties), keys)
    return keys


@compiled
def _write_keys(parties: Addresses, keys: Records) -> None:
    for row in range(len(parties)):
        for list_number in range(_LISTS):
            side, is_tail = list_number // 2, list_number % 2 == 1
            key: Record = keys[row, list_number]
            copy_words(parties[row, side], key.owner)
            end = end_of(parties[row, 1 - side], is_tail)
            key.digits = _NOT_SEARCHED if is_vanity(end) else 2 * end + is_tail


@compiled
def _append_flows(
    flows: Records,
    dollars: NDArray[np.float64],
    log: Records,
    index: _PeerIndex,
    span: tuple[int, int, int],
    limits: SearchLimits,
    matches: Records,
    scratch: _Scratch,
) -> tuple[int, int]:
    """Log flows, and return the new end of the log and the number of matches."""
    (first_order, start, end), found = span, 0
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
        record.order, record.time = first_order + end, scratch.times[row]
        scratch.sent_as[row], is_known = record.standings[_SENDER], False
        for side in (_SENDER, _RECIPIENT):
            match: Record = matches[found]
            match.flow, match.side, match.credibility = row, side, record.standings[side]
            is_alike, is_recent = _search(
                log, index, (start, end), scratch.stored[row], limits, match
            )
            is_known |= is_recent
            found += is_alike
        # Most transactions are calls without value, which would crowd out the payments.
        if is_known or (flow.kind == FlowKind.TRANSACTION.value and flow.amount == 0):
            continue
        scratch.logged[end - span[2]] = row
        _link(log, index, end, end + 1)
        end += 1
    return end, found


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
def _fill_record(record: Record, flow: Record, dollars: float, dust_dollars: float) -> None:
    record.block, record.amount = flow.block, flow.amount
    copy_words(flow.sender, record.parties[_SENDER])
    copy_words(flow.recipient, record.parties[_RECIPIENT])
    copy_words(flow.asset, record.asset)
    if flow.amount == 0:
        sent = received = Credibility.EMPTY
    elif not np.isnan(dollars):
        sent = Credibility.PAID
        received = Credibility.DUST_IN if dollars < dust_dollars else Credibility.MONEY_IN
    elif same_address(flow.actor, flow.sender) or same_address(flow.called, flow.sender):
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
    stored: NDArray[np.int64],
    limits: SearchLimits,
    match: Record,
) -> tuple[bool, bool]:
    """Return whether the row at the end of the span has a look-alike, and a recent copy."""
    (start, end), side = span, _RECIPIENT if match.side else _SENDER
    new: Record = log[end]
    is_alike = is_recent = False
    for credibility in range(_LEVELS):
        match.own[credibility] = match.alike[credibility] = _NO_ROW
    for is_tail in (False, True):
        if is_vanity(end_of(new.parties[1 - side], is_tail)):
            continue
        bucket, tag = _bucket_of(index, new, 2 * side + is_tail)
        entry, walked = index.heads[bucket], 0
        first_stored, next_stored = stored[2 * side + is_tail, 0], stored[2 * side + is_tail, 1] - 1
        while walked < _LONGEST_WALK:
            if entry >= start * _LISTS:
                row, list_number = entry // _LISTS, entry % _LISTS
                entry, own_side = index.links[row]["earlier"][list_number], list_number // 2
                if index.links[row]["tag"][list_number] != tag or list_number % 2 != is_tail:
                    continue
            elif next_stored >= first_stored:
                row, next_stored = next_stored, next_stored - 1
                is_paid = same_address(log[row]["parties"][_RECIPIENT], new.parties[side])
                own_side = _RECIPIENT if is_paid else _SENDER
            else:
                break
            old: Record = log[row]
            peer, credibility = old.parties[1 - own_side], old.standings[own_side]
            if not same_address(old.parties[own_side], new.parties[side]):
                continue
            if end_of(peer, is_tail) != end_of(new.parties[1 - side], is_tail):
                continue
            walked += 1
            age = np.int64(new.time) - np.int64(old.time)
            if age > limits.seconds:
                continue
            if same_address(peer, new.parties[1 - side]):
                match.own[credibility] = _older(log, match.own[credibility], row)
                is_recent |= bool(
                    own_side == side
                    and old.standings[_SENDER] == new.standings[_SENDER]
                    and old.standings[_RECIPIENT] == new.standings[_RECIPIENT]
                    and 0 <= age * _RENEWALS < limits.seconds
                )
            elif shared_digits(peer, new.parties[1 - side]) >= limits.digits:
                match.alike[credibility], is_alike = (
                    _older(log, match.alike[credibility], row),
                    True,
                )
        new.opens[2 * side + is_tail] = walked == 0
    return is_alike, is_recent


@compiled
def _older(log: Records, held: int, row: int) -> int:
    return row if held == _NO_ROW or log[row]["order"] < log[held]["order"] else held


@compiled
def _bucket_of(index: _PeerIndex, record: Record, list_number: int) -> tuple[int, np.uint32]:
    """Return the bucket of a list, and a tag that tells most of the keys in it apart."""
    side, is_tail = list_number // 2, list_number % 2 == 1
    end = 2 * end_of(record.parties[1 - side], is_tail) + is_tail
    key = _mixed(_hashed(index.salt, record.parties[side]) ^ np.uint64(end))
    return int(np.int64(key >> np.uint64(32)) & len(index.heads) - 1), np.uint32(key)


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
