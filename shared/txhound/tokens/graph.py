"""Kernels that keep a token's graph within its bounds: the lightest holder or edge makes room."""

import numpy as np

from txhound.chain.columns import Record
from txhound.state.compiled import compiled
from txhound.state.table import Addresses, same_address
from txhound.tokens.layout import EDGE, HOLDER, MAX_EDGES, PLACES, VOID

_NO_HOLDER = np.zeros(1, HOLDER)
_NO_EDGE = np.zeros(1, EDGE)


@compiled
def place_of(token: Record, wallet: Addresses) -> int:
    """-1 if it has none."""
    if not (wallet[0] or wallet[1] or wallet[2] or wallet[3] or wallet[4] & 0xFFFF):
        return VOID
    for place in range(VOID + 1, token.holder_count):
        if same_address(token.holders[place].address, wallet):
            return place
    return -1


@compiled
def lightest_holder(token: Record, spared: int) -> int:
    """The creator always keeps its place."""
    lightest, least = VOID, np.inf
    for place in range(VOID + 1, PLACES):
        holder = token.holders[place]
        transfers = holder.transfers_in + holder.transfers_out
        weight = _weight(token, holder.received + holder.sent, transfers)
        if weight < least and place != spared and place != token.creator:
            lightest, least = place, weight
    return lightest


@compiled
def vacate(token: Record, place: int) -> None:
    token.has_dropped = True
    token.holders[place] = _NO_HOLDER[0]
    for other in range(PLACES):
        if token.holders[other].funder == place:
            token.holders[other].funder = VOID
    for at in range(token.edge_count - 1, -1, -1):
        if token.edges[at].source == place or token.edges[at].target == place:
            token.edge_count -= 1
            token.edges[at] = token.edges[token.edge_count]
            token.edges[token.edge_count] = _NO_EDGE[0]


@compiled
def edge_between(token: Record, source: int, target: int) -> int:
    """Adds the edge if it is missing."""
    for at in range(token.edge_count):
        if token.edges[at].source == source and token.edges[at].target == target:
            return at
    chosen, least = np.int64(token.edge_count), np.inf
    if chosen < MAX_EDGES:
        token.edge_count += 1
    else:
        for at in range(MAX_EDGES):
            weight = _weight(token, token.edges[at].amount, token.edges[at].transfers)
            if weight < least:
                chosen, least = np.int64(at), weight
    token.edges[chosen] = _NO_EDGE[0]
    token.edges[chosen].source, token.edges[chosen].target = source, target
    token.holders[source].recipients += 1
    token.holders[target].senders += 1
    return int(chosen)


@compiled
def _weight(token: Record, amount: float, transfers: int) -> float:
    """Its share of the volume plus its share of the transfers: whales and pools both stay."""
    return float(amount * token.senders.count + transfers * token.volume)
