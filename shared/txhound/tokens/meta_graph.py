"""The table of tokens, and the meta-graph that links tokens with holders in common.

A *holding* is one wallet's slot in one token's record, numbered `row * MAX_HOLDERS + slot`. Each
wallet's holdings form a doubly linked list. The lists follow from the token records alone, so they
need no checkpoint or undo journal of their own.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import ADDRESS, Record, Records
from txhound.state.compiled import allocating, compiled
from txhound.state.table import Addresses, Index, RecordTable, find_or_add, remove_record
from txhound.tokens.layout import MAX_HOLDERS, MAX_RELATED, NO_GRAPH, NULL_HOLDER, TOKEN

MAX_HOLDINGS = 16
"""A wallet in more graphs is a hub, such as a router or a bot, and links nothing."""

_LIST_NODE = np.dtype([("next", "i4"), ("previous", "i4")])
_HEAD = np.dtype([("address", ADDRESS), ("first", "i4"), ("has_any", "?")], align=True)
_BLANK_HEAD = np.zeros(1, _HEAD)
_NONE = -1
_SAME_CREATOR_STRENGTH = 1000


class MetaGraph(NamedTuple):
    """Each wallet's list of holdings, as kernels take it."""

    heads: Records
    """With the next two fields, a table of each wallet's first holding."""
    index_of_heads: Index
    salt: Addresses
    nodes: Records
    """The next and the previous holding of each holding."""


class TokenTable(RecordTable):
    """A table of TOKEN records that keeps their meta-graph up to date."""

    def __init__(self, expected: int) -> None:
        super().__init__(expected, TOKEN)
        self._heads = RecordTable(0, _HEAD)
        self._nodes = np.zeros(expected * MAX_HOLDERS, _LIST_NODE)

    @property
    def meta_graph(self) -> MetaGraph:
        return MetaGraph(self._heads.storage, self._heads.index, self._heads.salt, self._nodes)

    def reserve(self, count: int) -> None:
        """Make room for `count` tokens to be added, or to have all their holders replaced."""
        super().reserve(count)
        self._heads.reserve(count * MAX_HOLDERS)
        if missing := len(self.storage) * MAX_HOLDERS - len(self._nodes):
            self._nodes = np.concatenate([self._nodes, np.zeros(missing, _LIST_NODE)])

    def put(self, records: Records) -> None:
        self._update_holdings(self._tracked_rows(records["address"]), add=False)
        super().put(records)
        self._update_holdings(self._tracked_rows(records["address"]), add=True)

    def remove(self, addresses: Addresses) -> None:
        # The last rows move into the gaps, so their holdings change too.
        gaps = self._tracked_rows(addresses)
        remaining = len(self) - len(gaps)
        self._update_holdings(np.union1d(gaps, np.arange(remaining, len(self))), add=False)
        super().remove(addresses)
        self._update_holdings(gaps[gaps < remaining], add=True)

    def _tracked_rows(self, addresses: Addresses) -> NDArray[np.int64]:
        rows = self.rows_of(addresses)
        return np.unique(rows[rows >= 0])

    def _update_holdings(self, rows: NDArray[np.int64], *, add: bool) -> None:
        _update_holdings(self.storage, self.meta_graph, rows, add)


@compiled
def add_holding(meta_graph: MetaGraph, wallet: Addresses, holding: int) -> None:
    """Put a holding at the front of the wallet's list."""
    heads, index, salt, nodes = meta_graph
    head: Record = heads[find_or_add(heads, index, salt, wallet)]
    nodes[holding]["next"] = head.first if head.has_any else _NONE
    nodes[holding]["previous"] = _NONE
    if head.has_any:
        nodes[head.first]["previous"] = holding
    head.first, head.has_any = holding, True


@compiled
def remove_holding(meta_graph: MetaGraph, wallet: Addresses, holding: int) -> None:
    """Take a holding out of the wallet's list, and forget the wallet if it was the last."""
    heads, index, salt, nodes = meta_graph
    after, before = nodes[holding]["next"], nodes[holding]["previous"]
    if after != _NONE:
        nodes[after]["previous"] = before
    if before != _NONE:
        nodes[before]["next"] = after
    elif after != _NONE:
        heads[find_or_add(heads, index, salt, wallet)]["first"] = after
    else:
        remove_record(heads, index, salt, wallet, _BLANK_HEAD)


@compiled
def _update_holdings(
    storage: Records, meta_graph: MetaGraph, rows: NDArray[np.int64], add: bool
) -> None:
    """Add, or remove, the holdings of every holder in these distinct rows."""
    for row in rows:
        token: Record = storage[row]
        for slot in range(NULL_HOLDER + 1, token.holder_count):
            if add:
                add_holding(meta_graph, token.holders[slot].address, row * MAX_HOLDERS + slot)
            else:
                remove_holding(meta_graph, token.holders[slot].address, row * MAX_HOLDERS + slot)


@allocating
def find_links(storage: Records, nodes: Records, row: int, links: Records) -> None:
    """Write the strongest links of the token at `row`, with each linked token's row as `graph`.

    Tokens of the same creator come first, then those that share most holders. Ties go by address.
    """
    token: Record = storage[row]
    rows = np.empty(MAX_HOLDERS * MAX_HOLDINGS, np.int64)
    strengths = np.zeros(len(rows), np.int64)
    others, found = np.empty(MAX_HOLDINGS, np.int64), 0
    for slot in range(NULL_HOLDER + 1, token.holder_count):
        for i in range(_other_holdings(nodes, row * MAX_HOLDERS + slot, others)):
            other, other_slot = divmod(others[i], MAX_HOLDERS)
            link = 0
            while link < found and rows[link] != other:
                link += 1
            rows[link], found = other, max(found, link + 1)
            is_creator = slot == token.creator and other_slot == storage[other]["creator"]
            strengths[link] += 1 + _SAME_CREATOR_STRENGTH * is_creator
    for first in range(MAX_RELATED):
        for link in range(first + 1, found):
            if strengths[link] > strengths[first] or (
                strengths[link] == strengths[first]
                and _precedes(storage[rows[link]]["address"], storage[rows[first]]["address"])
            ):
                rows[link], rows[first] = rows[first], rows[link]
                strengths[link], strengths[first] = strengths[first], strengths[link]
        links[first]["graph"] = rows[first] if first < found else NO_GRAPH
        links[first]["shared"] = strengths[first] % _SAME_CREATOR_STRENGTH
        links[first]["same_creator"] = strengths[first] >= _SAME_CREATOR_STRENGTH


@compiled
def _other_holdings(nodes: Records, holding: int, others: NDArray[np.int64]) -> int:
    """List the same wallet's other holdings in `others`. Return how many, or 0 for a hub."""
    count = 0
    for forwards in (True, False):
        other = nodes[holding]["next"] if forwards else nodes[holding]["previous"]
        while other != _NONE:
            if count == MAX_HOLDINGS - 1:
                return 0
            others[count] = other
            count += 1
            other = nodes[other]["next"] if forwards else nodes[other]["previous"]
    return count


@compiled
def _precedes(one: Addresses, other: Addresses) -> bool:
    for i in range(len(one)):
        if one[i] != other[i]:
            return bool(one[i] < other[i])
    return False
