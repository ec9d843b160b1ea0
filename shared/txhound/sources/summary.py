"""The counts and totals by which a user can check that a history was read rightly."""

from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from txhound.chain.records import ChainBatch
from txhound.sources.source import Source
from txhound.sources.totals import Totals

_BATCH_ROWS = 200_000


def summarise(source: Source) -> dict[str, object]:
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
    times = [*first_times.values(), *last_times.values()]
    return {
        "chain": source.chain,
        **counts,
        "skipped": source.skipped,
        "first_block": totals.first_block,
        "last_block": totals.last_block,
        "first_time": _iso_time(min(times)) if times else None,
        "last_time": _iso_time(max(times)) if times else None,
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
    """The exact sum: 32-bit limbs cannot overflow 64 bits in fewer than 2^32 rows."""
    if not len(words):
        return 0
    array = words.combine_chunks()
    limbs = np.frombuffer(array.buffers()[1], ">u4", 8 * len(array), 32 * array.offset)
    sums = limbs.reshape(-1, 8).sum(axis=0, dtype=np.uint64)
    return sum(int(limb) << (32 * place) for place, limb in enumerate(sums[::-1]))


def _iso_time(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
