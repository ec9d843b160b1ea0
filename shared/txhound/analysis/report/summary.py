"""Counts what a scan read, in calendar bins that suit any span from one block to many years."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.sources.source import Totals

_MAX_BINS = 100
_UNIT_SECONDS = {"s": 1, "m": 60}


@dataclass(frozen=True)
class BinSize:
    """The width of a bin, as a number of one of NumPy's datetime units."""

    size: int
    unit: str
    name: str

    def bin_number(self, timestamp: int) -> int:
        """Return the bin of a time. Bins are numbered from 1970, so they start on round times."""
        units = np.datetime64(timestamp, "s").astype(f"datetime64[{self.unit}]").astype(np.int64)
        return int(units) // self.size


# Bins under a minute hold one Ethereum block each. Other widths would make a steady chain ripple.
_BIN_SIZES = (
    BinSize(12, "s", "12 seconds"),
    BinSize(1, "m", "minute"),
    BinSize(5, "m", "5 minutes"),
    BinSize(15, "m", "15 minutes"),
    BinSize(60, "m", "hour"),
    BinSize(180, "m", "3 hours"),
    BinSize(720, "m", "12 hours"),
    BinSize(1, "D", "day"),
    BinSize(7, "D", "week"),
    BinSize(1, "M", "month"),
    BinSize(3, "M", "quarter"),
    BinSize(1, "Y", "year"),
)


@dataclass(frozen=True)
class TimeBins:
    """Consecutive bins of one size."""

    step: BinSize
    first_bin: int
    bins: int

    @classmethod
    def covering(cls, first_timestamp: int, last_timestamp: int) -> Self:
        """Return the narrowest bins that cover a span without being too many to draw."""
        for step in _BIN_SIZES:
            first_bin = step.bin_number(first_timestamp)
            bins = step.bin_number(last_timestamp) - first_bin + 1
            if bins <= _MAX_BINS:
                break
        return cls(step, first_bin, bins)

    def labels(self) -> list[str]:
        """Return when each bin starts in UTC, no more precisely than its width calls for."""
        return [str(start).replace("T", " ") for start in self._starts()]

    def count(self, timestamps: ArrayLike) -> tuple[int, ...]:
        """Count the times in each bin. One outside the bins is counted in the nearest."""
        boundaries = self._starts()[1:].astype("datetime64[s]").astype(np.int64)
        places = np.searchsorted(boundaries, timestamps, side="right")
        return tuple(np.bincount(places, minlength=self.bins).tolist())

    def _starts(self) -> NDArray[np.datetime64]:
        units = np.arange(self.first_bin, self.first_bin + self.bins) * self.step.size
        return units.astype(f"datetime64[{self.step.unit}]")


@dataclass(frozen=True)
class ScanPeriod:
    """The blocks and times that a scan covered, with its volume in each bin."""

    first_block: int
    last_block: int
    first_timestamp: int
    last_timestamp: int
    bins: TimeBins
    transactions_per_bin: tuple[int, ...]
    token_transfers_per_bin: tuple[int, ...]


class VolumeCounter:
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
        width = min(step.size * _UNIT_SECONDS.get(step.unit, DAY_SECONDS), DAY_SECONDS)
        tokens = batch.token_transfers
        for slots, seconds in (
            (self._transactions, batch.transactions["block_timestamp"]),
            (self._token_transfers, tokens["block_timestamp"].filter(pc.invert(tokens["is_nft"]))),
        ):
            starts, counts = np.unique(seconds.to_numpy() // width * width, return_counts=True)
            slots.update(dict(zip(starts.tolist(), counts.tolist(), strict=True)))

    def period(self) -> ScanPeriod | None:
        """Return what has been counted, or None if there were no records."""
        if self.totals.first_block is None or self.totals.last_block is None:
            return None
        first, last = self._span
        bins = TimeBins.covering(first, last)
        return ScanPeriod(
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
    """What a report states about its scan, apart from the findings."""

    volume: VolumeCounter
    chain: Chain
    sources: Sequence[str]
    skipped: int
    notes: Sequence[str]
    bundle_version: str
    threshold: float
    token_threshold: float | None
    """None when tokens were not scored."""
    simulated: bool

    @cached_property
    def period(self) -> ScanPeriod | None:
        return self.volume.period()

    @property
    def token_transfers(self) -> int:
        """The number of ERC-20 transfers. As in `inspect`, NFTs are not counted."""
        return sum(self.period.token_transfers_per_bin) if self.period else 0
