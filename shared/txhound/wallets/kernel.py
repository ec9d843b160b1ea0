"""The kernel that applies whole blocks of events to the wallet table."""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Record, Records
from txhound.state.compiled import compiled
from txhound.state.table import row_at, size_of, slot_of
from txhound.wallets.behaviour import (
    note_activity,
    note_payment_in,
    note_payment_out,
    note_signed,
    significant_digits,
)
from txhound.wallets.events import WalletEventKind
from txhound.wallets.milestones import reach_milestone
from txhound.wallets.neighbours import link
from txhound.wallets.table import Arena, copy_out, make_room_for, seat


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
            active = _apply_to_table(events[done], arena, touched, active)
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
def apply_event(event: Record, actor: Record, payee: Record) -> tuple[bool, bool]:
    """Update the records of an event's parties. Serving and self-play both go through this.

    `payee` is read and changed only if the event is a payment. Returns whether this is the first
    event of its block for the actor, and whether it is for the payee.
    """
    if event.kind == WalletEventKind.LOGGED.value:
        actor.ran_code |= actor.active_blocks > 0
        return False, False
    actor_entered = _enter_block(actor, event.block)
    _note_action(actor, event)
    if not is_payment(event):
        return actor_entered, False
    payee_entered = _enter_block(payee, event.block)
    note_activity(payee, event)
    digits = significant_digits(event.amount)
    note_payment_out(actor, event, digits)
    note_payment_in(payee, event, digits)
    link(actor, payee, event)
    return actor_entered, payee_entered


@compiled
def is_payment(event: Record) -> bool:
    """Return True if the event also changes its `target`."""
    return bool(
        event.kind == WalletEventKind.PAYMENT.value
        or event.kind == WalletEventKind.INTERNAL_PAYMENT.value
    )


@compiled
def _apply_to_table(event: Record, arena: Arena, touched: NDArray[np.int64], active: int) -> int:
    """Find or add the parties' records and apply the event to them.

    The first `active` places of `touched` hold the index slots of the wallets that were active in
    this block. Appends any that are new to it, and returns the new count.
    """
    storage, slots = arena.storage, arena.slots
    if event.kind == WalletEventKind.LOGGED.value:
        # A log marks a tracked address as a contract, but is no reason to start tracking it.
        own = other = slot_of(storage, slots, arena.salt, event.actor)
        if not slots[own]:
            return active
    else:
        own = other = seat(arena, event.actor)
    if is_payment(event):
        make_room_for(arena, own, event.target)
        other = seat(arena, event.target)
        make_room_for(arena, other, event.actor)
    actor_entered, payee_entered = apply_event(
        event, storage[row_at(slots, own)], storage[row_at(slots, other)]
    )
    if actor_entered:
        touched[active] = own
        active += 1
    if payee_entered:
        touched[active] = other
        active += 1
    return active


@compiled
def _enter_block(wallet: Record, block: int) -> bool:
    """Count the block as one in which the wallet was active. Return False if it already was."""
    if wallet.active_blocks > 0 and wallet.last_block == block:
        return False
    wallet.last_block = block
    wallet.active_blocks += 1
    return True


@compiled
def _note_action(actor: Record, event: Record) -> None:
    if event.kind == WalletEventKind.TOKEN_SENT.value:
        actor.tokens_sent += 1
    elif event.kind == WalletEventKind.TOKEN_OBTAINED.value:
        actor.tokens_obtained += 1
    elif event.kind == WalletEventKind.DEPLOYED.value:
        actor.ran_code = 1
    elif event.kind == WalletEventKind.INTERNAL_PAYMENT.value:
        note_activity(actor, event)
        actor.ran_code = 1
    else:
        note_activity(actor, event)
        note_signed(actor, event)
