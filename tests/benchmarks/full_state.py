"""From block to alert through Kafka, on real blocks, with millions of addresses remembered.

The graph service and the API run too, and all share the machine with Kafka and Neo4j. Few real
blocks raise an alert, so a rule in the settings raises one in each.
"""

import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from deploy.servers.kafka import Kafka
from deploy.servers.neo4j import Neo4j
from deploy.servers.server import free_port
from tests.benchmarks.dense import strangers
from tests.benchmarks.real_load import BSC_HOUR, FIRST_BLOCK, FIRST_TIME, RealLoad
from tests.benchmarks.stream import Listener
from tests.benchmarks.table import Row
from tests.services.kafka.stack import PIPELINE, Stack, wait_for
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.networks import ETHEREUM
from txhound_services.kafka.raw_topic import RECORDS_PER_MESSAGE
from txhound_services.kafka.topics import Topic, partition_of

ADDRESSES = 5_000_000
BLOCKS, WARM_UP = 440, 40
EACH_BLOCK = {
    "on": "transactions",
    "when": f"block_number >= {FIRST_BLOCK}",
    "per": "block_number",
    "window_seconds": 1,
    "min_count": BSC_HOUR.block_transactions,
    "message": "A block",
}
RULES = {"each-block": EACH_BLOCK}


def fill(stack):
    """Run made-up payments through the pipeline, and keep them from the graph and the API."""
    stack.start(*PIPELINE)
    stack.wait_until_healthy(*PIPELINE)
    for batch in strangers(ADDRESSES, FIRST_TIME - DAY_SECONDS):
        stack.send(batch, rows=RECORDS_PER_MESSAGE)
    for service in PIPELINE:
        wait_for(lambda it=service: stack.uncommitted(it) == 0, "the state to fill", 3600, pause=2)
    raw = Topic.RAW, partition_of(ETHEREUM)
    stack.expire(*raw, stack.broker.end_offsets([raw])[raw])


def count_of(stack, metric):
    return float(
        re.search(rf"^txhound_{metric} (.+)$", stack.get("features", "/metrics")[1], re.M)[1]
    )


def waits_for_alerts(stack, load, first):
    """For each block: from just before it is encoded until its last alert is readable."""
    blocks = [
        batch.between(number, number)
        for batch in load.batches(first, BLOCKS)
        for number in range(batch.first_block, batch.last_block + 1)
    ]
    listener = Listener(stack, last_block=blocks[-1].last_block)
    started, sent_at = time.perf_counter(), {}
    for number, block in enumerate(blocks):
        time.sleep(max(started + number * BSC_HOUR.block_seconds - time.perf_counter(), 0))
        sent_at[block.first_block] = time.perf_counter()
        stack.send(block, rows=block.rows, replay=False)
    listener.wait()
    readable = {alert["unmapped"]["block_number"]: at for at, alert in listener.readable}
    return [1000 * (readable[block] - at) for block, at in sent_at.items()][WARM_UP:]


def latencies(stack, load, first):
    """Return the p99 over the blocks from the `first` on, and words for the rest."""
    before = count_of(stack, "snapshot_pause_seconds_count")
    waits = waits_for_alerts(stack, load, first)
    checkpoints = count_of(stack, "snapshot_pause_seconds_count") - before
    p50, p99, most = np.percentile(waits, [50, 99, 100])
    return p99, (
        f"median {p50:,.0f}, most {most:,.0f}, over {len(waits)} blocks, with {checkpoints:.0f} "
        "checkpoints"
    )


def rows(data):
    if not data:
        return
    with tempfile.TemporaryDirectory() as name, ExitStack() as running:
        folder = Path(name)
        servers = Kafka(folder / "kafka"), Neo4j(folder / "neo4j")
        for server in servers:
            server.start()
            running.callback(server.kill)
        settings = {"snapshot_seconds": 30, "kafka_session_seconds": 45, "api_port": free_port()}
        stack = running.enter_context(Stack(folder / "stack", *servers, rules=RULES, **settings))
        fill(stack)
        stack.start("graph", "api")
        stack.wait_until_healthy("graph", "api")
        load = RealLoad(data.parent / "traffic", BSC_HOUR)
        p99, beside = latencies(stack, load, 0)
        title = f"From block to alert through Kafka, with {ADDRESSES:,} addresses remembered"
        yield Row(title, f"p99 {p99:,.0f} ms", beside, "100 ms", p99 < 100)
        stack.stop("graph")
        stack.stop("api")
        p99, beside = latencies(stack, load, BLOCKS)
        yield Row("The same, with the graph service and API stopped", f"p99 {p99:,.0f} ms", beside)
