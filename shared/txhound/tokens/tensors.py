"""Token records as the tensors of DLG-GNN's two levels, for serving and training alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.features import Roles, encode_values, log_share, share, token_values
from txhound.tokens.layout import MAX_EDGES, NO_GRAPH, NULL_HOLDER
from txhound.wallets.features import Column, seconds_between

FANOUT = 4
"""A node receives messages along this many of its heaviest edges, in either direction."""


@dataclass(frozen=True)
class GraphTensors:
    """The inputs of level 1. The nodes of all graphs lie in one table, and -1 means no node."""

    nodes: NDArray[np.float32]
    """[nodes, features]"""
    peers: NDArray[np.int64]
    """[nodes, FANOUT]: rows of `nodes`."""
    edges: NDArray[np.float32]
    """[nodes, FANOUT, features]"""
    members: NDArray[np.int64]
    """[graphs, MAX_HOLDERS]: rows of `nodes`, which are consecutive."""
    summaries: NDArray[np.float32]
    """[graphs, features]"""

    @classmethod
    def of(cls, tokens: Records, names: Sequence[str]) -> Self:
        roles = Roles(tokens)
        members = np.full(roles.is_occupied.shape, -1)
        members[roles.is_occupied] = np.arange(roles.is_occupied.sum())
        summaries = encode_values(token_values(roles, names), names)
        peers, edges = _messages(roles, members)
        return cls(
            nodes=_nodes(roles), peers=peers, edges=edges, members=members, summaries=summaries
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        return dict(vars(self))


def link_features(captured: TokenCaptures) -> NDArray[np.float32]:
    """Describe each capture's links as [captures, MAX_RELATED, features], zero for no link."""
    links, own, related = captured.captures["links"], captured.captures["graph"], captured.related
    holders = captured.graphs["holder_count"].astype(np.int64) - 1
    first_times, last_times = captured.graphs["first_time"], captured.graphs["last_time"]
    shared, own_holders = links["shared"].astype(np.int64), holders[own][:, None]
    head_start = seconds_between(first_times[related], first_times[own][:, None])
    columns = [
        share(shared, own_holders + holders[related] - shared),
        share(shared, own_holders),
        np.log1p(shared),
        links["same_creator"],
        np.sign(head_start) * np.log1p(np.abs(head_start)),
        np.log1p(np.maximum(seconds_between(last_times[related], last_times[own][:, None]), 0)),
    ]
    return np.asarray(_stack(columns) * (related != NO_GRAPH)[..., None])


def _nodes(roles: Roles) -> NDArray[np.float32]:
    graph, slot = np.nonzero(roles.is_occupied)
    holders, tokens, supply = roles.holders[roles.is_occupied], roles.tokens, roles.supply[graph]
    return _stack(
        [
            slot == NULL_HOLDER,
            roles.is_creator[roles.is_occupied],
            roles.is_pool[roles.is_occupied],
            holders["was_emptied"],
            holders["funder"] == tokens["creator"][graph],
            np.log1p(holders["transfers_in"]),
            np.log1p(holders["transfers_out"]),
            np.log1p(holders["senders"]),
            np.log1p(holders["recipients"]),
            share(holders["relays"], holders["transfers_in"]),
            share(holders["balance"], supply),
            log_share(share(holders["peak"], supply)),
            share(holders["balance"], holders["peak"]),
            np.log1p(seconds_between(tokens["first_time"][graph], holders["first_time"])),
            np.log1p(seconds_between(holders["last_time"], tokens["last_time"][graph])),
        ]
    )


def _messages(
    roles: Roles, members: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the `peers` and `edges` of GraphTensors. An edge's first feature is its direction."""
    tokens = roles.tokens
    exists = np.arange(MAX_EDGES) < tokens["edge_count"][:, None]
    graph, edges = np.nonzero(exists)[0], tokens["edges"][exists]
    source, target = members[graph, edges["source"]], members[graph, edges["target"]]
    forwards = _stack(
        [
            np.ones(len(edges)),
            log_share(share(edges["amount"], roles.supply[graph])),
            share(edges["amount"], roles.holders["received"][graph, edges["target"]]),
            np.log1p(edges["transfers"]),
            np.log1p(seconds_between(edges["last_time"], tokens["last_time"][graph])),
        ]
    )
    features = np.tile(forwards, (2, 1))
    features[len(edges) :, 0] = -1
    sender, receiver = np.r_[source, target], np.r_[target, source]
    order = np.lexsort((-np.tile(edges["amount"], 2), receiver))
    slot = np.arange(len(order)) - np.searchsorted(receiver[order], receiver[order])
    kept, slot = order[slot < FANOUT], slot[slot < FANOUT]
    peers = np.full((int(roles.is_occupied.sum()), FANOUT), -1)
    messages = np.zeros((*peers.shape, features.shape[1]), np.float32)
    peers[receiver[kept], slot] = sender[kept]
    messages[receiver[kept], slot] = features[kept]
    return peers, messages


def _stack(columns: Sequence[Column]) -> NDArray[np.float32]:
    return np.stack(columns, axis=-1, dtype=np.float32, casting="unsafe")
