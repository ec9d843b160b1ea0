"""Kernels that apply events to wallets' running statistics, and decide when to score a wallet.

A wallet is scored when it reaches a *milestone*: it has some history, and its activity or turnover
has grown enough since it was last scored. Training sees wallets at exactly these moments.
"""

import math

import numpy as np
from numpy.typing import NDArray

from txhound.chain.clock import DAY_SECONDS, HOUR_SECONDS
from txhound.chain.columns import Record, Records
from txhound.state.compiled import compiled
from txhound.state.table import row_at, slot_of
from txhound.wallets.events import WalletEventKind
from txhound.wallets.neighbours import link_neighbours, log1p
from txhound.wallets.sketch import add_peer, fingerprint, has_peer
from txhound.wallets.table import Arena, copy_record, find_or_add_slot, grow_for_neighbour

MIN_PAYMENTS = 3
MIN_BLOCKS = 2
_ACTIVITY_GROWTH = 1.15
_TURNOVER_GROWTH = 1.3

_SWEEP_SHARE = 0.9
_ROUND_DIGITS = 2
_MAX_DIGITS = 9
# What floating point may leave of a balance that was spent exactly.
_ROUNDING_COINS = 1e-9
_MAX_EXPONENT = 30
_POWERS_OF_TEN = np.array([10.0**n for n in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)])


@compiled
def apply_blocks(
    events: Records,
    arena: Arena,
    touched: NDArray[np.int64],
    captures: NDArray[np.int64],
) -> int:
    """Apply whole blocks, and return how many wallets were captured.

    At the end of each block, copies the wallets that reached a milestone into `captures`. That
    array, the scratch array `touched` and the arena each need room for two more per event.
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
                copy_record(arena, row, captures[captured])
                captured += 1
    return captured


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
    _record_action(actor, event)
    if not is_payment(event):
        return actor_entered, False
    payee_entered = _enter_block(payee, event.block)
    _record_activity(payee, event)
    digits = significant_digits(event.amount * (event.units_per_coin or 1.0))
    _record_payment_out(actor, event, digits)
    _record_payment_in(payee, event, digits)
    link_neighbours(actor, payee, event)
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

    The first `active` items of `touched` hold the index slots of the wallets that were active in
    this block. Appends any that are new to it, and returns the new count.
    """
    storage, slots = arena.storage, arena.slots
    if event.kind == WalletEventKind.LOGGED.value:
        # A log marks a tracked address as a contract, but is no reason to start tracking it.
        actor_slot = payee_slot = slot_of(storage, slots, arena.salt, event.actor)
        if not slots[actor_slot]:
            return active
    else:
        actor_slot = payee_slot = find_or_add_slot(arena, event.actor)
    if is_payment(event):
        grow_for_neighbour(arena, actor_slot, event.target)
        payee_slot = find_or_add_slot(arena, event.target)
        grow_for_neighbour(arena, payee_slot, event.actor)
    actor_entered, payee_entered = apply_event(
        event, storage[row_at(slots, actor_slot)], storage[row_at(slots, payee_slot)]
    )
    if actor_entered:
        touched[active] = actor_slot
        active += 1
    if payee_entered:
        touched[active] = payee_slot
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
def _record_action(actor: Record, event: Record) -> None:
    if event.kind == WalletEventKind.TOKEN_SENT.value:
        actor.tokens_sent += 1
    elif event.kind == WalletEventKind.TOKEN_OBTAINED.value:
        actor.tokens_obtained += 1
    elif event.kind == WalletEventKind.DEPLOYED.value:
        actor.ran_code = 1
    elif event.kind == WalletEventKind.DELEGATED.value:
        actor.has_delegated = 1
    elif event.kind == WalletEventKind.INTERNAL_PAYMENT.value:
        _record_activity(actor, event)
        actor.ran_code = 1
    else:
        _record_activity(actor, event)
        _record_signed(actor, event)


@compiled
def _record_activity(wallet: Record, event: Record) -> None:
    """Update the wallet's timing. Call once for each event, before its other statistics."""
    if wallet.activity == 0:
        wallet.first_time = event.time
        wallet.sessions = 1
    else:
        interval = _seconds_between(wallet.last_time, event.time)
        _add_sample(wallet.log_interval, log1p(interval), wallet.activity)
        wallet.longest_interval = max(wallet.longest_interval, int(interval))
        wallet.last_interval = int(interval)
        wallet.sessions += interval > DAY_SECONDS
        wallet.coin_seconds += wallet.balance * interval
    wallet.last_time = max(wallet.last_time, event.time)
    wallet.coin_dollars = event.coin_dollars
    wallet.activity += 1


@compiled
def _record_signed(wallet: Record, event: Record) -> None:
    if wallet.signed == 0:
        wallet.first_signed_time = wallet.last_time
    wallet.last_signed_time = wallet.last_time
    wallet.unseen_signed = max(wallet.unseen_signed, np.int64(event.nonce) - wallet.signed)
    wallet.signed += 1
    wallet.gas_total += event.gas_used
    wallet.gas_reports += event.gas_used > 0
    wallet.failures += event.kind == WalletEventKind.FAILURE.value
    wallet.dust_sent += event.kind == WalletEventKind.DUST.value
    wallet.empty_sent += event.kind == WalletEventKind.EMPTY.value


@compiled
def _record_payment_in(wallet: Record, event: Record, digits: int) -> None:
    pause = _seconds_between(wallet.incoming.last_time, wallet.last_time)
    wallet.hour_load = wallet.hour_load * math.exp(-pause / HOUR_SECONDS) + 1
    wallet.hour_peak = max(wallet.hour_peak, wallet.hour_load)
    wallet.day_load = wallet.day_load * math.exp(-pause / DAY_SECONDS) + 1
    wallet.day_peak = max(wallet.day_peak, wallet.day_load)
    wallet.balance += event.amount
    wallet.peak_balance = max(wallet.peak_balance, wallet.balance)
    wallet.run_in += 1
    wallet.longest_run_in = max(wallet.longest_run_in, wallet.run_in)
    wallet.calls_in += event.is_call
    peer = fingerprint(event.actor)
    _add_payment(wallet, wallet.incoming, wallet.outgoing, event.amount, digits, peer)


@compiled
def _record_payment_out(wallet: Record, event: Record, digits: int) -> None:
    if wallet.balance > _ROUNDING_COINS:
        covered = min(event.amount, wallet.balance)
        delay = _seconds_between(wallet.incoming.last_time, wallet.last_time)
        wallet.forwarded += covered
        if delay <= HOUR_SECONDS:
            wallet.forwarded_quickly += covered
        wallet.sweeps += event.amount >= _SWEEP_SHARE * wallet.balance
        wallet.balance -= covered
        if wallet.run_in > 0:
            wallet.turns += 1
            _add_sample(wallet.log_turn_delay, log1p(delay), wallet.turns)
    wallet.run_in = 0
    peer = fingerprint(event.target)
    _add_payment(wallet, wallet.outgoing, wallet.incoming, event.amount, digits, peer)


@compiled
def significant_digits(amount: float) -> int:
    """Count the significant digits of an amount as a person would type it: 2 for 1.5 and 2500."""
    exponent = min(max(math.floor(math.log10(amount)), -_MAX_EXPONENT), _MAX_EXPONENT)
    scaled = amount / _POWERS_OF_TEN[exponent + _MAX_EXPONENT]
    for digits in range(1, _MAX_DIGITS):
        if abs(scaled - np.rint(scaled)) < 1e-13 * scaled:
            return digits
        scaled *= 10
    return _MAX_DIGITS


@compiled
def _add_payment(
    wallet: Record, stats: Record, opposite: Record, amount: float, digits: int, peer: int
) -> None:
    if stats.count == 0:
        stats.first_time = wallet.last_time
        stats.first_amount = amount
        stats.smallest = amount
    else:
        interval = _seconds_between(stats.last_time, wallet.last_time)
        _add_sample(stats.log_interval, log1p(interval), stats.count)
        stats.repeated_amounts += abs(amount - stats.last_amount) <= 0.01 * amount
    stats.count += 1
    stats.total += amount
    stats.last_time = wallet.last_time
    stats.last_amount = amount
    stats.largest = max(stats.largest, amount)
    stats.smallest = min(stats.smallest, amount)
    _add_sample(stats.log_amount, math.log(amount), stats.count)
    stats.digits += digits
    stats.round_amounts += digits <= _ROUND_DIGITS
    if add_peer(stats, peer) and has_peer(opposite, peer):
        wallet.two_way_peers += 1


@compiled
def _add_sample(moments: Record, sample: float, samples: int) -> None:
    """Add a sample to a running mean and variance (Welford). `samples` includes this one."""
    before = sample - moments.mean
    moments.mean += before / samples
    moments.squares += before * before * (1 - 1 / samples)


@compiled
def _seconds_between(earlier: int, later: int) -> float:
    return max(float(later) - float(earlier), 0.0)


@compiled
def has_history(wallet: Record) -> bool:
    """Return whether the wallet has done enough to be scored."""
    # With less, a thief, its victim and an exchange seen in passing all look the same.
    payments = wallet.incoming.count + wallet.outgoing.count
    return bool(payments >= MIN_PAYMENTS and wallet.active_blocks >= MIN_BLOCKS)


@compiled
def is_contract(wallet: Record) -> bool:
    """Return whether it has never signed, and has run code or is mostly paid with call data."""
    is_mostly_called = wallet.calls_in * 2 > wallet.incoming.count
    has_key = wallet.signed > 0 or wallet.has_delegated > 0
    return bool(not has_key and (wallet.ran_code > 0 or is_mostly_called))


@compiled
def reach_milestone(wallet: Record) -> bool:
    """Return whether the wallet is due a score, and if so record that it was."""
    if is_contract(wallet) or not has_history(wallet):
        return False
    turnover = wallet.incoming.total + wallet.outgoing.total
    if (
        wallet.activity < wallet.scored_activity * _ACTIVITY_GROWTH
        and turnover < wallet.scored_turnover * _TURNOVER_GROWTH
    ):
        return False
    wallet.scored_activity = wallet.activity
    wallet.scored_turnover = turnover
    return True
