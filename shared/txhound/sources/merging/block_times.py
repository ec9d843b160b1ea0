"""Gives each block one time and one hash, whichever files stated them.

It also settles whether a file's 1/2/2024 is in January or February, by proof and never by custom.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM, NETWORKS, Chain
from txhound.sources.fragments import first_origin, origin_of
from txhound.sources.odd_times import find_odd_times
from txhound.sources.report import ReadReport
from txhound.sources.which_chain import dated_blocks

TIMES = pa.schema({"block_number": pa.int64(), "block_timestamp": pa.int64()})
_NO_TIME = (
    "the block has no time, as the row has no block_timestamp and no other file gives one "
    "(add that column, or the file of blocks)"
)
_ODD_TIME = (
    "warning: a block is dated too {} for the blocks beside it: "
    "its time is wrong, or chains are mixed"
)
_READINGS = {"month_first": "month/day/year", "day_first": "day/month/year"}
_IS_AMBIGUOUS = pl.col("month_first").ne_missing(pl.col("day_first"))

# Ethereum's `block_dates` date a block to within a few days, while swapping day and month moves
# a date by 27 days or more.
_TOLERANCE_SECONDS = 10 * 86_400


def drop_undated(table: pa.Table, times: pa.Table, report: ReadReport) -> pa.Table:
    """Reject the rows whose block is not in `times`, and return the others."""
    is_dated = pc.is_in(table["block_number"], times["block_number"])
    if pc.all(is_dated, min_count=0).as_py():
        return table
    undated = pl.DataFrame(table.filter(pc.invert(is_dated)))
    first = undated.sort("file", "row", "block_number").row(0, named=True)
    example = f"block {first['block_number']}"
    report.reject(_NO_TIME, origin_of(first), count=len(undated), example=example)
    return table.filter(is_dated)


def with_times(table: pa.Table, times: pa.Table) -> pa.Table:
    """Add `block_timestamp` to rows whose blocks are all in `times`."""
    positions = np.searchsorted(times["block_number"].to_numpy(), table["block_number"].to_numpy())
    return table.append_column("block_timestamp", times["block_timestamp"].take(positions))


def agreed_times(fragments: pa.Table, day_first_files: list[int], report: ReadReport) -> pa.Table:
    """Return the time of each block that has one, in order. Raises InputError for a conflict."""
    is_day_first = pc.is_in(fragments["file"], pa.array(day_first_files, pa.int32()))
    times = pc.if_else(is_day_first, fragments["day_first"], fragments["month_first"])
    blocks = fragments.drop_columns(list(_READINGS)).append_column("block_timestamp", times)
    keys = [blocks[name].to_numpy() for name in ("row", "file", "block_number")]
    blocks = blocks.take(np.lexsort(keys))
    _agreed_values(blocks, "block_hash", "hashes", to_hex, report)
    return _agreed_values(blocks, "block_timestamp", "times", _show_time, report)


def warn_of_odd_times(agreed: Iterable[pa.Table], report: ReadReport) -> Iterator[pa.Table]:
    """Yield the `agreed_times` of consecutive ranges, then warn of blocks with an odd time."""
    kept = []
    for times in agreed:
        # Only the blocks near a range's ends or a step backwards can be odd, or show that one is.
        is_backwards = np.diff(times["block_timestamp"].to_numpy()) < 0
        steps = np.array([0, *np.flatnonzero(is_backwards), len(times) - 2])
        near = np.unique(steps[:, None] + np.arange(-1, 3))
        kept.append(times.take(near[(near >= 0) & (near < len(times))]))
        yield pa.table([times[name] for name in TIMES.names], schema=TIMES)
    blocks = pa.concat_tables(kept)
    odd = find_odd_times(blocks["block_number"].to_numpy(), blocks["block_timestamp"].to_numpy())
    for how, positions in zip(("late", "early"), odd, strict=True):
        if positions:
            first = first_origin(pl.DataFrame(blocks.take(positions)))
            report.remark(_ODD_TIME.format(how), first, len(positions))


def _agreed_values(
    blocks: pa.Table, column: str, what: str, show: Callable[[Any], str], report: ReadReport
) -> pa.Table:
    """Return the one value of `column` for each block that has any. `blocks` must be in order."""
    known = blocks.select(["block_number", column, "file", "row"]).drop_null()
    is_repeat = np.diff(known["block_number"].to_numpy(), prepend=-1) == 0
    if not is_repeat.any():
        return known
    differs = pc.not_equal(known[column][1:], known[column][:-1]).to_numpy()
    if len(clashes := np.flatnonzero(is_repeat[1:] & differs)):
        earlier, later = known.slice(clashes[0], 2).to_pylist()
        raise report.error(
            f"block {later['block_number']} has two {what}: {show(later[column])} here, and "
            f"{show(earlier[column])} in {report.place(origin_of(earlier))}. "
            "The input may mix two chains, or both sides of a fork: read one at a time",
            origin_of(later),
        )
    return known.filter(~is_repeat)


def _show_time(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def find_day_first_files(
    read_blocks: Callable[[], Iterable[pa.Table]], chain: Chain | None, report: ReadReport
) -> list[int]:
    """Return the files whose dates put the day first. `read_blocks` may be called twice."""
    ambiguous: set[int] = set()
    for part in read_blocks():
        if not part["month_first"].equals(part["day_first"]):
            ambiguous.update(pl.DataFrame(part).filter(_IS_AMBIGUOUS)["file"].unique())
    if not ambiguous:
        return []
    evidence: dict[int, _DateOrderEvidence] = defaultdict(_DateOrderEvidence)
    for part in read_blocks():
        dated = pl.DataFrame(part).filter(
            pl.col("file").is_in(ambiguous), pl.coalesce(*_READINGS).is_not_null()
        )
        for (file,), rows in dated.sort("block_number", "row").group_by("file"):
            evidence[file].add(rows)
    return [
        file for file in sorted(ambiguous) if evidence[file].choose(chain, report) == "day_first"
    ]


class _DateOrderEvidence:
    """The readings that one file's dates still allow."""

    def __init__(self) -> None:
        self._possible = list(_READINGS)
        self._in_order = set(_READINGS)
        self._like_ethereum = set(_READINGS)
        self._latest = dict.fromkeys(_READINGS, 0)
        self._first_ambiguous: dict[str, Any] = {}

    def add(self, rows: pl.DataFrame) -> None:
        """Rule out readings by more rows, which are in order of block and follow earlier ones."""
        self._possible = [reading for reading in self._possible if not rows[reading].has_nulls()]
        for reading in self._possible:
            times = rows[reading]
            if times[0] < self._latest[reading] or not times.is_sorted():
                self._in_order.discard(reading)
            if not _fits_ethereum(rows, reading):
                self._like_ethereum.discard(reading)
            self._latest[reading] = times[-1]
        for row in rows.filter(_IS_AMBIGUOUS).sort("row", "block_number").head(1).to_dicts():
            if not self._first_ambiguous or row["row"] < self._first_ambiguous["row"]:
                self._first_ambiguous = row

    def choose(self, chain: Chain | None, report: ReadReport) -> str:
        if len(self._possible) == 1:
            return self._possible[0]
        first = origin_of(self._first_ambiguous)
        fix = "Write block_timestamp like 2024-05-22 08:02:23, or as Unix seconds"
        if not self._possible:
            raise report.error(f"the dates mix day/month with month/day. {fix}", first)
        proofs = {"the order of the blocks": self._in_order}
        if chain in (None, ETHEREUM):
            proofs["Ethereum's block numbers"] = self._like_ethereum
        for proof, readings in proofs.items():
            if len(readings) == 1:
                (reading,), path = readings, report.files[first.file]
                report.note(f"{path}: dates read as {_READINGS[reading]}, to agree with {proof}")
                return reading
        either = (self._first_ambiguous[reading] for reading in _READINGS)
        days = " or ".join(f"{datetime.fromtimestamp(time, UTC):%d %B %Y}" for time in either)
        raise report.error(f"the date is ambiguous: it could be {days}. {fix}", first)


def _fits_ethereum(rows: pl.DataFrame, reading: str) -> bool:
    numbers, times = dated_blocks(NETWORKS[ETHEREUM])
    expected = np.interp(rows["block_number"].to_numpy(), numbers, times, right=np.inf)
    return bool(np.all(np.abs(rows[reading].to_numpy() - expected) <= _TOLERANCE_SECONDS))
