"""The kernel that applies whole blocks of events to the wallet table."""

import numpy as np
from numpy.typing import NDArray

from txhound.features.behaviour import (
    note_activity,
    note_payment_in,
    note_payment_out,
    note_signed,
    significant_digits,
)
from txhound.features.compiled import compiled
from txhound.features.events import Kind
from txhound.features.index import row_at, size_of, slot_of
from txhound.features.layout import Record, Records
from txhound.features.milestones import reach_milestone
from txhound.features.neighbours import link
from txhound.features.wallets import Arena, copy_out, make_room_for, seat


@compiled
def apply_blocks(
    events: Records,
    arena: Arena,
    most_wallets: int,
    touched: NDArray[np.int64],
    captures: NDArray[np.int64],
) -> tuple[int, int]:
    """Stops after the first block that leaves more than `most_wallets` in the table.

    At the end of each block, copies the wallets that reached a milestone into `captures`.
    That array, the scratch array `touched` and the arena each need room for two more per event.
    Returns the number of events applied and the number of wallets captured.
    """
    done = captured = 0
    while done < len(events):
        block = events[done]["block"]
        active = 0
        while done < len(events) and events[done]["block"] == block:
            active = _apply_event(events[done], arena, touched, active)
            done += 1
        for i in range(active):
            row = row_at(arena.slots, touched[i])
            if reach_milestone(arena.storage[row]):
                copy_out(arena, row, captures[captured])
                captured += 1
        if size_of(arena.slots) > most_wallets:
            break
    return done, captured


@compiled
def _apply_event(event: Record, arena: Arena, touched: NDArray[np.int64], active: int) -> int:
    """Appends to the `active` slots of `touched` those new to this block, and returns the count."""
    storage, slots = arena.storage, arena.slots
    if event.kind == Kind.LOGGED.value:
        row = row_at(slots, slot_of(storage, slots, arena.salt, event.actor))
        if row >= 0:
            storage[row]["ran_code"] = 1
        return active

    own = seat(arena, event.actor)
    if is_payment(event):
        make_room_for(arena, own, event.target)
    actor: Record = storage[row_at(slots, own)]
    if enter_block(actor, event.block):
        touched[active] = own
        active += 1
    act(actor, event)
    if is_payment(event):
        other = seat(arena, event.target)
        make_room_for(arena, other, event.actor)
        payee: Record = storage[row_at(slots, other)]
        if enter_block(payee, event.block):
            touched[active] = other
            active += 1
        be_paid(payee, actor, event)
    return active


@compiled
def is_payment(event: Record) -> bool:
    return bool(event.kind == Kind.PAYMENT.value or event.kind == Kind.INTERNAL_PAYMENT.value)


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
    digits = significant_digits(event.amount)
    note_payment_out(payer, event, digits)
    note_payment_in(payee, event, digits)
    link(payer, payee, event)
