from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa

from txhound.chain.addresses import parse_address
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.sources.history import read_history
from txhound_training.retraining.archive import Segment
from txhound_training.retraining.excerpt import latest_rows, spelled
from txhound_training.retraining.segment_files import ERC20_TABLE, TOKEN_COLUMN, write_tables

_TOKEN = pl.col(TOKEN_COLUMN)


def transfer_counts(segments: Sequence[Segment], addresses: Iterable[bytes]) -> Counter[bytes]:
    """Count the ERC-20 transfers of each of the addresses that is a token."""
    is_wanted, counts = _TOKEN.is_in(spelled(addresses)), Counter[bytes]()
    for _, table in _newest_first(segments):
        for token, rows in table.filter(is_wanted).group_by(_TOKEN).len().collect().iter_rows():
            counts[parse_address(token)] += rows
    return counts


def token_excerpt(
    segments: Sequence[Segment],
    chain: Chain,
    labelled: Mapping[bytes, int],
    max_rows: int,
    scratch: Path,
) -> pa.Table:
    """Read labelled tokens whole or not at all, then the other tokens of the latest blocks.

    `labelled` is from `transfer_counts`. The shortest histories go first, so that one token as
    busy as USDT does not take the place of thousands. A quarter of the rows is kept for the others.
    """
    whole, left = [], max_rows
    for token in sorted(labelled, key=lambda token: (labelled[token], token)):
        if left - labelled[token] >= max_rows // 4:
            whole.append(token)
            left -= labelled[token]
    is_whole, is_other = _TOKEN.is_in(spelled(whole)), ~_TOKEN.is_in(spelled(labelled))
    for segment, table in _newest_first(segments):
        first_block, rows, is_all = latest_rows([table.filter(is_other)], left)
        left = left - rows if is_all else 0
        kept = table.filter(is_whole | (is_other & (pl.col("block_number") >= first_block)))
        if len(transfers := kept.collect()):
            write_tables({ERC20_TABLE: transfers}, scratch / segment.folder.name)
    records = read_history([scratch], chain=chain).records if scratch.exists() else ChainBatch()
    return records.token_transfers


def _newest_first(segments: Sequence[Segment]) -> Iterator[tuple[Segment, pl.LazyFrame]]:
    for segment in reversed(segments):
        if (file := segment.folder / f"{ERC20_TABLE}.parquet").exists():
            yield segment, pl.scan_parquet(file, glob=False)
