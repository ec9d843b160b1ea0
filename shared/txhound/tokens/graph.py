"""Kernels that apply transfers to one token's running statistics and to its graph of holders.

The graph is bounded: when it is full, the lightest holder or edge makes room for a new one.
"""

import math

import numpy as np

from txhound.chain.clock import HOUR_SECONDS
from txhound.chain.columns import Record
from txhound.state.compiled import compiled
from txhound.state.table import Addresses, same_address
from txhound.tokens.layout import EDGE, HOLDER, MAX_EDGES, MAX_HOLDERS, NULL_HOLDER
from txhound.wallets.sketch import add_peer, fingerprint

_RECENT_WEIGHT = 0.4
_BLANK_HOLDER = np.zeros(1, HOLDER)
_BLANK_EDGE = np.zeros(1, EDGE)


@compiled
def enter_block(token: Record, transfer: Record) -> None:
    """Update the token's timing for a new block, given its first transfer in that block."""
    if token.blocks == 0:
        token.first_time = token.last_time = transfer.time
        token.holders[NULL_HOLDER].first_time = token.holders[NULL_HOLDER].last_time = transfer.time
        token.holder_count = NULL_HOLDER + 1
    elif transfer.time >= token.last_time:
        pause = transfer.time - token.last_time
        if token.blocks == 1:
            token.first_pause = pause
        token.last_pause, token.longest_pause = pause, max(token.longest_pause, pause)
        _add_sample(token.log_pauses, math.log1p(pause))
        token.last_time = transfer.time
    token.was_deployed |= transfer.was_deployed
    token.last_block = transfer.block


@compiled
def count_transfer(token: Record, transfer: Record) -> bool:
    """Add a transfer to the token's statistics, and return False if it moves nothing."""
    # Anyone can log a transfer that moves nothing, so its parties must not enter the graph.
    token.transfers += 1
    token.first_hour_transfers += token.last_time - token.first_time < HOUR_SECONDS
    if transfer.amount == 0:
        token.empty_transfers += 1
        return False
    if same_address(transfer.sender, transfer.recipient):
        token.self_transfers += 1
        return False
    log_amount = math.log(transfer.amount)
    recent = token.recent_log_amount if token.senders.count else log_amount
    token.recent_log_amount = recent + _RECENT_WEIGHT * (log_amount - recent)
    _add_sample(token.log_amounts, log_amount)
    token.volume += transfer.amount
    token.fees += same_address(transfer.recipient, token.address)
    token.senders.count += 1
    token.recipients.count += 1
    add_peer(token.senders, fingerprint(transfer.sender))
    add_peer(token.recipients, fingerprint(transfer.recipient))
    return True


@compiled
def add_transfer(token: Record, source: int, target: int, amount: float) -> None:
    """Record a transfer between the holders in two slots."""
    if source == NULL_HOLDER:
        token.mints += 1
        token.minted += amount
        token.minted_later += amount if token.creator != NULL_HOLDER else 0
    if target == NULL_HOLDER:
        token.burns += 1
        token.burned += amount
    sender, recipient = token.holders[source], token.holders[target]
    sender.sent += amount
    sender.transfers_out += 1
    recipient.received += amount
    recipient.transfers_in += 1
    edge = token.edges[_find_or_add_edge(token, source, target)]
    edge.amount += amount
    edge.transfers += 1
    edge.last_time = sender.last_time = recipient.last_time = token.last_time


@compiled
def add_dollars(token: Record, slot: int, gain: float) -> None:
    """Record the money that the holder in a slot gained, or paid, as it moved the token."""
    if slot != NULL_HOLDER:
        holder = token.holders[slot]
        holder.dollars += gain
        holder.peak_dollars = max(holder.peak_dollars, holder.dollars)


@compiled
def _add_sample(sums: Record, value: float) -> None:
    sums.values += value
    sums.squares += value * value


@compiled
def find_holder(token: Record, wallet: Addresses) -> int:
    """Return the wallet's slot, or -1 if it is not in the graph."""
    # The zero and burn addresses are those that are zero but for their last two bytes.
    if not (wallet[0] or wallet[1] or wallet[2] or wallet[3] or wallet[4] & 0xFFFF):
        return NULL_HOLDER
    for slot in range(NULL_HOLDER + 1, token.holder_count):
        if same_address(token.holders[slot].address, wallet):
            return slot
    return -1


@compiled
def lightest_holder(token: Record, spared: int) -> int:
    """Return the slot of the holder to drop, which is never the creator's or `spared`."""
    lightest, min_weight = NULL_HOLDER, np.inf
    for slot in range(NULL_HOLDER + 1, MAX_HOLDERS):
        holder = token.holders[slot]
        transfers = holder.transfers_in + holder.transfers_out
        weight = _weight(token, holder.received + holder.sent, transfers)
        if weight < min_weight and slot != spared and slot != token.creator:
            lightest, min_weight = slot, weight
    return lightest


@compiled
def remove_holder(token: Record, slot: int) -> None:
    """Blank a holder's slot, and remove its edges and every reference to it as a funder."""
    token.has_dropped = True
    token.holders[slot] = _BLANK_HOLDER[0]
    for other in range(MAX_HOLDERS):
        if token.holders[other].funder == slot:
            token.holders[other].funder = NULL_HOLDER
    for i in range(token.edge_count - 1, -1, -1):
        if token.edges[i].source == slot or token.edges[i].target == slot:
            token.edge_count -= 1
            token.edges[i] = token.edges[token.edge_count]
            token.edges[token.edge_count] = _BLANK_EDGE[0]


@compiled
def _find_or_add_edge(token: Record, source: int, target: int) -> int:
    """Adds the edge if it is missing."""
    for i in range(token.edge_count):
        if token.edges[i].source == source and token.edges[i].target == target:
            return i
    lightest, min_weight = np.int64(token.edge_count), np.inf
    if lightest < MAX_EDGES:
        token.edge_count += 1
    else:
        for i in range(MAX_EDGES):
            weight = _weight(token, token.edges[i].amount, token.edges[i].transfers)
            if weight < min_weight:
                lightest, min_weight = np.int64(i), weight
    token.edges[lightest] = _BLANK_EDGE[0]
    token.edges[lightest].source, token.edges[lightest].target = source, target
    token.holders[source].recipients += 1
    token.holders[target].senders += 1
    return int(lightest)


@compiled
def _weight(token: Record, amount: float, transfers: int) -> float:
    """Weigh a holder or edge by its share of the volume plus its share of the transfers."""
    # So whales and pools both stay. The sum is multiplied by both totals, to avoid dividing.
    return float(amount * token.senders.count + transfers * token.volume)
