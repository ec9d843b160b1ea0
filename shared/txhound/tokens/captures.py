"""When a token is scored, and the copy of it that is handed to the scorer.

A token is scored when it reaches a *milestone*: it has some history, and has changed enough since
it was last scored. Training sees tokens at exactly these moments. A *capture* is a token at one
moment, with the tokens that it was linked to then.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Record, Records, as_bytes, concatenate_records
from txhound.state.compiled import compiled
from txhound.tokens.layout import CAPTURE, MAX_HOLDERS, NO_GRAPH, TOKEN

MIN_TRANSFERS = 4
MIN_BLOCKS = 3
MIN_RECIPIENTS = 4
"""With fewer than a creator, a pool and two others, there is hardly anyone to defraud."""
_GROWTH = 1.25
_OLDER_GROWTH = 8
"""A token that was not seen from its launch raises no alert, so it is scored seldom."""


def can_alert(tokens: Records) -> NDArray[np.bool_]:
    """Select the tokens that were seen from their launch and have reached enough recipients."""
    # The model has learned from whole histories. A few minutes of an old token look like anything.
    return np.asarray(~tokens["is_older"] & (tokens["recipients"]["peers"] >= MIN_RECIPIENTS))


@compiled
def has_history(token: Record) -> bool:
    """Return whether the token has enough transfers, in enough blocks, to be scored."""
    return bool(token.senders.count >= MIN_TRANSFERS and token.blocks >= MIN_BLOCKS)


@compiled
def reach_milestone(token: Record) -> bool:
    """Return whether the token is due a score, and if so record that it was."""
    transfers, emptyings = token.senders.count, token.withdrawals + token.sweeps
    if token.is_older:
        is_due = transfers >= token.scored_transfers * _OLDER_GROWTH
    else:
        is_due = transfers >= token.scored_transfers * _GROWTH
        is_due |= emptyings > token.scored_emptyings * _GROWTH
    if not (is_due and has_history(token)):
        return False
    token.scored_transfers, token.scored_emptyings = transfers, emptyings
    return True


@dataclass(frozen=True)
class TokenCaptures:
    """Captures, and the token records (`graphs`) that they refer to by row, each held once."""

    captures: Records = field(default_factory=lambda: np.empty(0, CAPTURE))
    graphs: Records = field(default_factory=lambda: np.empty(0, TOKEN))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        parts, start, shifted = list(parts), 0, []
        for part in parts:
            shifted.append(_renumbered(part.captures, start + np.arange(len(part.graphs))))
            start += len(part.graphs)
        return cls(
            concatenate_records(shifted, CAPTURE),
            concatenate_records((part.graphs for part in parts), TOKEN),
        )

    def __len__(self) -> int:
        return len(self.captures)

    @property
    def tokens(self) -> Records:
        """A copy of each capture's own record."""
        return self.graphs.take(self.captures["graph"])

    @property
    def related(self) -> NDArray[np.int64]:
        """Each capture's linked tokens, as MAX_RELATED rows of `graphs` padded with NO_GRAPH."""
        return self.captures["links"]["graph"].astype(np.int64)

    @property
    def blocks(self) -> NDArray[np.int64]:
        return np.asarray(self.graphs["last_block"][self.captures["graph"]])

    @property
    def addresses(self) -> list[bytes]:
        return as_bytes(self.graphs["address"][self.captures["graph"]])

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        """Return these captures, with only the graphs that they refer to."""
        captures = self.captures[rows]
        referred_to = np.r_[captures["graph"], captures["links"]["graph"].ravel()]
        needed = np.setdiff1d(referred_to, NO_GRAPH)
        numbers = np.zeros(len(self.graphs), np.int64)
        numbers[needed] = np.arange(len(needed))
        return type(self)(_renumbered(captures, numbers), self.graphs.take(needed))

    def is_sound(self) -> bool:
        """Return whether every reference to a graph or a holder is in range."""
        graphs, edges, holders = self.graphs, self.graphs["edges"], self.graphs["holder_count"]
        ranges = [
            (self.captures["graph"], 0, len(graphs)),
            (self.related, NO_GRAPH, len(graphs)),
            (holders, 1, MAX_HOLDERS + 1),
            (edges["source"], 0, holders[:, None]),
            (edges["target"], 0, holders[:, None]),
        ]
        return all(((first <= n) & (n < end)).all() for n, first, end in ranges)

    def can_alert(self) -> NDArray[np.bool_]:
        """Select the captures that raise an alert if their score is high enough."""
        return np.asarray(self.captures["is_due"] & can_alert(self.graphs)[self.captures["graph"]])


def _renumbered(captures: Records, numbers: NDArray[np.int64]) -> Records:
    captures, numbers = captures.copy(), np.r_[numbers, NO_GRAPH]
    captures["graph"] = numbers[captures["graph"]]
    captures["links"]["graph"] = numbers[captures["links"]["graph"]]
    return captures
