"""The fixed-size record that is all that txhound remembers of an ERC-20 token.

Amounts are in the token's base units. A *holder* is a wallet or contract in the token's graph, and
a *place* is a holder's position in the record. A record refers to no other record.
"""

from typing import Any

import numpy as np

from txhound.chain.columns import ADDRESS, WORD
from txhound.wallets.layout import SKETCH_SIZE

PLACES = 32
MAX_EDGES = 64
MAX_RELATED = 4

VOID = 0
"""The place of the zero and burn addresses, which mints come from and burns go to."""


def _record(fields: list[Any]) -> np.dtype[np.void]:
    """Aligned, with every byte in a field: numpy's copies leave old memory in any padding."""
    fields = sorted(fields, key=lambda field: -np.dtype(field[1]).alignment)
    spare = np.dtype(fields, align=True).itemsize - np.dtype(fields).itemsize
    return np.dtype([*fields, ("spare", "u1", (spare,))] if spare else fields, align=True)


HOLDER = _record(
    [
        ("received", "f8"),
        ("sent", "f8"),
        ("balance", "f8"),  # since it took its place, so it can be negative
        ("peak", "f8"),
        ("largest_gain", "f8"),
        ("address", ADDRESS),
        ("transfers_in", "i4"),
        ("transfers_out", "i4"),
        ("senders", "i4"),  # a peer whose edge was dropped counts again
        ("recipients", "i4"),
        ("relays", "i4"),  # blocks in which it passed on all that it got
        ("arrival", "i4"),  # how many blocks of transfers came before its first
        ("first_time", "u4"),
        ("last_time", "u4"),
        ("funder", "i1"),  # the place that gave it its largest gain, or VOID
        ("was_emptied", "?"),  # by a withdrawal
    ]
)

# All transfers from one place to another.
EDGE = _record(
    [
        ("amount", "f8"),
        ("transfers", "i4"),
        ("last_time", "u4"),
        ("source", "i1"),
        ("target", "i1"),
    ]
)

# A block's largest net flow: from the holder that lost most to the one that gained most.
MOVE = _record(
    [
        ("amount", "f8"),
        ("of_balance", "f4"),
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

EVIDENCE = _record(
    [
        ("hash", WORD),
        ("value", WORD),  # zero when there is no such transfer
        ("block", "i8"),
        ("sender", ADDRESS),
        ("recipient", ADDRESS),
        ("time", "u4"),
    ]
)

_CROWD = _record([("count", "i8"), ("peers", "f4"), ("sketch", "u4", SKETCH_SIZE)])
_SUMS = _record([("values", "f8"), ("squares", "f8")])

TOKEN = _record(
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
        ("minted_later", "f8"),
        ("burned", "f8"),
        ("log_amounts", _SUMS),
        ("recent_log_amount", "f8"),
        ("log_pauses", _SUMS),
        ("first_pause", "u4"),
        ("last_pause", "u4"),
        ("longest_pause", "u4"),
        ("relayed_moves", "i4"),
        ("moves_to_creator", "i4"),
        ("returns", "i4"),
        ("withdrawals", "i4"),
        ("relayed_withdrawals", "i4"),
        ("creator_withdrawals", "i4"),
        ("withdrawal_time", "u4"),
        ("transfers_at_withdrawal", "i8"),
        ("sweeps", "i4"),
        ("transfers_at_sweep", "i8"),
        ("largest_return", "f4"),
        ("largest_to_creator", "f4"),
        ("last_move", MOVE),
        ("first_transfer", EVIDENCE),
        ("last_withdrawal", EVIDENCE),
        ("last_transfer", EVIDENCE),
        ("senders", _CROWD),
        ("recipients", _CROWD),
        ("scored_transfers", "i8"),
        ("scored_emptyings", "i8"),
        ("was_deployed", "?"),  # in a block that holds transfers of it
        ("is_older", "?"),  # it had holders before the first transfer that was seen
        ("has_dropped", "?"),  # a holder has lost its place
        ("creator", "i1"),  # VOID until something has moved
        ("holder_count", "i1"),
        ("edge_count", "i1"),
        ("holders", HOLDER, PLACES),
        ("edges", EDGE, MAX_EDGES),
    ]
)

# A token at one moment, and its strongest links then. A graph is a row of an array of TOKEN.
_LINK = _record([("graph", "i4"), ("shared", "i1"), ("same_creator", "?")])
CAPTURE = _record([("graph", "i4"), ("is_due", "?"), ("links", _LINK, MAX_RELATED)])
NO_GRAPH = -1
