"""Kernels that fold one event into one wallet's running statistics."""

import math

import numpy as np

from txhound.chain.columns import Record
from txhound.state.compiled import compiled
from txhound.wallets.events import WalletEventKind
from txhound.wallets.sketch import add_peer, fingerprint, remembers

HOUR_SECONDS = 3600
DAY_SECONDS = 86400
SWEEP_SHARE = 0.9
ROUND_DIGITS = 2
MAX_DIGITS = 9
# What floating point may leave of a balance that was spent exactly.
_ROUNDING_COINS = 1e-9
_MAX_EXPONENT = 30
_POWERS_OF_TEN = np.array([10.0**n for n in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)])


@compiled
def note_activity(wallet: Record, event: Record) -> None:
    """Call once per event that the wallet takes part in, before any other kernel here."""
    if wallet.activity == 0:
        wallet.first_time = event.time
        wallet.sessions = 1
    else:
        interval = _seconds_between(wallet.last_time, event.time)
        _add_sample(wallet.log_interval, log1p(interval), wallet.activity)
        wallet.longest_interval = max(wallet.longest_interval, interval)
        wallet.last_interval = interval
        wallet.sessions += interval > DAY_SECONDS
        wallet.coin_seconds += wallet.balance * interval
    wallet.last_time = max(wallet.last_time, event.time)
    wallet.activity += 1


@compiled
def note_signed(wallet: Record, event: Record) -> None:
    if wallet.signed == 0:
        wallet.first_signed_time = wallet.last_time
    wallet.last_signed_time = wallet.last_time
    wallet.signed += 1
    wallet.gas_total += event.gas_used
    wallet.gas_reports += event.gas_used > 0
    wallet.failures += event.kind == WalletEventKind.FAILURE.value
    wallet.dust_sent += event.kind == WalletEventKind.DUST.value
    wallet.empty_sent += event.kind == WalletEventKind.EMPTY.value


@compiled
def note_payment_in(wallet: Record, event: Record, digits: int) -> None:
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
def note_payment_out(wallet: Record, event: Record, digits: int) -> None:
    if wallet.balance > _ROUNDING_COINS:
        covered = min(event.amount, wallet.balance)
        delay = _seconds_between(wallet.incoming.last_time, wallet.last_time)
        wallet.forwarded += covered
        if delay <= HOUR_SECONDS:
            wallet.forwarded_quickly += covered
        wallet.sweeps += event.amount >= SWEEP_SHARE * wallet.balance
        wallet.balance -= covered
        if wallet.run_in > 0:
            wallet.turns += 1
            _add_sample(wallet.log_turn_delay, log1p(delay), wallet.turns)
    wallet.run_in = 0
    peer = fingerprint(event.target)
    _add_payment(wallet, wallet.outgoing, wallet.incoming, event.amount, digits, peer)


@compiled
def log1p(value: float) -> float:
    """Several times faster than `math.log1p`, and as exact as single precision can hold."""
    return math.log(1.0 + value)


@compiled
def significant_digits(amount: float) -> int:
    """Of an amount as a person would type it: 2 for 1.5 and for 2500."""
    exponent = min(max(math.floor(math.log10(amount)), -_MAX_EXPONENT), _MAX_EXPONENT)
    scaled = amount / _POWERS_OF_TEN[exponent + _MAX_EXPONENT]
    for digits in range(1, MAX_DIGITS):
        if abs(scaled - np.rint(scaled)) < 1e-13 * scaled:
            return digits
        scaled *= 10
    return MAX_DIGITS


@compiled
def _add_payment(
    wallet: Record, flow: Record, opposite: Record, amount: float, digits: int, peer: int
) -> None:
    if flow.count == 0:
        flow.first_time = wallet.last_time
        flow.first_amount = amount
        flow.smallest = amount
    else:
        interval = _seconds_between(flow.last_time, wallet.last_time)
        _add_sample(flow.log_interval, log1p(interval), flow.count)
        flow.repeated_amounts += abs(amount - flow.last_amount) <= 0.01 * amount
    flow.count += 1
    flow.total += amount
    flow.last_time = wallet.last_time
    flow.last_amount = amount
    flow.largest = max(flow.largest, amount)
    flow.smallest = min(flow.smallest, amount)
    _add_sample(flow.log_amount, math.log(amount), flow.count)
    flow.digits += digits
    flow.round_amounts += digits <= ROUND_DIGITS
    if add_peer(flow, peer) and remembers(opposite, peer):
        wallet.two_way_peers += 1


@compiled
def _add_sample(moments: Record, sample: float, samples: int) -> None:
    """Welford's update. `samples` counts this one."""
    before = sample - moments.mean
    moments.mean += before / samples
    moments.squares += before * before * (1 - 1 / samples)


@compiled
def _seconds_between(earlier: int, later: int) -> float:
    return max(float(later) - float(earlier), 0.0)
