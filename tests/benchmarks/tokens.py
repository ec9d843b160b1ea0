"""What tokens cost in serving, as there are more of them and as one is busy. All simulated."""

import time
import tracemalloc

import numpy as np
import pyarrow as pa

from tests.benchmarks.table import Row
from tests.chains import decoded
from txhound.chain.records import TOKEN_TRANSFERS, ChainBatch
from txhound.models.bundle import load_bundle
from txhound.models.scorers import TokenScorer
from txhound.state.storage import Storage
from txhound.tokens.stage import TokenStage

TRANSFERS_PER_BLOCK = 200
BLOCKS_PER_BATCH = 10


def fixed_width(numbers, width, fill):
    rows = np.zeros((len(numbers), width), np.uint8)
    rows[:, -8:] = np.asarray(numbers).astype(">u8").view(np.uint8).reshape(-1, 8)
    rows[:, 0] = fill * (np.asarray(numbers) > 0)
    return pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(width), len(rows), [None, pa.py_buffer(rows)]
    )


def traffic(tokens, transfers):
    """Each token is minted to a pool, which then pays wallets, some of them far more often."""
    rng, rows = np.random.default_rng(0), np.arange(transfers)
    is_mint = rows < tokens
    token = 1 + np.where(is_mint, rows, rng.integers(tokens, size=transfers))
    wallet = 10**6 + (transfers * rng.random(transfers) ** 3 / 4).astype(int)
    block = rows // TRANSFERS_PER_BLOCK
    columns = {
        "block_number": block,
        "block_timestamp": 12 * block,
        "token_address": fixed_width(token, 20, 1),
        "from_address": fixed_width(np.where(is_mint, 0, token), 20, 2),
        "to_address": fixed_width(np.where(is_mint, token, wallet), 20, 2),
        "value": fixed_width(np.where(is_mint, 10**18, rng.integers(1, 10**9, transfers)), 32, 0),
        "is_nft": np.zeros(transfers, np.bool_),
    }
    table = {f.name: columns.get(f.name, pa.nulls(transfers, f.type)) for f in TOKEN_TRANSFERS}
    return ChainBatch(token_transfers=pa.table(table, TOKEN_TRANSFERS))


def serve(records, bundle):
    """Each batch's seconds, the most megabytes of arrays that scoring one took, and the scores."""
    stage, scorer = TokenStage(Storage(), 50_000), TokenScorer(bundle)
    seconds, peak, scores = [], 0, 0
    for number, batch in enumerate(records.split(TRANSFERS_PER_BLOCK * BLOCKS_PER_BATCH)):
        # Tracing slows a batch, so every other one is timed instead.
        is_traced, started = number % 2, time.perf_counter()
        captured = stage.process(decoded(batch))
        if is_traced:
            tracemalloc.start()
        scores += len(scorer.score(captured))
        if is_traced:
            peak = max(peak, tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        else:
            seconds.append(time.perf_counter() - started)
    return np.array(seconds), peak / 1e6, scores


def rows(_):
    bundle, size = load_bundle(), TRANSFERS_PER_BLOCK * BLOCKS_PER_BATCH
    TokenStage.warm_up()
    for tokens, transfers in ((1000, 30_000), (10_000, 300_000), (1, 10**6)):
        seconds, megabytes, scores = serve(traffic(tokens, transfers), bundle)
        yield Row(
            f"{tokens:,} simulated token{'s' * (tokens > 1)}, {transfers:,} transfers",
            f"{size / seconds.mean():,.0f} transfers/s, {megabytes:.0f} MB of tensors",
            f"{scores:,} scores; the slowest batch of {size:,} took {seconds.max() * 1000:.0f} ms",
            "200 MB",
            megabytes < 200,
        )
