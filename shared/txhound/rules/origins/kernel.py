"""The record of an address's origin, and the kernel that keeps it.

Each fact is set once, beside the block that set it. So a record tells what was known at any
earlier block too, and a rule can ask after the whole batch has been applied.
"""

from enum import IntEnum

import numpy as np

from txhound.chain.columns import ADDRESS, Record, Records
from txhound.state.compiled import compiled
from txhound.state.table import Addresses, Index, find_or_add, size_of

HUB_TRANSFERS = 500
"""Transactions signed, by the nonce or by count, or payments received."""
HUB_CHILDREN = 25
"""New addresses funded."""

# A field named `_since` holds a block's number plus one, or 0 for never.
ORIGIN = np.dtype(
    [
        ("last_block", "i8"),
        ("seen_since", "i8"),
        ("signer_since", "i8"),
        ("contract_since", "i8"),
        ("hub_since", "i8"),
        ("address", ADDRESS),
        ("parent", ADDRESS),
        ("first_time", "u4"),
        ("signed", "u2"),
        ("paid", "u2"),
        ("children", "u1"),
        ("was_created", "?"),
        ("is_older", "?"),  # its first nonce was not 0
    ],
    align=True,
)


class Act(IntEnum):
    SIGNED = 0
    PAID = 1
    CREATED = 2
    RAN = 3
    PAID_BY_CODE = 4


EVENT = np.dtype(
    [
        ("block", "i8"),
        ("nonce", "i8"),
        ("actor", ADDRESS),
        ("target", ADDRESS),
        ("time", "u4"),
        ("act", "u1"),
    ],
    align=True,
)


@compiled
def apply_blocks(
    events: Records, storage: Records, index: Index, salt: Addresses, capacity: int
) -> int:
    """Stops after the first block that leaves the table over capacity, and says how many events."""
    for done in range(len(events)):
        event: Record = events[done]
        if done and event.block != events[done - 1]["block"] and size_of(index) > capacity:
            return done
        actor: Record = storage[find_or_add(storage, index, salt, event.actor)]
        _meet(actor, event)
        by_code = event.act == Act.RAN.value or event.act == Act.PAID_BY_CODE.value
        if not by_code:
            _sign(actor, event)
        elif not actor.contract_since:
            actor.contract_since = event.block + 1
        if event.act != Act.SIGNED.value and event.act != Act.RAN.value:
            _reach(storage[find_or_add(storage, index, salt, event.target)], actor, event)
    return len(events)


@compiled
def _meet(origin: Record, event: Record) -> bool:
    origin.last_block = event.block
    if origin.seen_since:
        return False
    origin.seen_since, origin.first_time = event.block + 1, event.time
    return True


@compiled
def _sign(actor: Record, event: Record) -> None:
    if not actor.signer_since:
        actor.signer_since, actor.is_older = event.block + 1, event.nonce > 0
    actor.signed = min(max(actor.signed + 1, event.nonce), HUB_TRANSFERS)
    _note_hub(actor, event)


@compiled
def _reach(target: Record, actor: Record, event: Record) -> None:
    is_creation = event.act == Act.CREATED.value
    if _meet(target, event) and event.act != Act.PAID_BY_CODE.value:
        for i in range(len(event.actor)):
            target.parent[i] = event.actor[i]
        target.was_created = is_creation
        actor.children = min(actor.children + 1, HUB_CHILDREN)
        _note_hub(actor, event)
    if not is_creation:
        target.paid = min(target.paid + 1, HUB_TRANSFERS)
        _note_hub(target, event)
    elif not target.contract_since:
        target.contract_since = event.block + 1


@compiled
def _note_hub(origin: Record, event: Record) -> None:
    is_busy = max(origin.signed, origin.paid) == HUB_TRANSFERS or origin.children == HUB_CHILDREN
    if is_busy and not origin.hub_since:
        origin.hub_since = event.block + 1
