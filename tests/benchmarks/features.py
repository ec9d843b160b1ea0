"""The wallet feature stage beside Snap ML's GraphFeaturePreprocessor, on the same edges."""

import itertools
from functools import partial

import numpy as np

from tests.benchmarks.dense import dense_blocks
from tests.benchmarks.table import Row, in_turns, timed
from tests.chains import decoded
from txhound.chain.columns import byte_matrix, coins
from txhound.chain.records import ChainBatch
from txhound.sources.history import read_history
from txhound.state.storage import Storage
from txhound.wallets.features import WALLET_FEATURES, feature_matrix
from txhound.wallets.stage import WalletStage

DENSE_TRANSACTIONS = 600_000
TRIAL_EDGES = 60_000
PATTERNS = "fan", "degree", "scatter-gather", "temp-cycle", "lc-cycle"


def ours(batches, names):
    """From Arrow records to these features of each wallet that is due a score."""
    stage = WalletStage(Storage(), 1_000_000)
    for batch in batches:
        feature_matrix(stage.process(decoded(batch)), names)


def edges_of(transactions):
    """Snap ML is given its addresses as numbers, and that work is not counted."""
    sides = [byte_matrix(transactions[side]) for side in ("from_address", "to_address")]
    numbers = np.unique(np.vstack(sides).view("V20"), return_inverse=True)[1].reshape(2, -1)
    times, amounts = transactions["block_timestamp"], coins(byte_matrix(transactions["value"]))
    return np.column_stack([np.arange(len(times)), *numbers, times, amounts])


def theirs(edges, threads, rows, window_seconds):
    """Its default eight statistics of amounts, in and out, at both ends. Returns their number."""
    from snapml import GraphFeaturePreprocessor

    preprocessor = GraphFeaturePreprocessor()
    settings = {"num_threads": threads, "vertex_stats_cols": [4], **dict.fromkeys(PATTERNS, False)}
    windows = dict.fromkeys(("time_window", "vertex_stats_tw"), window_seconds)
    preprocessor.set_params(settings | windows)
    for start in range(0, len(edges), rows):
        features = preprocessor.transform(edges[start : start + rows])
    return features.shape[1] - edges.shape[1]


def compare(title, transactions):
    edges, batches = edges_of(transactions), list(ChainBatch(transactions).split(20_000))
    settings = itertools.product((1, 2), (200, 2000, 20_000), (3600, 480 * 3600))
    fastest = min(settings, key=lambda it: timed(partial(theirs, edges[-TRIAL_EDGES:], *it)))
    works = partial(ours, batches, list(WALLET_FEATURES)), partial(ours, batches, [])
    own, stage, other = in_turns(*works, partial(theirs, edges, *fastest))
    count = theirs(edges[:10], *fastest)
    return Row(
        f"Wallet features, {title}",
        f"{len(edges) / own:,.0f} edges/s, {len(WALLET_FEATURES)} features",
        f"{other / own:.1f} times Snap ML ({len(edges) / other:,.0f} edges/s, {count} features); "
        f"{other / stage:.1f} without the scorer's step from records to features",
        "3 times",
        other / own >= 3 and len(WALLET_FEATURES) >= count,
    )


def rows(folder):
    WalletStage.warm_up()
    if folder:
        yield compare(folder.name, read_history([folder]).records.transactions)
    dense = ChainBatch.joined(list(dense_blocks(DENSE_TRANSACTIONS)))
    yield compare("simulated dense blocks", dense.transactions)
