"""Kernels for a wallet's bounded list of its largest counterparties.

Each entry holds the counterparty's profile and the weighted mean profile of *its* neighbours, as
they were at the latest payment between the two. That is all a two-layer GCN needs, because its
first aggregation is linear; and a wallet's graph changes only when the wallet itself is active.
"""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Record
from txhound.state.compiled import compiled
from txhound.state.table import copy_words as copy_words
from txhound.wallets.behaviour import log1p
from txhound.wallets.layout import FANOUT, PROFILE

COIN_RESOLUTION = 1e-3
"""Amounts are divided by this before their logarithm is taken."""

_MEAN_SENT = PROFILE.index("mean_sent")
_MEAN_GAS = PROFILE.index("mean_gas")
_MEAN_SEND_INTERVAL = PROFILE.index("mean_send_interval")
_TRANSACTIONS_SENT = PROFILE.index("transactions_sent")
_PAYMENTS_IN = PROFILE.index("payments_in")
_MEAN_IN = PROFILE.index("mean_in")
_DISTINCT_SENDERS = PROFILE.index("distinct_senders")
_DISTINCT_RECIPIENTS = PROFILE.index("distinct_recipients")


@compiled
def link(payer: Record, payee: Record, event: Record) -> None:
    """Enters each in the other's list. Call after both have counted the payment."""
    payer_place = _enter(payer, payee, event, -event.amount)
    payee_place = _enter(payee, payer, event, event.amount)
    if payer_place >= 0:
        _write_profile(payee, payer.neighbours[payer_place].profile)
    if payee_place >= 0:
        _write_profile(payer, payee.neighbours[payee_place].profile)
    if payer_place >= 0:
        _write_second_hop(payee, payer.neighbours[payer_place])
    if payee_place >= 0:
        _write_second_hop(payer, payee.neighbours[payee_place])


@compiled
def _enter(wallet: Record, peer: Record, event: Record, gain: float) -> int:
    """The peer's place in the list, or -1 when the list is full of larger counterparties."""
    place = place_of(wallet, peer.address)
    if place < 0:
        place = _make_room(wallet, event.amount)
        if place < 0:
            return -1
        fresh = wallet.neighbours[place]
        copy_words(peer.address, fresh.address)
        fresh.paid_in = fresh.paid_out = fresh.evidence_amount = 0.0
    entry = wallet.neighbours[place]
    entry.paid_in += max(gain, 0.0)
    entry.paid_out += max(-gain, 0.0)
    if np.float32(event.amount) > abs(entry.evidence_amount):
        entry.evidence_amount = gain
        entry.evidence_block = event.block
        entry.evidence_time = event.time
        copy_words(event.hash, entry.evidence_hash)
        copy_words(event.wei, entry.evidence_wei)
    return place


@compiled
def place_of(wallet: Record, address: NDArray[np.uint32]) -> int:
    for place in range(wallet.neighbour_count):
        listed = wallet.neighbours[place].address
        difference = 0
        for i in range(len(address)):
            difference |= listed[i] ^ address[i]
        if difference == 0:
            return place
    return -1


@compiled
def _make_room(wallet: Record, amount: float) -> int:
    if wallet.neighbour_count < FANOUT:
        wallet.neighbour_count += 1
        return int(wallet.neighbour_count) - 1
    lightest, least = -1, np.float32(amount)
    for place in range(FANOUT):
        volume = wallet.neighbours[place].paid_in + wallet.neighbours[place].paid_out
        if volume < least:
            lightest, least = place, volume
    return lightest


@compiled
def _write_profile(wallet: Record, profile: NDArray[np.float32]) -> None:
    """These equal the catalogue's features of the same names, on its logarithmic scale."""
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
    listed_volume = 0.0
    for place in range(peer.neighbour_count):
        listed_volume += peer.neighbours[place].paid_in + peer.neighbours[place].paid_out
    entry.second_hop_weight = listed_volume / (peer.incoming.total + peer.outgoing.total)
    second_hop = entry.second_hop
    for i in range(len(PROFILE)):
        second_hop[i] = 0
    for place in range(peer.neighbour_count):
        further = peer.neighbours[place]
        share = (further.paid_in + further.paid_out) / listed_volume
        for i in range(len(PROFILE)):
            second_hop[i] += share * further.profile[i]


@compiled
def _mean(total: float, count: float) -> float:
    return total / count if count > 0 else 0.0
