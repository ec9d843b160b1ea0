"""The fixed-size record that is all that txhound remembers of an ERC-20 token.

Amounts are in the token's base units. A *holder* is a wallet or contract in the token's graph, and
a *slot* is a holder's position in the record. A record refers to no other record. Snapshots and
messages store the field names.
"""

from typing import Any

import numpy as np

from txhound.chain.columns import ADDRESS, WORD
from txhound.state.records import PADDING
from txhound.wallets.layout import SKETCH_SIZE

MAX_HOLDERS = 32
MAX_EDGES = 64
MAX_RELATED = 4
"""How many of its most strongly linked tokens a token is scored with."""

NULL_HOLDER = 0
"""The slot of the zero and burn addresses, which mints come from and burns go to.

As a funder or a creator, it means that there is none.
"""


def _record_dtype(fields: list[Any]) -> np.dtype[np.void]:
    """Return an aligned dtype with no padding, in which numpy's copies would leave old memory."""
    fields = sorted(fields, key=lambda field: -np.dtype(field[1]).alignment)
    spare = np.dtype(fields, align=True).itemsize - np.dtype(fields).itemsize
    return np.dtype([*fields, (PADDING, "u1", (spare,))] if spare else fields, align=True)


HOLDER = _record_dtype(
    [
        ("received", "f8"),
        ("sent", "f8"),
        ("balance", "f8"),  # since it entered the graph, so it can be negative
        ("peak", "f8"),
        ("largest_gain", "f8"),
        ("dollars", "f8"),  # its net gain of money, in the transactions in which it moved the token
        ("peak_dollars", "f4"),
        ("address", ADDRESS),
        ("transfers_in", "i4"),
        ("transfers_out", "i4"),
        ("senders", "i4"),  # a peer whose edge was dropped counts again
        ("recipients", "i4"),
        ("relays", "i4"),  # blocks in which it passed on all that it got
        ("arrival", "i4"),  # how many blocks of transfers came before its first
        ("first_time", "u4"),
        ("last_time", "u4"),
        ("funder", "i1"),  # the slot that gave it its largest gain, or NULL_HOLDER
        ("was_emptied", "?"),  # by a withdrawal
    ]
)

# All transfers from one holder to another, which are named by their slots.
EDGE = _record_dtype(
    [
        ("amount", "f8"),
        ("transfers", "i4"),
        ("last_time", "u4"),
        ("source", "i1"),
        ("target", "i1"),
    ]
)

# A block's largest net flow: from the holder that lost most to the one that gained most.
NET_FLOW = _record_dtype(
    [
        ("amount", "f8"),
        ("of_balance", "f4"),  # the amount as a share of the loser's balance
        ("of_peak", "f4"),
        ("transfers", "i4"),
        ("relays", "i4"),
        ("loser_senders", "i4"),
        ("loser_recipients", "i4"),
        ("gainer_sends", "i4"),
        ("gainer_arrival", "i4"),
        ("is_return", "?"),  # to the loser's funder
        ("to_creator", "?"),
        ("from_creator", "?"),
        ("to_newcomer", "?"),
    ]
)

# One transfer, exactly, for an alert to show.
EVIDENCE = _record_dtype(
    [
        ("hash", WORD),
        ("value", WORD),  # zero when there is no such transfer
        ("block", "i8"),
        ("sender", ADDRESS),
        ("recipient", ADDRESS),
        ("time", "u4"),
    ]
)

_DISTINCT_PEERS = _record_dtype([("count", "i8"), ("peers", "f4"), ("sketch", "u4", SKETCH_SIZE)])
_SUMS = _record_dtype([("values", "f8"), ("squares", "f8")])

TOKEN = _record_dtype(
    [
        ("address", ADDRESS),
        ("first_time", "u4"),
        ("last_time", "u4"),
        ("last_block", "i8"),
        ("blocks", "i8"),
        ("transfers", "i8"),  # of any kind; `senders.count` is of those that moved something
        ("first_hour_transfers", "i8"),
        ("empty_transfers", "i8"),
        ("self_transfers", "i8"),
        ("mints", "i8"),
        ("burns", "i8"),
        ("fees", "i8"),  # transfers to the contract itself
        ("volume", "f8"),
        ("minted", "f8"),
        ("minted_later", "f8"),  # after the block that made its creator known
        ("burned", "f8"),
        ("log_amounts", _SUMS),
        ("recent_log_amount", "f8"),
        ("log_pauses", _SUMS),
        ("first_pause", "u4"),
        ("last_pause", "u4"),
        ("longest_pause", "u4"),
        ("relayed_moves", "i4"),  # a "move" is a NET_FLOW
        ("moves_to_creator", "i4"),
        ("returns", "i4"),  # `net_flows.py` defines returns, withdrawals and sweeps
        ("withdrawals", "i4"),
        ("relayed_withdrawals", "i4"),
        ("creator_withdrawals", "i4"),
        ("withdrawal_time", "u4"),
        ("transfers_at_withdrawal", "i8"),
        ("sweeps", "i4"),
        ("transfers_at_sweep", "i8"),
        ("largest_return", "f4"),
        ("largest_to_creator", "f4"),
        ("last_move", NET_FLOW),
        ("first_transfer", EVIDENCE),
        ("last_withdrawal", EVIDENCE),
        ("last_transfer", EVIDENCE),
        ("senders", _DISTINCT_PEERS),
        ("recipients", _DISTINCT_PEERS),
        ("scored_transfers", "i8"),  # when it was last due a score
        ("scored_emptyings", "i8"),  # withdrawals and sweeps, at that time
        ("was_deployed", "?"),  # in a block that holds transfers of it
        ("is_older", "?"),  # it had holders before the first transfer that was seen
        ("has_dropped", "?"),  # a holder has been dropped from its graph
        ("creator", "i1"),  # NULL_HOLDER until something has moved
        ("holder_count", "i1"),
        ("edge_count", "i1"),
        ("holders", HOLDER, MAX_HOLDERS),
        ("edges", EDGE, MAX_EDGES),
    ]
)

# A token at one moment, and its strongest links then. A graph is a row of an array of TOKEN.
_LINK = _record_dtype([("graph", "i4"), ("shared", "i1"), ("same_creator", "?")])
CAPTURE = _record_dtype([("graph", "i4"), ("is_due", "?"), ("links", _LINK, MAX_RELATED)])
NO_GRAPH = -1
