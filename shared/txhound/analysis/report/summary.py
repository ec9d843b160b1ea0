"""What a scan read, reduced to the few figures that its report shows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc

from txhound.analysis.report.histogram import TimeBins
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.sources.totals import Totals

_DAY_SECONDS = 86_400
_UNIT_SECONDS = {"s": 1, "m": 60}


@dataclass(frozen=True)
class Period:
    first_block: int
    last_block: int
    first_timestamp: int
    last_timestamp: int
    bins: TimeBins
    transactions_per_bin: tuple[int, ...]
    token_transfers_per_bin: tuple[int, ...]


class Volume:
    """Counts records over time, batch by batch, before the span and so the bins are known.

    Each batch is counted in slots as wide as the bins so far, but no wider than a day. Bins only
    widen, and every wider bin is made of whole slots.
    """

    def __init__(self, batches: Iterable[ChainBatch] = ()) -> None:
        self.totals = Totals()
        self._span: list[int] = []
        self._transactions: Counter[int] = Counter()
        self._token_transfers: Counter[int] = Counter()
        for batch in batches:
            self.add(batch)

    def add(self, batch: ChainBatch) -> None:
        if not batch.rows:
            return
        self.totals += Totals.of(batch)
        times = np.concatenate([table["block_timestamp"].to_numpy() for table in batch.tables])
        ends = [*self._span, int(times.min()), int(times.max())]
        self._span = [min(ends), max(ends)]
        step = TimeBins.covering(*self._span).step
        width = min(step.size * _UNIT_SECONDS.get(step.unit, _DAY_SECONDS), _DAY_SECONDS)
        tokens = batch.token_transfers
        for slots, seconds in (
            (self._transactions, batch.transactions["block_timestamp"]),
            (self._token_transfers, tokens["block_timestamp"].filter(pc.invert(tokens["is_nft"]))),
        ):
            starts, counts = np.unique(seconds.to_numpy() // width * width, return_counts=True)
            slots.update(dict(zip(starts.tolist(), counts.tolist(), strict=True)))

    def period(self) -> Period | None:
        if self.totals.first_block is None or self.totals.last_block is None:
            return None
        first, last = self._span
        bins = TimeBins.covering(first, last)
        return Period(
            first_block=self.totals.first_block,
            last_block=self.totals.last_block,
            first_timestamp=first,
            last_timestamp=last,
            bins=bins,
            transactions_per_bin=_per_bin(self._transactions, bins),
            token_transfers_per_bin=_per_bin(self._token_transfers, bins),
        )


def _per_bin(slots: Counter[int], bins: TimeBins) -> tuple[int, ...]:
    counts = [0] * bins.bins
    for start, count in slots.items():
        counts[bins.step.bin_number(start) - bins.first_bin] += count
    return tuple(counts)


@dataclass(frozen=True)
class ScanSummary:
    chain: Chain
    sources: tuple[str, ...]
    transactions: int
    token_transfers: int
    """ERC-20 only, as `inspect` counts them."""
    skipped: int
    notes: tuple[str, ...]
    period: Period | None
    """None when there were no records."""
    bundle_version: str
    threshold: float
    contract_threshold: float | None
    """None when tokens were not scored."""
    simulated: bool

    @classmethod
    def of(
        cls,
        volume: Volume,
        *,
        chain: Chain,
        sources: Sequence[str],
        skipped: int,
        notes: Sequence[str],
        bundle_version: str,
        threshold: float,
        contract_threshold: float | None,
        simulated: bool,
    ) -> Self:
        period = volume.period()
        return cls(
            chain=chain,
            sources=tuple(sources),
            transactions=volume.totals.transactions,
            token_transfers=sum(period.token_transfers_per_bin) if period else 0,
            skipped=skipped,
            notes=tuple(notes),
            period=period,
            bundle_version=bundle_version,
            threshold=threshold,
            contract_threshold=contract_threshold,
            simulated=simulated,
        )
