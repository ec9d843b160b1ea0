"""One time and one hash for each block number, whichever file gave them."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.addresses import to_hex
from txhound.sources.fragments import first_origin, origin_of
from txhound.sources.merging.day_order import with_timestamps
from txhound.sources.report import ReadReport

TIMES = pa.schema({"block_number": pa.int64(), "block_timestamp": pa.int64()})
_NO_TIME = (
    "the block has no time, as the row has no block_timestamp and no other file gives one "
    "(add that column, or the file of blocks)"
)


class BlockTimes:
    def __init__(self, times: pa.Table) -> None:
        """`times` is a table from `dated_blocks`."""
        self._numbers = times["block_number"].combine_chunks()
        self._times = times["block_timestamp"].combine_chunks()

    def drop_undated(self, table: pa.Table, report: ReadReport) -> pa.Table:
        if not len(table):
            return table
        is_dated = pc.is_in(table["block_number"], self._numbers)
        if pc.all(is_dated, min_count=0).as_py():
            return table
        undated = pl.DataFrame(table.filter(pc.invert(is_dated)))
        first = undated.sort("file", "row", "block_number").row(0, named=True)
        report.reject(_NO_TIME, origin_of(first), len(undated), f"block {first['block_number']}")
        return table.filter(is_dated)

    def stamp(self, table: pa.Table) -> pa.Table:
        positions = np.searchsorted(self._numbers.to_numpy(), table["block_number"].to_numpy())
        return table.append_column("block_timestamp", self._times.take(positions))


def agreed_times(fragments: pa.Table, day_first_files: list[int], report: ReadReport) -> pa.Table:
    """A row for each block that has a time, in order. Raises InputError if the files disagree."""
    blocks = with_timestamps(fragments, day_first_files)
    keys = [blocks[name].to_numpy() for name in ("row", "file", "block_number")]
    blocks = blocks.take(np.lexsort(keys))
    _agreed(blocks, "block_hash", "hashes", to_hex, report)
    return _agreed(blocks, "block_timestamp", "times", _spell_time, report)


def dated_blocks(agreed: Iterable[pa.Table], report: ReadReport) -> Iterator[pa.Table]:
    """The `agreed_times` of consecutive ranges of blocks, checked for time that runs backwards."""
    latest = 0
    for times in agreed:
        seconds = times["block_timestamp"].to_numpy()
        if (is_backwards := np.diff(seconds, prepend=latest) < 0).any():
            backwards = pl.DataFrame(times.filter(is_backwards))
            warning = "warning: a block is dated before the one it follows, as if chains were mixed"
            report.remark(warning, first_origin(backwards), len(backwards))
        latest = seconds[-1] if len(seconds) else latest
        yield pa.table([times[name] for name in TIMES.names], schema=TIMES)


def _agreed(
    blocks: pa.Table, column: str, what: str, spell: Callable[[Any], str], report: ReadReport
) -> pa.Table:
    """The one value of `column` for each block that has any. `blocks` must be in order."""
    known = blocks.select(["block_number", column, "file", "row"]).drop_null()
    is_repeat = np.diff(known["block_number"].to_numpy(), prepend=-1) == 0
    if not is_repeat.any():
        return known
    differs = pc.not_equal(known[column][1:], known[column][:-1]).to_numpy()
    if len(clashes := np.flatnonzero(is_repeat[1:] & differs)):
        earlier, later = known.slice(clashes[0], 2).to_pylist()
        raise report.error(
            f"block {later['block_number']} has two {what}: {spell(later[column])} here, and "
            f"{spell(earlier[column])} in {report.place(origin_of(earlier))}. "
            "The input may mix two chains, or both sides of a fork: read one at a time",
            origin_of(later),
        )
    return known.filter(~is_repeat)


def _spell_time(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
