from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from txhound.chain.addresses import to_hex
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.sources.history import read_history
from txhound_training.retraining.archive import Segment
from txhound_training.retraining.segment_files import write_tables


def excerpt(
    segments: Sequence[Segment],
    chain: Chain,
    wallets: Iterable[bytes],
    max_rows: int,
    scratch: Path,
) -> ChainBatch:
    """Read the latest blocks whole for half of `max_rows`, and before them only `wallets`.

    One segment is open at a time, and the oldest history is what goes if the rows run out.
    """
    wanted = spelled(wallets)
    involved = pl.col("from_address").is_in(wanted) | pl.col("to_address").is_in(wanted)
    left, whole_left = max_rows, max_rows // 2
    for segment in reversed(segments):
        files = {f.stem: f for f in segment.folder.glob("*.parquet") if f.stem != "blocks"}
        tables = {name: pl.scan_parquet(file, glob=False) for name, file in files.items()}
        whole_from, whole_rows, is_all = latest_rows(tables.values(), whole_left)
        whole_left = whole_left - whole_rows if is_all else 0
        is_whole = pl.col("block_number") >= whole_from
        tables = {
            name: table.filter(is_whole if name == "logs" else is_whole | involved)
            for name, table in tables.items()
        }
        first_block, rows, is_all = latest_rows(tables.values(), left)
        left -= rows
        if rows:
            fits = pl.col("block_number") >= first_block
            kept = {name: table.filter(fits).collect() for name, table in tables.items()}
            write_tables(kept, scratch / segment.folder.name)
        if not is_all:
            break
    return read_history([scratch], chain=chain).records if left < max_rows else ChainBatch()


def spelled(addresses: Iterable[bytes]) -> pl.Series:
    """Convert addresses to the archive's hexadecimal form, for `is_in`."""
    return pl.Series([to_hex(address) for address in addresses], dtype=pl.String).implode()


def latest_rows(tables: Iterable[pl.LazyFrame], max_rows: int) -> tuple[int, int, bool]:
    """Find the latest blocks that fit in `max_rows`: the first, their rows, and if that is all."""
    blocks = pl.concat(t.select("block_number") for t in tables).collect().to_series()
    if len(blocks) <= max_rows:
        return 0, len(blocks), True
    first_block = int(blocks.sort(descending=True)[max_rows]) + 1
    return first_block, int((blocks >= first_block).sum()), False
