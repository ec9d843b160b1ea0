"""Defines the source of blocks that a scan or a replay reads, and counts what one holds."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError

_BATCH_ROWS = 200_000


@dataclass(frozen=True)
class Totals:
    rows: int = 0
    transactions: int = 0
    token_transfers: int = 0
    """NFTs included."""
    first_block: int | None = None
    last_block: int | None = None

    @classmethod
    def of(cls, batch: ChainBatch) -> Self:
        return cls(
            rows=batch.rows,
            transactions=len(batch.transactions),
            token_transfers=len(batch.token_transfers),
            first_block=batch.first_block,
            last_block=batch.last_block,
        )

    def __add__(self, later: Self) -> Self:
        return type(self)(
            self.rows + later.rows,
            self.transactions + later.transactions,
            self.token_transfers + later.token_transfers,
            self.first_block if self.rows else later.first_block,
            later.last_block if later.rows else self.last_block,
        )


class Source(Protocol):
    """Blocks in order. Go through `batches` once, then read `notes` and `skipped` again."""

    @property
    def chain(self) -> Chain | None:
        """The chain that the data names, or shows to be another than Ethereum, if any."""

    @property
    def notes(self) -> Sequence[str]:
        """Lines for standard error."""

    @property
    def skipped(self) -> int: ...

    @property
    def files(self) -> Sequence[Path]:
        """What is being read, so that no output replaces it."""

    def totals(self, first_block: int = 0, last_block: int | None = None) -> Totals | None:
        """Return what `batches` will give for these blocks, or None if that is not yet known."""

    def batches(
        self, rows: int, first_block: int = 0, last_block: int | None = None
    ) -> Iterator[ChainBatch]:
        """Yield whole blocks in order, about `rows` records at a time. Both ends are included."""


OpenSource = Callable[[Chain | None], Source]
"""Takes the chain that is expected, if any, and raises InputError for data of another."""


def totals_in_range(source: Source, first_block: int, last_block: int | None) -> Totals | None:
    """Return the totals of a range. Raises InputError for one that is known to be empty."""
    wanted = source.totals(first_block, last_block)
    if wanted is None or wanted.rows:
        return wanted
    held = source.totals() or Totals()
    span = f": they hold blocks {held.first_block} to {held.last_block}" if held.rows else ""
    raise InputError(f"the files have no records in that range{span}")


def summarise(source: Source) -> dict[str, object]:
    """Return the counts and totals by which a user can check that a history was read rightly."""
    totals, native_value = Totals(), 0
    counts = Counter(_counts(ChainBatch()))
    first_times: dict[int, int] = {}
    last_times: dict[int, int] = {}
    for batch in source.batches(_BATCH_ROWS):
        totals += Totals.of(batch)
        counts.update(_counts(batch))
        native_value += _total(batch.transactions["value"].filter(_not_failed(batch)))
        for position, table in enumerate(batch.tables):
            if len(table):
                first_times.setdefault(position, table["block_timestamp"][0].as_py())
                last_times[position] = table["block_timestamp"][-1].as_py()
    seconds = sorted([*first_times.values(), *last_times.values()])
    times = [f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}" for time in seconds]
    return {
        "chain": source.chain,
        **counts,
        "skipped": source.skipped,
        "first_block": totals.first_block,
        "last_block": totals.last_block,
        "first_time": times[0] if times else None,
        "last_time": times[-1] if times else None,
        "native_value": str(native_value),
        "files": [str(path) for path in source.files],
    }


def _counts(batch: ChainBatch) -> dict[str, int]:
    nft_transfers = batch.token_transfers["is_nft"].combine_chunks().true_count
    return {
        "transactions": len(batch.transactions),
        "failed_transactions": _not_failed(batch).combine_chunks().false_count,
        "internal_transfers": len(batch.internal_transfers),
        "logs": len(batch.logs),
        "token_transfers": len(batch.token_transfers) - nft_transfers,
        "nft_transfers": nft_transfers,
    }


def _not_failed(batch: ChainBatch) -> pa.ChunkedArray:
    return batch.transactions["succeeded"].fill_null(True)


def _total(words: pa.ChunkedArray) -> int:
    """Return the exact sum. 32-bit limbs cannot overflow 64 bits in fewer than 2^32 rows."""
    if not len(words):
        return 0
    array = words.combine_chunks()
    limbs = np.frombuffer(array.buffers()[1], ">u4", 8 * len(array), 32 * array.offset)
    sums = limbs.reshape(-1, 8).sum(axis=0, dtype=np.uint64)
    return sum(int(limb) << (32 * place) for place, limb in enumerate(sums[::-1]))
