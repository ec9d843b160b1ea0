"""Whether a file's 1/2/2024 is in January or February. Only proof decides, never custom."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.networks import Chain
from txhound.sources.fragments import origin_of
from txhound.sources.report import ReadReport

_READINGS = {"month_first": "month/day/year", "day_first": "day/month/year"}
_IS_UNSURE = pl.col("month_first").ne_missing(pl.col("day_first"))

# Between these, a straight line dates a block to within a few days, while swapping day and
# month moves a date by 27 days or more.
_ETHEREUM_DATES = {
    0: "2015-07-30",
    1_000_000: "2016-02-13",
    2_000_000: "2016-08-02",
    3_000_000: "2017-01-15",
    3_700_000: "2017-05-13",
    4_000_000: "2017-07-09",
    4_200_000: "2017-08-24",
    4_370_000: "2017-10-16",
    5_000_000: "2018-01-30",
    7_000_000: "2019-01-02",
    7_280_000: "2019-02-28",
    9_000_000: "2019-11-25",
    9_200_000: "2020-01-02",
    12_000_000: "2021-03-08",
    15_000_000: "2022-06-21",
    15_537_394: "2022-09-15",
    23_000_000: "2025-07-26",
}
_TOLERANCE_SECONDS = 10 * 86_400


def find_day_first_files(
    parts: Iterable[pa.Table], chain: Chain | None, report: ReadReport
) -> list[int]:
    """`parts` are the fragments of consecutive ranges of blocks. They may be gone through twice."""
    unsure: set[int] = set()
    for part in parts:
        if not part["month_first"].equals(part["day_first"]):
            unsure.update(pl.DataFrame(part).filter(_IS_UNSURE)["file"].unique())
    if not unsure:
        return []
    evidence: dict[int, _Evidence] = defaultdict(_Evidence)
    for part in parts:
        dated = pl.DataFrame(part).filter(
            pl.col("file").is_in(unsure), pl.coalesce(*_READINGS).is_not_null()
        )
        for (file,), rows in dated.sort("block_number", "row").group_by("file"):
            evidence[file].add(rows)
    return [file for file in sorted(unsure) if evidence[file].choose(chain, report) == "day_first"]


def with_timestamps(blocks: pa.Table, day_first_files: list[int]) -> pa.Table:
    """Replaces the two readings of each time by `block_timestamp`."""
    is_day_first = pc.is_in(blocks["file"], pa.array(day_first_files, pa.int32()))
    times = pc.if_else(is_day_first, blocks["day_first"], blocks["month_first"])
    return blocks.drop_columns(list(_READINGS)).append_column("block_timestamp", times)


class _Evidence:
    """The readings that one file's dates still allow."""

    def __init__(self) -> None:
        self._possible = list(_READINGS)
        self._in_order = set(_READINGS)
        self._like_ethereum = set(_READINGS)
        self._latest = dict.fromkeys(_READINGS, 0)
        self._first_unsure: dict[str, Any] = {}

    def add(self, rows: pl.DataFrame) -> None:
        """`rows` are in order of block, and follow those added before."""
        self._possible = [reading for reading in self._possible if not rows[reading].has_nulls()]
        for reading in self._possible:
            times = rows[reading]
            if times[0] < self._latest[reading] or not times.is_sorted():
                self._in_order.discard(reading)
            if not _fits_ethereum(rows, reading):
                self._like_ethereum.discard(reading)
            self._latest[reading] = times[-1]
        for row in rows.filter(_IS_UNSURE).sort("row", "block_number").head(1).to_dicts():
            if not self._first_unsure or row["row"] < self._first_unsure["row"]:
                self._first_unsure = row

    def choose(self, chain: Chain | None, report: ReadReport) -> str:
        if len(self._possible) == 1:
            return self._possible[0]
        first = origin_of(self._first_unsure)
        fix = "Write block_timestamp like 2024-05-22 08:02:23, or as Unix seconds"
        if not self._possible:
            raise report.error(f"the dates mix day/month with month/day. {fix}", first)
        proofs = {"the order of the blocks": self._in_order}
        if chain in (None, Chain.ETHEREUM):
            proofs["Ethereum's block numbers"] = self._like_ethereum
        for proof, readings in proofs.items():
            if len(readings) == 1:
                (reading,), path = readings, report.files[first.file]
                report.note(f"{path}: dates read as {_READINGS[reading]}, to agree with {proof}")
                return reading
        either = (self._first_unsure[reading] for reading in _READINGS)
        days = " or ".join(f"{datetime.fromtimestamp(time, UTC):%d %B %Y}" for time in either)
        raise report.error(f"the date is ambiguous: it could be {days}. {fix}", first)


def _fits_ethereum(rows: pl.DataFrame, reading: str) -> bool:
    numbers = np.array(list(_ETHEREUM_DATES))
    times = np.array(list(_ETHEREUM_DATES.values()), "datetime64[s]").astype(np.int64)
    expected = np.interp(rows["block_number"].to_numpy(), numbers, times, right=np.inf)
    return bool(np.all(np.abs(rows[reading].to_numpy() - expected) <= _TOLERANCE_SECONDS))
