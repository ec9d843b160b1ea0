"""Tokens as they were at some moments, each with the tokens that it was linked to then."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records, concatenate_records
from txhound.tokens.layout import CAPTURE, NO_GRAPH, PLACES, TOKEN
from txhound.tokens.milestones import can_alert


@dataclass(frozen=True)
class TokenCaptures:
    """All that a scorer needs. A graph that several captures refer to is held once."""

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
        """[captures, places]: rows of `graphs`, or NO_GRAPH."""
        return self.captures["links"]["graph"].astype(np.int64)

    @property
    def blocks(self) -> NDArray[np.int64]:
        return np.asarray(self.graphs["last_block"][self.captures["graph"]])

    @property
    def addresses(self) -> list[bytes]:
        words = self.graphs["address"][self.captures["graph"]]
        addresses: list[bytes] = words.view("V20").ravel().tolist()
        return addresses

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        """With only the graphs that those captures need."""
        captures = self.captures[rows]
        needed = np.setdiff1d(
            np.r_[captures["graph"], captures["links"]["graph"].ravel()], NO_GRAPH
        )
        numbers = np.zeros(len(self.graphs), np.int64)
        numbers[needed] = np.arange(len(needed))
        return type(self)(_renumbered(captures, numbers), self.graphs.take(needed))

    def is_sound(self) -> bool:
        """Whether every number that refers to a graph or a holder can be followed."""
        graphs, edges, holders = self.graphs, self.graphs["edges"], self.graphs["holder_count"]
        ranges = [
            (self.captures["graph"], 0, len(graphs)),
            (self.related, NO_GRAPH, len(graphs)),
            (holders, 1, PLACES + 1),
            (edges["source"], 0, holders[:, None]),
            (edges["target"], 0, holders[:, None]),
        ]
        return all(((least <= n) & (n < end)).all() for n, least, end in ranges)

    def can_alert(self) -> NDArray[np.bool_]:
        """The others raise no alert whatever their score."""
        return np.asarray(self.captures["is_due"] & can_alert(self.graphs)[self.captures["graph"]])


def _renumbered(captures: Records, numbers: NDArray[np.int64]) -> Records:
    captures, numbers = captures.copy(), np.r_[numbers, NO_GRAPH]
    captures["graph"] = numbers[captures["graph"]]
    captures["links"]["graph"] = numbers[captures["links"]["graph"]]
    return captures
