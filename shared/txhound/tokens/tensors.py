"""Token records as the tensors of DLG-GNN's two levels, for serving and training alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.tokens.captures import TokenCaptures
from txhound.tokens.definition import log_share, seconds, share
from txhound.tokens.features import encoded, token_values
from txhound.tokens.layout import MAX_EDGES, NO_GRAPH, VOID
from txhound.tokens.roles import Roles
from txhound.wallets.definition import Column

FANOUT = 4
"""A node hears along its heaviest edges, in either direction."""


@dataclass(frozen=True)
class GraphTensors:
    """The inputs of level 1. The nodes of all graphs lie in one table, and -1 is an empty place."""

    nodes: NDArray[np.float32]
    """[nodes, features]"""
    peers: NDArray[np.int64]
    """[nodes, FANOUT]: rows of `nodes`."""
    edges: NDArray[np.float32]
    """[nodes, FANOUT, features]"""
    members: NDArray[np.int64]
    """[graphs, PLACES]: rows of `nodes`, which are consecutive."""
    summaries: NDArray[np.float32]
    """[graphs, features]"""

    @classmethod
    def of(cls, tokens: Records, names: Sequence[str]) -> Self:
        roles = Roles(tokens)
        members = np.full(roles.is_seated.shape, -1)
        members[roles.is_seated] = np.arange(roles.is_seated.sum())
        summaries = encoded(token_values(roles, names), names)
        return cls(_nodes(roles), *_messages(roles, members), members, summaries)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return dict(vars(self))


def link_features(captured: TokenCaptures) -> NDArray[np.float32]:
    """[captures, places, features], zero in an empty place."""
    links, own, related = captured.captures["links"], captured.captures["graph"], captured.related
    holders = captured.graphs["holder_count"].astype(np.int64) - 1
    born, moved = captured.graphs["first_time"], captured.graphs["last_time"]
    shared, ours = links["shared"].astype(np.int64), holders[own][:, None]
    head_start = seconds(born[related], born[own][:, None])
    columns = [
        share(shared, ours + holders[related] - shared),
        share(shared, ours),
        np.log1p(shared),
        links["same_creator"],
        np.sign(head_start) * np.log1p(np.abs(head_start)),
        np.log1p(np.maximum(seconds(moved[related], moved[own][:, None]), 0)),
    ]
    return np.asarray(_table(columns) * (related != NO_GRAPH)[..., None])


def _nodes(roles: Roles) -> NDArray[np.float32]:
    graph, place = np.nonzero(roles.is_seated)
    holders, tokens, supply = roles.holders[roles.is_seated], roles.tokens, roles.supply[graph]
    return _table(
        [
            place == VOID,
            roles.is_creator[roles.is_seated],
            roles.is_pool[roles.is_seated],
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
            np.log1p(seconds(tokens["first_time"][graph], holders["first_time"])),
            np.log1p(seconds(holders["last_time"], tokens["last_time"][graph])),
        ]
    )


def _messages(
    roles: Roles, members: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    tokens = roles.tokens
    exists = np.arange(MAX_EDGES) < tokens["edge_count"][:, None]
    graph, edges = np.nonzero(exists)[0], tokens["edges"][exists]
    source, target = members[graph, edges["source"]], members[graph, edges["target"]]
    forwards = _table(
        [
            np.ones(len(edges)),
            log_share(share(edges["amount"], roles.supply[graph])),
            share(edges["amount"], roles.holders["received"][graph, edges["target"]]),
            np.log1p(edges["transfers"]),
            np.log1p(seconds(edges["last_time"], tokens["last_time"][graph])),
        ]
    )
    features = np.tile(forwards, (2, 1))
    features[len(edges) :, 0] = -1
    sender, hearer = np.r_[source, target], np.r_[target, source]
    order = np.lexsort((-np.tile(edges["amount"], 2), hearer))
    place = np.arange(len(order)) - np.searchsorted(hearer[order], hearer[order])
    heard, place = order[place < FANOUT], place[place < FANOUT]
    peers = np.full((int(roles.is_seated.sum()), FANOUT), -1)
    messages = np.zeros((*peers.shape, features.shape[1]), np.float32)
    peers[hearer[heard], place], messages[hearer[heard], place] = sender[heard], features[heard]
    return peers, messages


def _table(columns: Sequence[Column]) -> NDArray[np.float32]:
    return np.stack(columns, axis=-1, dtype=np.float32, casting="unsafe")
