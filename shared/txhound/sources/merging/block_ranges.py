"""Holds fragments by range of blocks: one range in memory, or many ranges in temporary files.

The steps in `assembly` go through the ranges one at a time, and do not know where they are kept.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from txhound.sources.fragments import RECORD_SCHEMAS, SCHEMAS, FragmentKind, Fragments, conform
from txhound.sources.merging.spill_file import SpillFile

_HASH = "transaction_hash"
_INDEXED_COLUMNS = (_HASH, "trace_address", "block_number", "file", "row")
# Each spill misjudges a range by one sample at most, so even a thousand keep it near its size.
_SAMPLES_PER_RANGE = 4096


class Partitions(Protocol):
    """A table for each range of blocks, by the range's number. A range with no rows is empty."""

    def __getitem__(self, number: int, /) -> pa.Table: ...
    def __setitem__(self, number: int, table: pa.Table, /) -> None: ...
    def pop(self, number: int, /) -> pa.Table: ...
    def values(self) -> Iterable[pa.Table]: ...


class BlockRanges:
    """Fragments in consecutive ranges of whole blocks. This class keeps one range, in memory.

    Files can disagree on the block of a transaction, and its hash must still join their rows. The
    last three methods do that across ranges, so with one range they have nothing to do.
    """

    def __init__(self, fragments: Fragments) -> None:
        self._fragments = fragments
        self.numbers = range(1)

    def new_partitions(self, schema: pa.Schema) -> Partitions:
        """Return an empty table for each range."""
        return defaultdict(schema.empty_table)

    def take(self, kind: FragmentKind) -> Partitions:
        """Remove and return all fragments of a kind."""
        return {0: self._fragments.take(kind)}

    def take_receipts(self) -> Partitions:
        """Remove and return the receipts, each in the ranges that were indexed with its hash."""
        return self.take(FragmentKind.RECEIPTS)

    def pair_receipts(
        self, receipts: Partitions, transactions: Partitions
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Yield each receipt once, in groups, with the transactions that a group may be about."""
        yield receipts[0], transactions[0]

    def index_hashes(self, kind: FragmentKind, fragments: pa.Table) -> None:
        """Record which blocks mention which transaction hashes."""

    def share_by_hash(self, partitions: Partitions, kinds: Iterable[FragmentKind]) -> None:
        """Copy each row to the other ranges in which fragments of `kinds` mention its hash."""

    def in_several_blocks(self, kind: FragmentKind) -> Iterable[pa.Table]:
        """Yield the fragments whose hash is in several blocks, with only their position set."""
        return ()


class SpillingFragments(Fragments):
    """Fragments that move to temporary files whenever more than `memory_rows` are in memory."""

    def __init__(self, memory_rows: int, folder: Path | None) -> None:
        super().__init__()
        self._memory_rows = memory_rows
        self._folder = folder
        self._stride = max(memory_rows // _SAMPLES_PER_RANGE, 1)
        self._rows_in_memory: Counter[FragmentKind] = Counter()
        self._spilled: dict[FragmentKind, SpillFile] = {}
        self._spilled_rows = 0
        self._samples: list[NDArray[np.int64]] = []
        """For each spill, every `_stride`-th of its block numbers in order."""

    @property
    def kinds(self) -> set[FragmentKind]:
        return super().kinds | self._spilled.keys()

    def add(self, kind: FragmentKind, table: pa.Table) -> None:
        super().add(kind, table)
        self._rows_in_memory[kind] += len(table)
        # Most rows also give a fragment for their block, which should not make them count twice.
        blocks = self._rows_in_memory[FragmentKind.BLOCKS]
        if max(blocks, self._rows_in_memory.total() - blocks) > self._memory_rows:
            self._spill()

    def parts(self, kind: FragmentKind) -> Iterator[pa.Table]:
        if kind in self._spilled:
            yield from self._spilled[kind].values()
        yield from super().parts(kind)

    def into_ranges(self) -> BlockRanges:
        """Divide the fragments into ranges of about `memory_rows`, or of one larger block."""
        if not self._samples:
            return BlockRanges(self)
        self._spill()
        step = self._memory_rows // self._stride
        return _DiskBlockRanges(
            self._spilled,
            last_blocks=np.unique(np.sort(np.concatenate(self._samples))[step - 1 : -1 : step]),
            buckets=-(-self._spilled_rows // self._memory_rows),
            folder=self._folder,
        )

    def _spill(self) -> None:
        blocks = [np.empty(0, np.int64)]
        for kind in super().kinds:
            table = self.take(kind)
            if kind not in self._spilled:
                self._spilled[kind] = SpillFile(SCHEMAS[kind], self._folder)
            self._spilled[kind].put(len(self._samples), table)
            if "block_number" in table.column_names:
                blocks.append(table["block_number"].to_numpy())
        self._samples.append(np.sort(np.concatenate(blocks))[:: self._stride].copy())
        self._spilled_rows += self._rows_in_memory.total()
        self._rows_in_memory.clear()


class _DiskBlockRanges(BlockRanges):
    """Many ranges in temporary files. Rows meet by hash in `buckets`, each of which fits in memory.

    `last_blocks` has the end of every range but the last, which has no end.
    """

    def __init__(
        self,
        spilled: dict[FragmentKind, SpillFile],
        *,
        last_blocks: NDArray[np.int64],
        buckets: int,
        folder: Path | None,
    ) -> None:
        self.numbers = range(len(last_blocks) + 1)
        self._spilled = spilled
        self._last_blocks = last_blocks
        self._buckets = buckets
        self._folder = folder
        self._mentions = {
            kind: self.new_partitions(
                pa.schema(field for field in SCHEMAS[kind] if field.name in _INDEXED_COLUMNS)
            )
            for kind in RECORD_SCHEMAS
        }
        """By bucket, the first row of each kind to mention a hash in a block."""

    def new_partitions(self, schema: pa.Schema) -> SpillFile:
        return SpillFile(schema, self._folder)

    def take(self, kind: FragmentKind) -> SpillFile:
        partitions = self.new_partitions(SCHEMAS[kind])
        for table in self._take_spilled(kind):
            partitions.scatter(self._ranges_of(table), table)
        return partitions

    def take_receipts(self) -> SpillFile:
        kind = FragmentKind.RECEIPTS
        self._receipts = self._by_bucket(self._take_spilled(kind), SCHEMAS[kind])
        partitions = self.new_partitions(SCHEMAS[kind])
        self._copy_to_ranges(self._receipts, partitions, RECORD_SCHEMAS)
        return partitions

    def pair_receipts(
        self, receipts: Partitions, transactions: Partitions
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        # A receipt may be in no range or in several, but it is in exactly one bucket.
        for bucket in range(self._buckets):
            if len(rows := self._receipts[bucket]):
                yield rows, self._mentions[FragmentKind.TRANSACTIONS][bucket]
        del self._receipts

    def index_hashes(self, kind: FragmentKind, fragments: pa.Table) -> None:
        mentions = self._mentions[kind]
        table = fragments.select(mentions.schema.names)
        keys = pl.DataFrame(table.drop_columns(["file", "row"]))
        is_first = pl.struct(pl.all()).is_first_distinct() & pl.col(_HASH).is_not_null()
        self._put_in_buckets(table.filter(keys.select(is_first).to_series().to_arrow()), mentions)

    def share_by_hash(self, partitions: Partitions, kinds: Iterable[FragmentKind]) -> None:
        assert isinstance(partitions, SpillFile)
        if kinds := [kind for kind in kinds if self._mentions[kind].rows]:
            buckets = self._by_bucket(partitions.values(), partitions.schema)
            self._copy_to_ranges(buckets, partitions, kinds)

    def in_several_blocks(self, kind: FragmentKind) -> Iterator[pa.Table]:
        for mentions in self._mentions[kind].values():
            rows = pl.DataFrame(mentions.select([_HASH, "block_number"]))
            if rows[_HASH].is_duplicated().any():
                in_several = rows.select(pl.col("block_number").n_unique().over(_HASH) > 1)
                yield conform(mentions.filter(in_several.to_series().to_arrow()), SCHEMAS[kind])

    def _take_spilled(self, kind: FragmentKind) -> Iterable[pa.Table]:
        return self._spilled.pop(kind).values() if kind in self._spilled else ()

    def _ranges_of(self, table: pa.Table) -> NDArray[np.int64]:
        blocks: NDArray[np.int64] = table["block_number"].to_numpy()
        return np.searchsorted(self._last_blocks, blocks)

    def _by_bucket(self, tables: Iterable[pa.Table], schema: pa.Schema) -> SpillFile:
        buckets = self.new_partitions(schema)
        for table in tables:
            self._put_in_buckets(table.filter(table[_HASH].is_valid()), buckets)
        return buckets

    def _put_in_buckets(self, table: pa.Table, buckets: SpillFile) -> None:
        # The hash's own bytes would not do, as made-up data fills them with zeros.
        numbers = pl.Series(table[_HASH]).hash() % self._buckets
        buckets.scatter(numbers.to_numpy().astype(np.int64), table)

    def _copy_to_ranges(
        self, buckets: SpillFile, partitions: SpillFile, kinds: Iterable[FragmentKind]
    ) -> None:
        """Copy each row to the ranges, other than its own, in which `kinds` mention its hash."""
        for bucket in range(self._buckets):
            if not len(rows := buckets[bucket]):
                continue
            wanted = pl.concat(self._mentioned_ranges(kind, bucket) for kind in kinds).unique()
            hashes = pl.DataFrame(rows.select([_HASH])).with_row_index("position")
            pairs = hashes.join(wanted, _HASH)
            if "block_number" in rows.column_names:
                own_ranges = self._ranges_of(rows)[pairs["position"].to_numpy()]
                pairs = pairs.filter(pairs["range"].to_numpy() != own_ranges)
            pairs = pairs.sort("range")
            partitions.scatter(pairs["range"].to_numpy(), rows.take(pairs["position"].to_numpy()))

    def _mentioned_ranges(self, kind: FragmentKind, bucket: int) -> pl.DataFrame:
        mentions = self._mentions[kind][bucket]
        return pl.DataFrame(mentions.select([_HASH])).with_columns(range=self._ranges_of(mentions))
