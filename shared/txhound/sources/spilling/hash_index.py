"""Which blocks mention which transaction hashes: all that ties one range of blocks to another."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from txhound.sources.fragments import RECORD_SCHEMAS, SCHEMAS, FragmentKind, conform
from txhound.sources.spilling.overflow import BlockRanges
from txhound.sources.spilling.shelves import Shelves

_HASH = "transaction_hash"
_KEYS = (_HASH, "trace_address", "block_number")


class HashIndex:
    """Kept in `buckets` parts by hash, each of which is joined in memory."""

    def __init__(self, ranges: BlockRanges, buckets: int, folder: Path | None) -> None:
        self._ranges = ranges
        self._buckets = buckets
        self._folder = folder
        self._mentions = {kind: Shelves(_mention_schema(kind), folder) for kind in RECORD_SCHEMAS}

    def add(self, kind: FragmentKind, fragments: pa.Table) -> None:
        mentions = self._mentions[kind]
        table = fragments.select(mentions.schema.names)
        keys = pl.DataFrame(table.drop_columns(["file", "row"]))
        is_first = pl.struct(pl.all()).is_first_distinct() & pl.col(_HASH).is_not_null()
        self._deal(table.filter(keys.select(is_first).to_series().to_arrow()), mentions)

    def in_several_blocks(self, kind: FragmentKind) -> Iterator[pa.Table]:
        """Fragments, with only their place filled in, whose hash is in more than one block."""
        for mentions in self._mentions[kind]:
            rows = pl.DataFrame(mentions.select([_HASH, "block_number"]))
            if rows[_HASH].is_duplicated().any():
                is_torn = rows.select(pl.col("block_number").n_unique().over(_HASH) > 1)
                yield conform(mentions.filter(is_torn.to_series().to_arrow()), SCHEMAS[kind])

    def by_hash(self, tables: Iterable[pa.Table], schema: pa.Schema) -> Shelves:
        """The rows of `tables` that have a hash, in this index's buckets."""
        buckets = Shelves(schema, self._folder)
        for table in tables:
            self._deal(table.filter(table[_HASH].is_valid()), buckets)
        return buckets

    def beside_transactions(self, buckets: Shelves) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Each bucket's rows, with the mentions of the transactions that they might be about."""
        for bucket in range(self._buckets):
            if len(rows := buckets[bucket]):
                yield rows, self._mentions[FragmentKind.TRANSACTIONS][bucket]

    def deliver(self, buckets: Shelves, by_range: Shelves, kinds: Iterable[FragmentKind]) -> None:
        """Copies each row to the ranges, other than its own, where `kinds` mention its hash."""
        sources = [self._mentions[kind] for kind in kinds]
        for bucket in range(self._buckets):
            if not len(rows := buckets[bucket]):
                continue
            wanted = pl.concat(self._placed(mentions[bucket]) for mentions in sources).unique()
            hashes = pl.DataFrame(rows.select([_HASH])).with_row_index("position")
            pairs = hashes.join(wanted, _HASH)
            if "block_number" in rows.column_names:
                homes = self._ranges.of(rows)[pairs["position"].to_numpy()]
                pairs = pairs.filter(pairs["range"].to_numpy() != homes)
            pairs = pairs.sort("range")
            by_range.deal(pairs["range"].to_numpy(), rows.take(pairs["position"].to_numpy()))

    def _placed(self, mentions: pa.Table) -> pl.DataFrame:
        return pl.DataFrame(mentions.select([_HASH])).with_columns(range=self._ranges.of(mentions))

    def _deal(self, table: pa.Table, buckets: Shelves) -> None:
        # Not the hash's own bytes, which made-up data fills with zeros.
        numbers = pl.Series(table[_HASH]).hash() % self._buckets
        buckets.deal(numbers.to_numpy().astype(np.int64), table)


def _mention_schema(kind: FragmentKind) -> pa.Schema:
    return pa.schema(field for field in SCHEMAS[kind] if field.name in (*_KEYS, "file", "row"))
