"""Consecutive whole blocks whose totals are known without their records in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from txhound.chain.records import ChainBatch
from txhound.sources.totals import Totals


@dataclass(frozen=True)
class HistorySegment:
    totals: Totals
    load: Callable[[], ChainBatch]

    @classmethod
    def in_memory(cls, records: ChainBatch) -> Self:
        return cls(Totals.of(records), lambda: records)

    def between(self, first_block: int, last_block: int | None) -> "HistorySegment | None":
        """None if nothing is left. Loads the records only where a bound falls among them."""
        first, last = self.totals.first_block, self.totals.last_block
        if first is None or last is None:
            return None
        end = last if last_block is None else last_block
        if last < first_block or first > end:
            return None
        if first >= first_block and last <= end:
            return self

        def load() -> ChainBatch:
            return self.load().between(first_block, end)

        return HistorySegment(Totals.of(load()), load)
