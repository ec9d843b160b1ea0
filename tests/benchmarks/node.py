"""From a loopback node's replies to alerts, on real blocks at BSC's pace."""

import gc
import time

import msgspec
import numpy as np

from tests.benchmarks.loopback_node import loopback_node
from tests.benchmarks.real_load import BSC_HOUR, FIRST_BLOCK
from tests.benchmarks.scan import scan
from tests.benchmarks.table import Row, in_turns
from txhound.alerts.ocsf import replay_alert
from txhound.models.bundle import load_bundle
from txhound.pipeline import FeatureStage, Pipeline
from txhound.settings import Settings
from txhound.sources.nodes.blocks import fetch_blocks, records_in
from txhound.sources.nodes.pool import NodePool
from txhound_services.cli.app import OBJECTS_BETWEEN_COLLECTIONS

BLOCKS, WARM_UP = 2000, 200
BSC_RATE = 200


def one_at_a_time(url):
    """Return the seconds that each block takes to fetch and decode, and then to alert on."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    settings = Settings(node=[url], device="cpu")
    FeatureStage.warm_up(settings)
    pool, seconds = NodePool(settings), []
    pipeline = Pipeline(
        pool.chain, load_bundle(), settings, undo_blocks=settings.undo_blocks, quick=True
    )
    for number in range(FIRST_BLOCK, FIRST_BLOCK + BLOCKS):
        started = time.perf_counter()
        records = records_in(list(fetch_blocks(pool, [number])))
        decoded = time.perf_counter()
        for finding in pipeline.process(records).findings:
            msgspec.json.encode(replay_alert(finding))
        seconds.append((decoded - started, time.perf_counter() - decoded))
    return np.array(seconds[WARM_UP:])


def rows(data):
    if not data:
        return
    size = BSC_HOUR.block_transactions
    with loopback_node(data.parent / "traffic", BSC_HOUR, BLOCKS) as url:
        decoding, judging = one_at_a_time(url).mean(axis=0)
        flags = f"--node={url}", f"--from-block={FIRST_BLOCK}"
        own, alone = in_turns(scan(*flags), scan(*flags, TXHOUND_NODE_DECODERS="0"), repeats=1)
    rate = size / (decoding + judging)
    yield Row(
        f"From a node to alerts, a block of {size} at a time",
        f"{rate:,.0f} transactions/s: {1000 * decoding:.1f} ms to fetch and decode a block, and "
        f"{1000 * judging:.1f} to judge it",
        f"{rate / BSC_RATE:.1f} times BSC's rate",
        "20 times",
        rate >= 20 * BSC_RATE,
    )
    yield Row(
        f"`scan --node`, catching up on {BLOCKS:,} such blocks",
        f"{BLOCKS * size / own:,.0f} transactions/s",
        f"{alone / own:.2f} times its speed with `node_decoders = 0`",
    )
