"""Throughput and latency from the raw topic to the alert topic, beside a bare Faust consumer.

Kafka, the services and this program share the machine.
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from deploy.servers.kafka import Kafka
from tests.benchmarks.table import Row
from tests.pipelines import a_pipeline, findings_of
from tests.services.kafka.stack import PIPELINE, Stack
from txhound.chain.records import ChainBatch
from txhound.models.bundle import load_bundle
from txhound.simulator.chain import simulate
from txhound.sources.history import read_history
from txhound_services.kafka.raw_topic import RECORDS_PER_MESSAGE
from txhound_services.kafka.topics import Topic

BARE_TRANSACTIONS = 100_000
BLOCK_TRANSACTIONS = 300
BLOCKS_PER_SECOND = 5
BLOCKS = 900

BARE_CONSUMER = """
import asyncio, faust, os, sys, time

async def main(servers, topic, count):
    app = faust.App(topic, broker=f"kafka://{servers}", web_enabled=False,
                    topic_disable_leader=True, topic_allow_declare=False, table_standby_replicas=0)

    @app.agent(app.topic(topic, value_serializer="json"))
    async def consume(stream):
        async for number, _ in stream.enumerate(1):
            if number == 1:
                started = time.perf_counter()
            if number == int(count):
                print(time.perf_counter() - started, flush=True)
                os._exit(0)

    await app.start()
    await asyncio.Event().wait()

asyncio.run(main(*sys.argv[1:]))
"""


def bare_faust_rate(folder, kafka, records):
    """It decodes one JSON message per transaction, and does nothing else."""
    stack, rows = Stack(folder, kafka), records.transactions.slice(0, BARE_TRANSACTIONS).to_pylist()
    for row in rows:
        stack.publisher.send(Topic.RAW, 0, None, json.dumps(row, default=bytes.hex).encode())
    stack.publisher.flush()
    arguments = kafka.address, Topic.RAW.of(stack.settings.stream), str(len(rows))
    command = [sys.executable, "-c", BARE_CONSUMER, *arguments]
    return len(rows) / float(
        subprocess.run(command, capture_output=True, cwd=folder, check=True).stdout
    )


class Listener:
    """Notes when each alert becomes readable, up to a count of them or the first of a block."""

    def __init__(self, stack, count=None, last_block=None):
        self.readable, self._last_block = [], last_block
        self._thread = threading.Thread(target=self._listen, args=(stack, count), daemon=True)
        self._thread.start()
        time.sleep(2)

    def _listen(self, stack, count):
        with closing(stack.broker.read(Topic.ALERTS, {0: 0}, follow=True)) as messages:
            for message in messages:
                self.readable.append((time.perf_counter(), alert := json.loads(message.body)))
                is_last = alert["unmapped"]["block_number"] == self._last_block
                if is_last or len(self.readable) == count:
                    return

    def wait(self):
        self._thread.join(600)
        assert not self._thread.is_alive(), "some alerts never came"


def running(folder, kafka):
    stack = Stack(folder, kafka, snapshot_seconds=30)
    stack.start(*PIPELINE)
    stack.wait_until_healthy(*PIPELINE)
    return stack


def throughput(folder, kafka, records):
    """From the first block produced until the last alert is readable."""
    findings = findings_of(a_pipeline(load_bundle()), records, rows=20_000)
    with running(folder, kafka) as stack:
        listener, started = Listener(stack, len(findings)), time.perf_counter()
        stack.send(records, rows=RECORDS_PER_MESSAGE)
        listener.wait()
        megabytes = {
            n: psutil.Process(p.pid).memory_info().rss // 10**6 for n, p in stack.processes.items()
        }
    done = len(records.between(0, findings[-1].block_number).transactions)
    return done / (listener.readable[-1][0] - started), megabytes


def as_full_blocks(records):
    """The latest transactions in their order, a block's worth at a time."""
    table = records.transactions[-BLOCKS * BLOCK_TRANSACTIONS :]
    numbers = np.arange(len(table)) // BLOCK_TRANSACTIONS
    times = table["block_timestamp"].to_numpy()[numbers * BLOCK_TRANSACTIONS]
    columns = numbers + 1, times, np.arange(len(table)) % BLOCK_TRANSACTIONS
    for place, column in enumerate(columns):
        table = table.set_column(place, table.field(place), pa.array(column))
    return ChainBatch(table)


def latency(folder, kafka, records):
    """For each block with alerts: from just before it is encoded until its last is readable."""
    records = as_full_blocks(records)
    count, sent_at = len(findings_of(a_pipeline(load_bundle()), records, rows=20_000)), {}
    with running(folder, kafka) as stack:
        listener, started = Listener(stack, count), time.perf_counter()
        for number, block in enumerate(records.split(BLOCK_TRANSACTIONS)):
            time.sleep(max(started + number / BLOCKS_PER_SECOND - time.perf_counter(), 0))
            sent_at[block.first_block] = time.perf_counter()
            stack.send(block, rows=block.rows, replay=False)
        listener.wait()
        metrics = stack.get("features", "/metrics")[1]
    snapshots = metrics.split("txhound_snapshot_pause_seconds_count ")[1].split(".")[0]
    readable = {alert["unmapped"]["block_number"]: at for at, alert in listener.readable}
    return [1000 * (at - sent_at[block]) for block, at in readable.items()], len(sent_at), snapshots


def rows(data):
    records = read_history([data]).records if data else simulate(users=20_000, frauds=1500).records
    title = data.name if data else "a simulated chain"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kafka = Kafka(folder / "kafka")
        kafka.start()
        try:
            bare = bare_faust_rate(folder / "bare", kafka, records)
            rate, megabytes = throughput(folder / "throughput", kafka, records)
            waits, blocks, snapshots = latency(folder / "latency", kafka, records)
        finally:
            kafka.kill()
    yield Row(
        f"Raw topic to alert topic, {title}",
        f"{rate:,.0f} transactions/s; {', '.join(f'{n} {mb:,} MB' for n, mb in megabytes.items())}",
        f"{rate / bare:.0f} times a bare Faust consumer ({bare:,.0f})",
        "4 times",
        rate / bare >= 4,
    )
    p50, p99, most = np.percentile(waits, [50, 99, 100])
    yield Row(
        "A block produced to its last alert readable",
        f"p99 {p99:.0f} ms",
        f"median {p50:.0f}, most {most:.0f}, over the {len(waits)} of {blocks} blocks with "
        f"alerts, with {snapshots} snapshots",
        "100 ms",
        p99 < 100,
    )
