"""Kernels for a wallet's bounded list of its largest counterparties.

Each entry holds the counterparty's profile and the weighted mean profile of *its* neighbours, as
they were at the latest payment between the two. That is all a two-layer GCN needs, because its
first aggregation is linear; and a wallet's graph changes only when the wallet itself is active.
"""

import math

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Record
from txhound.state.compiled import compiled
from txhound.state.table import copy_words, same_address
from txhound.wallets.layout import COIN_RESOLUTION, FANOUT, PROFILE

_MEAN_SENT = PROFILE.index("mean_sent")
_MEAN_GAS = PROFILE.index("mean_gas")
_MEAN_SEND_INTERVAL = PROFILE.index("mean_send_interval")
_TRANSACTIONS_SENT = PROFILE.index("transactions_sent")
_PAYMENTS_IN = PROFILE.index("payments_in")
_MEAN_IN = PROFILE.index("mean_in")
_DISTINCT_SENDERS = PROFILE.index("distinct_senders")
_DISTINCT_RECIPIENTS = PROFILE.index("distinct_recipients")


@compiled
def link_neighbours(payer: Record, payee: Record, event: Record) -> None:
    """Record a payment in both parties' neighbour lists. Call after both have counted it."""
    payer_slot = _update_neighbour(payer, payee, event, -event.amount)
    payee_slot = _update_neighbour(payee, payer, event, event.amount)
    if payer_slot >= 0:
        _write_profile(payee, payer.neighbours[payer_slot].profile)
    if payee_slot >= 0:
        _write_profile(payer, payee.neighbours[payee_slot].profile)
    if payer_slot >= 0:
        _write_second_hop(payee, payer.neighbours[payer_slot])
    if payee_slot >= 0:
        _write_second_hop(payer, payee.neighbours[payee_slot])


@compiled
def _update_neighbour(wallet: Record, peer: Record, event: Record, gain: float) -> int:
    """Add the payment to the peer's entry, and return its slot, or -1 if too small to list."""
    slot = place_of(wallet, peer.address)
    if slot < 0:
        slot = _claim_slot(wallet, event.amount)
        if slot < 0:
            return -1
        added = wallet.neighbours[slot]
        copy_words(peer.address, added.address)
        added.paid_in = added.paid_out = added.evidence_amount = 0.0
    entry = wallet.neighbours[slot]
    entry.paid_in += max(gain, 0.0)
    entry.paid_out += max(-gain, 0.0)
    if np.float32(event.amount) > abs(entry.evidence_amount):
        entry.evidence_amount = gain
        entry.evidence_block = event.block
        entry.evidence_time = event.time
        copy_words(event.hash, entry.evidence_hash)
        copy_words(event.wei, entry.evidence_wei)
        copy_words(event.asset, entry.evidence_asset)
    return slot


@compiled
def place_of(wallet: Record, address: NDArray[np.uint32]) -> int:
    """Return the address's slot among the wallet's neighbours, or -1 if it is not listed."""
    for slot in range(wallet.neighbour_count):
        if same_address(wallet.neighbours[slot].address, address):
            return slot
    return -1


@compiled
def _claim_slot(wallet: Record, amount: float) -> int:
    """Return a free slot, or else the smallest neighbour's if `amount` is larger, or else -1."""
    if wallet.neighbour_count < FANOUT:
        wallet.neighbour_count += 1
        return int(wallet.neighbour_count) - 1
    lightest, min_volume = -1, float(np.float32(amount))
    for slot in range(FANOUT):
        volume = _volume(wallet.neighbours[slot])
        if volume < min_volume:
            lightest, min_volume = slot, volume
    return lightest


@compiled
def _write_profile(wallet: Record, profile: NDArray[np.float32]) -> None:
    """Write the wallet's PROFILE features, as `features.py` defines them, on their log scale."""
    sending_seconds = float(wallet.last_signed_time - wallet.first_signed_time)
    mean_sent = _mean(wallet.outgoing.total, wallet.outgoing.count)
    mean_in = _mean(wallet.incoming.total, wallet.incoming.count)
    profile[_MEAN_SENT] = log1p(mean_sent / COIN_RESOLUTION)
    profile[_MEAN_GAS] = log1p(_mean(wallet.gas_total, wallet.gas_reports))
    profile[_MEAN_SEND_INTERVAL] = log1p(_mean(sending_seconds, wallet.signed - 1.0))
    profile[_TRANSACTIONS_SENT] = log1p(wallet.signed)
    profile[_PAYMENTS_IN] = log1p(wallet.incoming.count)
    profile[_MEAN_IN] = log1p(mean_in / COIN_RESOLUTION)
    profile[_DISTINCT_SENDERS] = log1p(wallet.incoming.peers)
    profile[_DISTINCT_RECIPIENTS] = log1p(wallet.outgoing.peers)


@compiled
def _write_second_hop(peer: Record, entry: Record) -> None:
    """Write the mean profile of the peer's own neighbours, weighted by volume, into its entry."""
    listed_volume = 0.0
    for slot in range(peer.neighbour_count):
        listed_volume += _volume(peer.neighbours[slot])
    entry.second_hop_weight = listed_volume / (peer.incoming.total + peer.outgoing.total)
    second_hop = entry.second_hop
    for i in range(len(PROFILE)):
        second_hop[i] = 0
    for slot in range(peer.neighbour_count):
        further = peer.neighbours[slot]
        share = _volume(further) / listed_volume
        for i in range(len(PROFILE)):
            second_hop[i] += share * further.profile[i]


@compiled
def _volume(entry: Record) -> float:
    """Return what was paid both ways, in single precision whether or not this is compiled."""
    return float(np.float32(entry.paid_in + entry.paid_out))


@compiled
def _mean(total: float, count: float) -> float:
    return total / count if count > 0 else 0.0


@compiled
def log1p(value: float) -> float:
    """Return log(1 + value), several times faster than `math.log1p` and to single precision."""
    return math.log(1.0 + value)
