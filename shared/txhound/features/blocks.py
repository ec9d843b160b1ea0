"""The kernel that applies whole blocks of events to the wallet table."""

import numpy as np
from numpy.typing import NDArray

from txhound.features.behaviour import (
    note_activity,
    note_payment_in,
    note_payment_out,
    note_signed,
)
from txhound.features.compiled import compiled
from txhound.features.events import Kind
from txhound.features.layout import Record, Records
from txhound.features.milestones import reach_milestone
from txhound.features.neighbours import link
from txhound.features.table import Addresses, Index, find, find_or_add


@compiled
def apply_blocks(
    events: Records,
    storage: Records,
    index: Index,
    salt: Addresses,
    most_wallets: int,
    touched: NDArray[np.int64],
    captures: Records,
) -> tuple[int, int]:
    """Stops after the first block that leaves more than `most_wallets` in the table.

    At the end of each block, copies the wallets that reached a milestone into `captures`.
    That array, the scratch array `touched` and `storage` each need room for two more per event.
    Returns the number of events applied and the number of wallets captured.
    """
    done = captured = 0
    while done < len(events):
        block = events[done]["block"]
        active = 0
        while done < len(events) and events[done]["block"] == block:
            active = apply_event(events[done], storage, index, salt, touched, active)
            done += 1
        for i in range(active):
            if reach_milestone(storage[touched[i]]):
                captures[captured] = storage[touched[i]]
                captured += 1
        if len(index) > most_wallets:
            break
    return done, captured


@compiled
def apply_event(
    event: Record,
    storage: Records,
    index: Index,
    salt: Addresses,
    touched: NDArray[np.int64],
    active: int,
) -> int:
    """Appends to the `active` rows of `touched` those new to this block, and returns the count."""
    kind = event.kind
    if kind == Kind.LOGGED.value:
        row = find(index, salt, event.actor)
        if row >= 0:
            storage[row]["ran_code"] = 1
        return active

    row = find_or_add(storage, index, salt, event.actor)
    actor: Record = storage[row]
    if enter_block(actor, event.block):
        touched[active] = row
        active += 1
    act(actor, event)
    if kind == Kind.PAYMENT.value or kind == Kind.INTERNAL_PAYMENT.value:
        row = find_or_add(storage, index, salt, event.target)
        if enter_block(storage[row], event.block):
            touched[active] = row
            active += 1
        be_paid(storage[row], actor, event)
    return active


@compiled
def enter_block(wallet: Record, block: int) -> bool:
    """False if the wallet was already active in this block."""
    if wallet.active_blocks > 0 and wallet.last_block == block:
        return False
    wallet.last_block = block
    wallet.active_blocks += 1
    return True


@compiled
def act(actor: Record, event: Record) -> None:
    if event.kind == Kind.TOKEN_SENT.value:
        actor.tokens_sent += 1
    elif event.kind == Kind.TOKEN_OBTAINED.value:
        actor.tokens_obtained += 1
    elif event.kind == Kind.DEPLOYED.value:
        actor.ran_code = 1
    elif event.kind == Kind.INTERNAL_PAYMENT.value:
        note_activity(actor, event)
        actor.ran_code = 1
    else:
        note_activity(actor, event)
        note_signed(actor, event)


@compiled
def be_paid(payee: Record, payer: Record, event: Record) -> None:
    """Call after the payer's `act`."""
    note_activity(payee, event)
    note_payment_out(payer, event)
    note_payment_in(payee, event)
    link(payer, payee, event)
