"""Who stands behind an address: its funder or creator, and that one's."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from txhound.chain.addresses import to_hex
from txhound.features.layout import ADDRESS, Records, addresses_of, as_bytes, joined
from txhound.labels.roster import Roster
from txhound.rules.origins.keeper import Origins

GENERATIONS = 2

DESCENT = np.dtype(
    [("last_block", "i8"), ("address", ADDRESS), ("ancestors", ADDRESS, GENERATIONS)], align=True
)
"""An ancestor that is not known is zero."""


def descents(origins: Origins, parts: Iterable[Records]) -> Records:
    """Of those records that have an ancestor at their `last_block`, a block of the latest batch."""
    found = []
    for records in filter(len, parts):
        rows = np.zeros(len(records), DESCENT)
        rows["address"], rows["last_block"] = records["address"], records["last_block"]
        rows["ancestors"][:, 0] = origins.parents_at(rows["address"], rows["last_block"])
        rows = rows[rows["ancestors"][:, 0].any(axis=1)]
        for generation in range(1, GENERATIONS):
            children = rows["ancestors"][:, generation - 1]
            rows["ancestors"][:, generation] = origins.parents_at(children, rows["last_block"])
        found.append(rows)
    return joined(found, DESCENT)


class Ancestry:
    def __init__(self, rows: Records) -> None:
        keys = zip(addresses_of(rows), rows["last_block"].tolist(), strict=True)
        self._ancestors = dict(zip(keys, rows["ancestors"], strict=True))

    @classmethod
    def of(cls, origins: Origins, parts: Iterable[Records]) -> Self:
        return cls(descents(origins, parts))

    def line(self, address: bytes, block: int, roster: Roster, seconds: int) -> tuple[str, ...]:
        """The nearest first. It stops at a known service or any other cleared address."""
        line = []
        if (ancestors := self._ancestors.get((address, block))) is not None:
            for ancestor in as_bytes(ancestors):
                if roster.is_cleared(ancestor, seconds):
                    break
                line.append(to_hex(ancestor))
        return tuple(line)
