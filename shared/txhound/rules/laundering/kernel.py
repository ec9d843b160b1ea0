"""The sum that each address holds in passing, and the kernel that follows it.

A *relay* is an address that has done little else, and sends on most of a sum within a day.
"""

from typing import NamedTuple

import numpy as np

from txhound.chain.columns import ADDRESS, Record, Records
from txhound.state.compiled import compiled
from txhound.state.table import Addresses, Index, find_or_add, size_of
from txhound.wallets.neighbours import copy_words

_MIN_SHARE, _WHOLE_SHARE, _MAX_SHARE = 0.5, 0.97, 1.05
_MAX_OTHER_MOVES = 3
_MAX_COUNTED = 10_000

PURSE = np.dtype(
    [
        ("last_block", "i8"),
        ("paid_in", "u8"),  # the start of the hash of the transaction that last paid it
        ("address", ADDRESS),
        ("payer", ADDRESS),
        ("source", ADDRESS),  # whoever paid the first relay on the way here
        ("gathering", ADDRESS),  # the source whose relays it is being paid by
        ("dollars", "f4"),
        ("time", "u4"),
        ("gathering_time", "u4"),
        ("moves", "u2"),
        ("hops", "u2"),
        ("peels", "u2"),
        ("gathered", "u2"),
        ("has_relayed", "?"),
    ],
    align=True,
)

EVENT = np.dtype(
    [
        ("block", "i8"),
        ("hash", "u8"),
        ("sender", ADDRESS),
        ("recipient", ADDRESS),
        ("dollars", "f4"),
        ("time", "u4"),
        ("row", "i4"),
        ("may_relay", "?"),
    ],
    align=True,
)

STEP = np.dtype(
    [
        ("row", "i4"),
        ("hops", "i4"),  # relays in a row, of which this move's sender is the last
        ("peels", "i4"),  # those of them that kept a part back
        ("gathered", "i4"),  # relays of one source that have paid the recipient
        ("payer", ADDRESS),
        ("source", ADDRESS),
    ],
    align=True,
)


class RelayWindows(NamedTuple):
    quick_seconds: int
    slow_seconds: int


@compiled
def follow_blocks(
    events: Records,
    storage: Records,
    index: Index,
    salt: Addresses,
    capacity: int,
    windows: RelayWindows,
    steps: Records,
) -> tuple[int, int]:
    """Stops after the first block that leaves the table over capacity. Counts events and steps."""
    found = 0
    for done in range(len(events)):
        event: Record = events[done]
        if done and event.block != events[done - 1]["block"] and size_of(index) > capacity:
            return done, found
        sender: Record = storage[find_or_add(storage, index, salt, event.sender)]
        recipient: Record = storage[find_or_add(storage, index, salt, event.recipient)]
        if _is_relay(sender, event, windows):
            _relay(sender, recipient, event, windows)
            step: Record = steps[found]
            step.row, step.hops, step.peels = event.row, recipient.hops, recipient.peels
            step.gathered = recipient.gathered
            copy_words(sender.payer, step.payer)
            copy_words(sender.source, step.source)
            # A relay that pays a busy address is likely to be an exchange's deposit address.
            is_quiet = recipient.moves <= recipient.gathered + _MAX_OTHER_MOVES
            found += is_quiet and max(step.hops, step.gathered) > 1
        else:
            recipient.hops = recipient.peels = 0
            copy_words(event.sender, recipient.source)
        copy_words(event.sender, recipient.payer)
        recipient.dollars, recipient.time, recipient.paid_in = event.dollars, event.time, event.hash
        for purse in (sender, recipient):
            purse.last_block, purse.moves = event.block, min(purse.moves + 1, _MAX_COUNTED)
    return len(events), found


@compiled
def _is_relay(sender: Record, event: Record, windows: RelayWindows) -> bool:
    return bool(
        event.may_relay
        and not sender.has_relayed
        and sender.moves <= _MAX_OTHER_MOVES
        and event.time <= sender.time + windows.slow_seconds
        and _MIN_SHARE * sender.dollars <= event.dollars <= _MAX_SHARE * sender.dollars
        and (event.hash == 0 or event.hash != sender.paid_in)
        and not _is_same(event.recipient, sender.payer)
    )


@compiled
def _relay(sender: Record, recipient: Record, event: Record, windows: RelayWindows) -> None:
    sender.has_relayed = True
    is_peel = event.dollars < _WHOLE_SHARE * sender.dollars
    if is_peel or event.time <= sender.time + windows.quick_seconds:
        recipient.hops = min(sender.hops + 1, _MAX_COUNTED)
        recipient.peels = min(sender.peels + is_peel, _MAX_COUNTED)
    else:
        recipient.hops = recipient.peels = 0
    copy_words(sender.source, recipient.source)
    is_recent = event.time <= recipient.gathering_time + windows.slow_seconds
    if not (is_recent and _is_same(recipient.gathering, sender.source)):
        copy_words(sender.source, recipient.gathering)
        recipient.gathered = 0
    recipient.gathered = min(recipient.gathered + 1, _MAX_COUNTED)
    recipient.gathering_time = event.time


@compiled
def _is_same(one: Addresses, other: Addresses) -> bool:
    difference = 0
    for i in range(len(one)):
        difference |= one[i] ^ other[i]
    return difference == 0
