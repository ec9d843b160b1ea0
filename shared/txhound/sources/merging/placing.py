"""Finds the blocks of rows whose files give none: old explorer exports, and call trees.

A row takes the block of its transaction, if another file has that. Otherwise it takes the block
that has its time, or else a number that is estimated from the time and keeps the blocks in order.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from txhound.chain.networks import NETWORKS, Chain
from txhound.sources.fragments import (
    RECORD_SCHEMAS,
    UNPLACED_TIME,
    FragmentKind,
    Fragments,
    first_origin,
)
from txhound.sources.limits import MAX_BLOCK_NUMBER
from txhound.sources.report import ReadReport
from txhound.sources.which_chain import along_line, dated_blocks

_HASH, _BLOCK = "transaction_hash", "block_number"
_ESTIMATED = (
    "warning: the file has no block numbers, so they are estimated from its times. Alerts and "
    "--from-block then use numbers that are not the chain's own"
)
_NO_TRANSACTION = (
    "a callTracer reply names no block, and its transaction is not in the input: pass the "
    "block or the transactions too"
)
_WHICH_TRANSACTION = (
    "the callTracer reply names no transaction, and no single one in the input has its sender, "
    "recipient and value: pass the transaction too, and put its hash in the reply's file name"
)


def place_in_blocks(fragments: Fragments, chain: Chain, report: ReadReport) -> None:
    """Add the unplaced fragments to the others, and reject those that cannot be placed."""
    unplaced, fragments.unplaced = fragments.unplaced, []
    if not unplaced:
        return
    kinds = [kind for kind, _ in unplaced]
    frames = [_with_time(frame) for _, frame in unplaced]
    if fragments.top_calls:
        hashes = _hashes_of_top_calls(fragments)
        frames = [_with_true_hashes(frame, hashes, report) for frame in frames]
    wanted = pl.concat(frame.select(_HASH, UNPLACED_TIME, "file", "row") for frame in frames)
    by_hash = _blocks_by_hash(fragments, wanted[_HASH])
    dated = wanted.join(by_hash, _HASH, "left").drop_nulls(UNPLACED_TIME)
    by_time = _blocks_by_time(fragments, dated, chain, report)
    by_hash = pl.concat([by_hash, dated.join(by_time, UNPLACED_TIME).select(_HASH, block="dated")])
    by_hash = by_hash.drop_nulls().unique(_HASH, keep="first")
    for kind, frame in zip(kinds, frames, strict=True):
        rows = frame.join(by_hash, _HASH, "left").join(by_time, UNPLACED_TIME, "left")
        rows = rows.with_columns(pl.coalesce("block", "dated").alias(_BLOCK))
        if len(lost := rows.filter(pl.col(_BLOCK).is_null())):
            report.reject(_NO_TRANSACTION, first_origin(lost), len(lost))
        rows = rows.drop_nulls(_BLOCK)
        blocks = rows.select(
            _BLOCK, "file", "row", month_first=UNPLACED_TIME, day_first=UNPLACED_TIME
        )
        fragments.add(kind, rows.to_arrow())
        fragments.add(FragmentKind.BLOCKS, blocks.to_arrow())
    report.stop_at_bad_row()


def _with_time(frame: pl.DataFrame) -> pl.DataFrame:
    if UNPLACED_TIME in frame.columns:
        return frame
    return frame.with_columns(pl.lit(None, pl.Int64).alias(UNPLACED_TIME))


def _frames(fragments: Fragments, kind: FragmentKind, *columns: str) -> Iterator[pl.DataFrame]:
    return (pl.DataFrame(part.select(columns)) for part in fragments.parts(kind))


def _hashes_of_top_calls(fragments: Fragments) -> dict[bytes, bytes | None]:
    """Return, for each stand-in hash, that of the only transaction which fits its call."""
    fitting: dict[tuple[object, ...], set[bytes]] = {
        call: set() for call in fragments.top_calls.values()
    }
    senders = [call.sender for call in fragments.top_calls.values()]
    columns = _HASH, "from_address", "to_address", "value"
    for sent in _frames(fragments, FragmentKind.TRANSACTIONS, *columns):
        for tx_hash, *call in sent.filter(pl.col("from_address").is_in(senders)).iter_rows():
            if tx_hash and tuple(call) in fitting:
                fitting[tuple(call)].add(tx_hash)
    return {
        stand_in: min(fitting[call]) if len(fitting[call]) == 1 else None
        for stand_in, call in fragments.top_calls.items()
    }


def _with_true_hashes(
    frame: pl.DataFrame, hashes: dict[bytes, bytes | None], report: ReadReport
) -> pl.DataFrame:
    found = pl.Series([hashes.get(tx_hash, tx_hash) for tx_hash in frame[_HASH]], dtype=pl.Binary)
    is_lost = found.is_null() & frame[_HASH].is_not_null()
    if is_lost.any():
        report.reject(_WHICH_TRANSACTION, first_origin(frame.filter(is_lost)), int(is_lost.sum()))
    return frame.with_columns(found.alias(_HASH)).filter(~is_lost)


def _blocks_by_hash(fragments: Fragments, hashes: pl.Series) -> pl.DataFrame:
    found = [pl.DataFrame(schema={_HASH: pl.Binary, _BLOCK: pl.Int64})]
    is_wanted = pl.col(_HASH).is_in(hashes.drop_nulls().unique().implode())
    for kind in RECORD_SCHEMAS:
        found += [part.filter(is_wanted) for part in _frames(fragments, kind, _HASH, _BLOCK)]
    return pl.concat(found).group_by(_HASH).agg(block=pl.col(_BLOCK).min())


def _blocks_by_time(
    fragments: Fragments, rows: pl.DataFrame, chain: Chain, report: ReadReport
) -> pl.DataFrame:
    """Return a block, as `dated`, for the time of each row whose `block` is not known."""
    stated = [
        part.filter(pl.col("month_first") == pl.col("day_first")).select(
            pl.col("month_first").alias(UNPLACED_TIME), block=_BLOCK
        )
        for part in _frames(fragments, FragmentKind.BLOCKS, _BLOCK, "month_first", "day_first")
    ]
    known = pl.concat([*stated, rows.select(UNPLACED_TIME, "block")]).drop_nulls()
    # A fast chain makes several blocks in a second.
    known = known.group_by(UNPLACED_TIME).agg(first=pl.min("block"), dated=pl.max("block"))
    known = known.sort(UNPLACED_TIME)
    rows = rows.filter(pl.col("block").is_null()).join(known, UNPLACED_TIME, "anti")
    found = known.select(UNPLACED_TIME, "dated")
    if rows.is_empty():
        return found
    seconds = rows[UNPLACED_TIME].unique().sort()
    numbers = _estimated_numbers(seconds.to_numpy(), known, chain)
    if numbers is None:
        raise report.error(
            "the file has no block numbers, and its times do not fit between the blocks of the "
            "other files. The input may mix two chains: read one at a time",
            first_origin(rows),
        )
    report.remark(_ESTIMATED, first_origin(rows), len(rows))
    return pl.concat([found, seconds.to_frame().with_columns(dated=pl.Series(numbers))])


def _estimated_numbers(
    seconds: NDArray[np.int64], known: pl.DataFrame, chain: Chain
) -> NDArray[np.int64] | None:
    """Return rising numbers for rising times, each between the known blocks around its time."""
    times, firsts, lasts = (known[name].to_numpy() for name in (UNPLACED_TIME, "first", "dated"))
    line = _line_of_blocks(times, lasts, chain)
    numbers = along_line(seconds, *line).astype(np.int64)
    floors, ceilings = np.r_[0, lasts], np.r_[firsts, MAX_BLOCK_NUMBER]
    gaps, starts, counts = np.unique(
        np.searchsorted(times, seconds), return_index=True, return_counts=True
    )
    for gap, start, count in zip(gaps, starts, counts, strict=True):
        lowest, highest = floors[gap] + 1, ceilings[gap] - count
        if lowest > highest:
            return None
        steps, part = np.arange(count), slice(start, start + count)
        numbers[part] = np.maximum.accumulate((numbers[part] - steps).clip(lowest, highest)) + steps
    return numbers


def _line_of_blocks(
    times: NDArray[np.int64], numbers: NDArray[np.int64], chain: Chain
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Extend the input's own blocks with the chain's dated ones, or else at one block a second."""
    more_numbers, more_times = dated_blocks(NETWORKS[chain])
    if len(times):
        before = (more_times < times[0]) & (more_numbers < numbers[0])
        after = (more_times > times[-1]) & (more_numbers > numbers[-1])
        more_times = np.r_[more_times[before], times, more_times[after]]
        more_numbers = np.r_[more_numbers[before], numbers, more_numbers[after]]
    if len(more_times) > 1:
        return more_times, more_numbers
    return np.array([0, 1]), np.array([0, 1])
