"""Token records, with the meta-graph kept in step."""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.state.table import Addresses, RecordTable
from txhound.tokens.layout import PLACES, TOKEN
from txhound.tokens.meta_graph import SEAT, new_heads, reseat


class TokenTable(RecordTable):
    def __init__(self, expected: int) -> None:
        super().__init__(expected, TOKEN)
        self.heads = new_heads()
        self.seats: Records = np.zeros(expected * PLACES, SEAT)

    def reserve(self, more: int) -> None:
        super().reserve(more)
        if missing := len(self.storage) * PLACES - len(self.seats):
            self.seats = np.concatenate([self.seats, np.zeros(missing, SEAT)])

    def put(self, records: Records) -> None:
        self._reseat(self._tracked(records["address"]), sitting=False)
        super().put(records)
        self._reseat(self._tracked(records["address"]), sitting=True)

    def remove(self, addresses: Addresses) -> None:
        """The last rows move into the gaps, so they change seats too."""
        gaps = self._tracked(addresses)
        left = len(self) - len(gaps)
        self._reseat(np.union1d(gaps, np.arange(left, len(self))), sitting=False)
        super().remove(addresses)
        self._reseat(gaps[gaps < left], sitting=True)

    def _tracked(self, addresses: Addresses) -> NDArray[np.int64]:
        rows = self.rows_of(addresses)
        return np.unique(rows[rows >= 0])

    def _reseat(self, rows: NDArray[np.int64], *, sitting: bool) -> None:
        reseat(self.storage, self.heads, self.salt, self.seats, rows, sitting)
