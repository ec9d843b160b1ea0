"""Finds the relays that money passes through, for the rule `laundering`.

A *relay* has one payer, does little else, and sends on most of a sum within a day. An exchange that
rolls its wallets forward differs in that it merges sums, and pays customers before it moves on.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import ADDRESS, Record, Records, concatenate_records
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind
from txhound.state.compiled import compiled
from txhound.state.storage import Storage
from txhound.state.table import (
    Addresses,
    Index,
    RecordTable,
    copy_words,
    find_or_add,
    same_address,
)
from txhound.state.table_store import EVENTS_PER_CALL, TableStore

_MIN_SHARE, _WHOLE_SHARE, _MAX_SHARE = 0.5, 0.97, 1.05
_MAX_OTHER_FLOWS = 3
_MAX_COUNTED = 10_000
_MAX_NONCE = 5
_MAX_PREALLOCATED = 1_000_000

# The latest sum that an address received, and the relays that it came through.
_LAST_RECEIPT = np.dtype(
    [
        ("last_block", "i8"),
        ("paid_in", "u8"),  # the start of the hash of the transaction that last paid it
        ("address", ADDRESS),
        ("payer", ADDRESS),
        ("source", ADDRESS),  # whoever paid the first relay on the way here
        ("head", ADDRESS),  # the first of the relays in a row
        ("gathering", ADDRESS),  # the source whose relays it is being paid by
        ("dollars", "f4"),
        ("time", "u4"),
        ("gathering_time", "u4"),
        ("moves", "u2"),  # its flows, in and out
        ("hops", "u2"),
        ("peels", "u2"),
        ("gathered", "u2"),
        ("has_relayed", "?"),
        ("has_merged", "?"),  # it has had more than one payer
    ],
    align=True,
)

_EVENT = np.dtype(
    [
        ("block", "i8"),
        ("hash", "u8"),
        ("sender", ADDRESS),
        ("recipient", ADDRESS),
        ("dollars", "f4"),
        ("time", "u4"),
        ("row", "i4"),
        ("may_relay", "?"),
        ("has_paid_before", "?"),
    ],
    align=True,
)

# A flow that a relay sent on.
_STEP = np.dtype(
    [
        ("row", "i4"),
        ("hops", "i4"),  # relays in a row, of which this flow's sender is the last
        ("peels", "i4"),  # those of them that kept a part back
        ("gathered", "i4"),  # relays of one source that have paid the recipient
        ("head", ADDRESS),
        ("source", ADDRESS),
    ],
    align=True,
)


class RelayWindows(NamedTuple):
    """How soon a whole sum must be sent on to count as a hop, and how soon any relay must send."""

    quick_seconds: int
    slow_seconds: int


class RelayTracker(TableStore[RecordTable, Records]):
    """Keeps the latest sum that each address received, and finds the flows that relay one."""

    _STORED_AS = "purses"

    def __init__(self, storage: Storage, capacity: int, windows: RelayWindows) -> None:
        super().__init__(storage, capacity)
        self._windows = windows

    def process(self, batch: DecodedBatch, rows: NDArray[np.int64]) -> Records:
        """Apply these rows of the flows, and return the steps of a chain or a fan among them."""
        flows, events = batch.flows.take(rows), np.zeros(len(rows), _EVENT)
        for name in ("block", "time", "sender", "recipient"):
            events[name] = flows[name]
        events["row"], events["hash"] = rows, flows["hash"][:, 0]
        events["dollars"] = np.minimum(batch.dollars[rows], np.finfo("f4").max)
        signers = flows["actor"][:, 0]
        is_signer = (signers == flows["sender"][:, 0]) | (signers == 0)
        is_code = (flows["kind"] == FlowKind.INTERNAL) | (flows["kind"] == FlowKind.CREATION)
        events["may_relay"] = is_signer & ~is_code & (flows["nonce"] <= _MAX_NONCE)
        events["has_paid_before"] = flows["nonce"] > 0
        return concatenate_records(self._process(batch, events), _STEP)

    def _empty_table(self) -> RecordTable:
        return RecordTable(
            min(self._capacity, _MAX_PREALLOCATED) + 4 * EVENTS_PER_CALL, _LAST_RECEIPT
        )

    def _touched_by(self, events: Records) -> Addresses:
        return np.concatenate([events["sender"], events["recipient"]])

    def _run_kernel(self, events: Records) -> Records:
        table, steps = self._table, np.empty(len(events), _STEP)
        table.reserve(2 * len(events))
        found = _follow_events(events, table.storage, table.index, table.salt, self._windows, steps)
        return steps[:found]


@compiled
def _follow_events(
    events: Records,
    storage: Records,
    index: Index,
    salt: Addresses,
    windows: RelayWindows,
    steps: Records,
) -> int:
    """Apply the events, write the steps among them, and return how many those are."""
    found = 0
    for row in range(len(events)):
        event: Record = events[row]
        sender: Record = storage[find_or_add(storage, index, salt, event.sender)]
        recipient: Record = storage[find_or_add(storage, index, salt, event.recipient)]
        if _is_relay(sender, event, windows):
            _relay(sender, recipient, event, windows)
            step: Record = steps[found]
            step.row, step.hops, step.peels = event.row, recipient.hops, recipient.peels
            step.gathered = recipient.gathered
            copy_words(recipient.head, step.head)
            copy_words(sender.source, step.source)
            # A relay that pays a busy address is likely to be an exchange's deposit address.
            is_quiet = recipient.moves <= recipient.gathered + _MAX_OTHER_FLOWS
            found += is_quiet and max(step.hops, step.gathered) > 1
        else:
            recipient.hops = recipient.peels = 0
            copy_words(event.sender, recipient.source)
        if recipient.dollars and not same_address(event.sender, recipient.payer):
            recipient.has_merged = True
        copy_words(event.sender, recipient.payer)
        recipient.dollars, recipient.time, recipient.paid_in = event.dollars, event.time, event.hash
        for party in (sender, recipient):
            party.last_block, party.moves = event.block, min(party.moves + 1, _MAX_COUNTED)
    return found


@compiled
def _is_relay(sender: Record, event: Record, windows: RelayWindows) -> bool:
    return bool(
        event.may_relay
        and not (sender.has_relayed or sender.has_merged)
        and sender.moves <= _MAX_OTHER_FLOWS
        and event.time <= sender.time + windows.slow_seconds
        and _MIN_SHARE * sender.dollars <= event.dollars <= _MAX_SHARE * sender.dollars
        and (event.hash == 0 or event.hash != sender.paid_in)
        and not same_address(event.recipient, sender.payer)
    )


@compiled
def _relay(sender: Record, recipient: Record, event: Record, windows: RelayWindows) -> None:
    sender.has_relayed = True
    is_peel = event.dollars < _WHOLE_SHARE * sender.dollars
    is_quick = event.time <= sender.time + windows.quick_seconds
    if is_peel or (is_quick and not event.has_paid_before):
        copy_words(sender.head if sender.hops else sender.address, recipient.head)
        recipient.hops = min(sender.hops + 1, _MAX_COUNTED)
        recipient.peels = min(sender.peels + is_peel, _MAX_COUNTED)
    else:
        recipient.hops = recipient.peels = 0
    copy_words(sender.source, recipient.source)
    is_recent = event.time <= recipient.gathering_time + windows.slow_seconds
    if not (is_recent and same_address(recipient.gathering, sender.source)):
        copy_words(sender.source, recipient.gathering)
        recipient.gathered = 0
    recipient.gathered = min(recipient.gathered + 1, _MAX_COUNTED)
    recipient.gathering_time = event.time
